find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

add_compile_options(${DDPD_COLD_CODE_FLAGS})

add_library(ddpd_config STATIC
  daemon_reader.cpp document.cpp field.cpp hook_reader.cpp host.cpp job_reader.cpp job_writer.cpp
  overrides.cpp section_readers.cpp torchrun.cpp values.cpp)
target_link_libraries(ddpd_config PUBLIC ddpd_catalog ddpd_common
  PRIVATE nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
set_target_properties(ddpd_config PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
