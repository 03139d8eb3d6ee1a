find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_library(DDPD_LIB_uv uv REQUIRED)

add_library(ddpd_keeping STATIC keeper/process_tree.cpp keeper/protocol.cpp)

# One runs beside every worker, with an empty environment, so it loads as little as it can.
add_executable(ddpd_keeper keeper/main.cpp)
target_link_libraries(ddpd_keeper PRIVATE ddpd_keeping ddpd_common)
target_link_options(ddpd_keeper PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(ddpd_keeper PROPERTIES
  OUTPUT_NAME keeper RUNTIME_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR})

add_library(ddpd_daemon STATIC
  commands/describe.cpp commands/run.cpp
  job/job.cpp job/run_folder.cpp job/run_writer.cpp job/this_host.cpp
  launch/children.cpp launch/janitor.cpp launch/kept_process.cpp launch/layout.cpp
  launch/reserved_port.cpp launch/worker_launch.cpp
  loop/event_loop.cpp loop/outbox.cpp
  output/console.cpp output/line_file.cpp output/line_splitter.cpp output/worker_output.cpp
  report/findings.cpp report/json_forms.cpp report/report.cpp report/run_reader.cpp
  supervise/blame.cpp supervise/supervisor.cpp)
target_link_libraries(ddpd_daemon PUBLIC
  ddpd_config ddpd_export ddpd_keeping nlohmann_json::nlohmann_json spdlog::spdlog ${DDPD_LIB_uv})
set_target_properties(ddpd_daemon PROPERTIES UNITY_BUILD ON)

add_executable(ddpd main.cpp)
target_compile_definitions(ddpd PRIVATE DDPD_VERSION="${PROJECT_VERSION}")
target_link_libraries(ddpd PRIVATE ddpd_daemon CLI11::CLI11)
add_dependencies(ddpd ddpd_keeper)
