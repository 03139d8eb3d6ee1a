if(DDPD_TORCH)
  add_library(ddpd_native MODULE native/module.cpp)
  ddpd_use_torch(ddpd_native)
  target_link_libraries(ddpd_native PRIVATE ddpd_hooks ddpd::torch_python)
  set_target_properties(ddpd_native PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .${Python_SOABI}.so
    LIBRARY_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR})
  file(CONFIGURE OUTPUT ${DDPD_PRIVATE_DIR}/torch.id CONTENT "@DDPD_TORCH_IDENTITY@" @ONLY)
endif()
if(DDPD_HOOKS_ONLY)
  return()
endif()

add_library(ddpd_placement SHARED placement.cpp ../common/node_list.cpp)
ddpd_stand_alone(ddpd_placement)

set(python_files
  build_hooks.py courier.py server.py startup/sitecustomize.py
  ddpd/__init__.py ddpd/_attach.py ddpd/_collectives.py ddpd/_distributed.py ddpd/_gather.py
  ddpd/_hooks.py ddpd/_meter.py ddpd/_natives.py ddpd/_python_hook.py ddpd/_recorder.py
  ddpd/_rendezvous.py ddpd/_sparse_sum.py ddpd/_stacks.py ddpd/_thin.py ddpd/_waits.py
  ddpd/py.typed)
foreach(file IN LISTS python_files)
  string(REGEX REPLACE "^ddpd/" "python/ddpd/" place ${file})
  add_custom_command(OUTPUT ${DDPD_PRIVATE_DIR}/${place} DEPENDS python/${file} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/python/${file}
            ${DDPD_PRIVATE_DIR}/${place})
  list(APPEND placed_files ${DDPD_PRIVATE_DIR}/${place})
endforeach()

# What `ddpd build-hooks` compiles.
set(patterns CMakeLists.txt *.cmake *.cpp *.hpp *.h)
set(hook_sources CMakeLists.txt worker/CMakeLists.txt worker/python/ddpd/_natives.py)
foreach(folder cmake common hooks include metrics worker/native)
  list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/${folder}/ OUTPUT_VARIABLE globs)
  file(GLOB_RECURSE found RELATIVE ${PROJECT_SOURCE_DIR} ${globs})
  list(APPEND hook_sources ${found})
endforeach()
list(TRANSFORM hook_sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE hook_source_paths)
add_custom_command(OUTPUT ${DDPD_PRIVATE_DIR}/sources.tar.gz ${DDPD_PRIVATE_DIR}/sources.id
  DEPENDS ${hook_source_paths} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E tar czf ${DDPD_PRIVATE_DIR}/sources.tar.gz ${hook_sources}
  COMMAND ${CMAKE_COMMAND} -E sha1sum ${hook_sources} > ${DDPD_PRIVATE_DIR}/sources.id)

add_custom_target(ddpd_python ALL DEPENDS ${placed_files} ${DDPD_PRIVATE_DIR}/sources.id)
add_dependencies(ddpd_python ddpd_meter ddpd_placement)

if(NOT DDPD_TORCH)
  return()
endif()
add_dependencies(ddpd_python ddpd_native)

# What a C++ training program links.
add_library(ddpd_worker SHARED collectives.cpp data_parallel.cpp distributed.cpp)
ddpd_use_torch(ddpd_worker)
target_link_libraries(ddpd_worker PUBLIC ddpd_hooks ddpd_placement PRIVATE ddpd_nccl)
add_library(ddpd::worker ALIAS ddpd_worker)

add_executable(ddpd-trainer trainer/main.cpp trainer/workloads.cpp)
ddpd_use_torch(ddpd-trainer)
target_link_libraries(ddpd-trainer PRIVATE ddpd::worker)
