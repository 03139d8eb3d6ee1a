cmake_minimum_required(VERSION 3.25)
project(line_fit CXX)

find_package(ddpd REQUIRED)
add_executable(line_fit main.cpp)
target_link_libraries(line_fit PRIVATE ddpd::worker)
