find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_library(DDPD_LIB_uv uv REQUIRED)

add_compile_options(${DDPD_COLD_CODE_FLAGS})

add_library(ddpd_keeping STATIC keeper/process_tree.cpp keeper/protocol.cpp)

# One runs beside every worker, with an empty environment, so it loads only the C library.
add_executable(ddpd_keeper keeper/main.cpp ${PROJECT_SOURCE_DIR}/common/files.cpp)
target_link_libraries(ddpd_keeper PRIVATE ddpd_keeping)
target_link_options(ddpd_keeper PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(ddpd_keeper PROPERTIES
  OUTPUT_NAME keeper RUNTIME_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR})

# What needs neither the event loop nor processes, and so has unit tests.
add_library(ddpd_logic STATIC
  cluster/ballot.cpp cluster/leader.cpp cluster/roster.cpp cluster/site.cpp control/request.cpp
  json/json.cpp launch/numa.cpp loop/outbox.cpp output/line_splitter.cpp service/slots.cpp
  stalls/stall.cpp stalls/standing.cpp supervise/blame.cpp supervise/supervisor.cpp
  report/comparison.cpp report/diagnosis.cpp report/findings.cpp report/json_forms.cpp
  report/json_report.cpp report/latencies.cpp report/page.cpp report/plots.cpp report/report.cpp
  report/run_reader.cpp report/verdict.cpp)
target_link_libraries(ddpd_logic PUBLIC
  ddpd_config ddpd_export nlohmann_json::nlohmann_json Threads::Threads)

add_library(ddpd_daemon STATIC
  launch/children.cpp launch/janitor.cpp launch/kept_process.cpp launch/layout.cpp
  launch/reserved_port.cpp launch/starter.cpp loop/errands.cpp loop/event_loop.cpp
  output/console.cpp output/line_file.cpp output/worker_output.cpp cluster/network.cpp
  setting/run_folder.cpp setting/setting.cpp setting/this_host.cpp setting/worker_launch.cpp
  tasks/deputy.cpp tasks/fellow.cpp tasks/packet.cpp
  membership/courier.cpp membership/membership.cpp membership/office.cpp
  job/attempt.cpp job/far_switcher.cpp job/job.cpp job/job_ending.cpp job/job_hooks.cpp
  job/job_nodes.cpp job/job_signals.cpp job/near_switcher.cpp job/run_writer.cpp
  job/stall_watch.cpp job/switcher.cpp
  control/client.cpp control/frontage.cpp control/job_requests.cpp control/server.cpp
  control/socket.cpp control/systemd.cpp
  service/entry.cpp service/jobs_folder.cpp service/ledger.cpp service/pruner.cpp
  service/scheduler.cpp service/service.cpp service/state_lock.cpp
  commands/build_hooks.cpp commands/check.cpp commands/compare.cpp commands/hooks.cpp
  commands/job_arguments.cpp commands/logs.cpp commands/report.cpp commands/requests.cpp
  commands/run.cpp commands/serve.cpp commands/status.cpp)
target_link_libraries(ddpd_daemon PUBLIC ddpd_keeping ddpd_logic spdlog::spdlog ${DDPD_LIB_uv})
set_target_properties(ddpd_daemon ddpd_logic PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)

add_executable(ddpd main.cpp)
target_compile_definitions(ddpd PRIVATE DDPD_VERSION="${PROJECT_VERSION}")
target_link_libraries(ddpd PRIVATE ddpd_daemon CLI11::CLI11)
add_dependencies(ddpd ddpd_keeper)
