add_library(ddpd_placement SHARED placement.cpp ../common/node_list.cpp)
ddpd_stand_alone(ddpd_placement)

set(python_files
  courier.py startup/sitecustomize.py ddpd/__init__.py ddpd/_attach.py ddpd/_collectives.py
  ddpd/_distributed.py ddpd/_hooks.py ddpd/_python_hook.py ddpd/_recorder.py
  ddpd/_meter.py ddpd/_rendezvous.py ddpd/_stacks.py ddpd/_waits.py ddpd/py.typed)
foreach(file IN LISTS python_files)
  string(REGEX REPLACE "^ddpd/" "python/ddpd/" place ${file})
  add_custom_command(OUTPUT ${DDPD_PRIVATE_DIR}/${place} DEPENDS python/${file} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/python/${file}
            ${DDPD_PRIVATE_DIR}/${place})
  list(APPEND placed_files ${DDPD_PRIVATE_DIR}/${place})
endforeach()
configure_file(python/ddpd/_build.py.in ${DDPD_PRIVATE_DIR}/python/ddpd/_build.py @ONLY)
add_custom_target(ddpd_python ALL DEPENDS ${placed_files})
add_dependencies(ddpd_python ddpd_meter ddpd_placement)

if(NOT DDPD_TORCH)
  return()
endif()

add_library(ddpd_native MODULE native/module.cpp)
ddpd_use_torch(ddpd_native)
target_link_libraries(ddpd_native PRIVATE ddpd_hooks ddpd::torch_python)
set_target_properties(ddpd_native PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .${Python_SOABI}.so
  LIBRARY_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR}/python/ddpd)
add_dependencies(ddpd_python ddpd_native)

# What a C++ training program links.
add_library(ddpd_worker SHARED collectives.cpp data_parallel.cpp distributed.cpp)
ddpd_use_torch(ddpd_worker)
target_link_libraries(ddpd_worker PUBLIC ddpd_hooks ddpd_placement)
add_library(ddpd::worker ALIAS ddpd_worker)

add_executable(ddpd-trainer trainer/main.cpp trainer/workloads.cpp)
ddpd_use_torch(ddpd-trainer)
target_link_libraries(ddpd-trainer PRIVATE ddpd::worker)
