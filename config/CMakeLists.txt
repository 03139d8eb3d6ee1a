add_compile_options(${DDPD_COLD_CODE_FLAGS})

add_library(ddpd_config STATIC
  auto_hook.cpp daemon_reader.cpp document.cpp field.cpp gpus.cpp hook_reader.cpp host.cpp job_reader.cpp
  job_writer.cpp overrides.cpp python_command.cpp section_readers.cpp shell_advice.cpp shell_words.cpp
  torchrun.cpp unexpanded.cpp values.cpp)
target_link_libraries(ddpd_config PUBLIC ddpd_protocol ddpd_common
  PRIVATE ${CMAKE_DL_LIBS} nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
set_target_properties(ddpd_config PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)
