find_package(GTest REQUIRED)
add_custom_target(tests)

function(ddpd_add_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} UNITY_BUILD ON)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  add_dependencies(tests ${name})
endfunction()

ddpd_add_test(config_test
  SOURCES common/node_list_test.cpp common/text_test.cpp config/daemon_reader_test.cpp
          config/job_reader_test.cpp config/values_test.cpp
          worker/placement_test.cpp ../worker/placement.cpp
  LIBRARIES ddpd_config)
ddpd_add_test(daemon_test
  SOURCES daemon/diagnosis_test.cpp daemon/stall_test.cpp
          daemon/leader_test.cpp daemon/line_splitter_test.cpp daemon/numa_test.cpp
          daemon/outbox_test.cpp daemon/slots_test.cpp daemon/supervisor_test.cpp
  LIBRARIES ddpd_logic)
ddpd_add_test(hooks_test
  SOURCES hooks/compressors_test.cpp hooks/far_follower_test.cpp hooks/kernels_test.cpp
          hooks/shm_transport_test.cpp hooks/sparse_rows_test.cpp hooks/switching_test.cpp
          hooks/table_test.cpp
  LIBRARIES ddpd_catalog ddpd_tables)
# Under the names that the CUDA clock looks for. Both hold all of it, and share the first's state.
foreach(name libcuda.so.1 libtorch_cuda.so)
  add_library(fake_${name} SHARED metrics/fake_cuda.cpp)
  set_target_properties(fake_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)
endforeach()
ddpd_add_test(metrics_test
  SOURCES metrics/cuda_clock_test.cpp metrics/distribution_test.cpp metrics/meter_test.cpp metrics/recorder_test.cpp
  LIBRARIES ddpd_export ddpd_meter_objects ddpd_record_objects
            -Wl,--no-as-needed fake_libcuda.so.1 fake_libtorch_cuda.so -Wl,--as-needed)

add_executable(expand_nodes common/expand_nodes.cpp)
target_link_libraries(expand_nodes PRIVATE ddpd_common)
set_target_properties(expand_nodes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(tests expand_nodes)

# Defined in any build, so that the linters see it, but only Clang can link it.
add_executable(fuzzer fuzz/main.cpp fuzz/records.cpp fuzz/texts.cpp)
target_link_libraries(fuzzer PRIVATE ddpd_logic -fsanitize=fuzzer)
set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} UNITY_BUILD ON)

if(DDPD_TORCH)
  add_executable(fault_worker faults/worker.cpp)
  ddpd_use_torch(fault_worker)
  target_link_libraries(fault_worker PRIVATE ddpd::worker)
  set_target_properties(fault_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(tests fault_worker)

  # A worker, which e2e/test_cpp_worker.py runs under the daemon.
  add_executable(worker_test worker/collectives_test.cpp worker/data_parallel_test.cpp
                             worker/device_compressors_test.cpp)
  ddpd_use_torch(worker_test)
  target_link_libraries(worker_test PRIVATE ddpd::worker GTest::gtest_main)
  set_target_properties(worker_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(tests worker_test)
endif()
