# Defines ddpd::torch and ddpd::torch_python for the torch of Python_EXECUTABLE.
# TorchConfig.cmake is not used: it looks for protobuf, MKL and CUDA, which our code never includes.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util, os, runpy, sys
spec = importlib.util.find_spec("torch") or sys.exit("it has no torch")
folder = os.path.realpath(os.path.dirname(spec.origin))
version = runpy.run_path(os.path.join(folder, "version.py"))["__version__"]
print(folder, version, sys.prefix, sep=";", end="")
]]
  OUTPUT_VARIABLE torch_facts
  ERROR_VARIABLE torch_error
  RESULT_VARIABLE torch_status)
if(NOT torch_status EQUAL 0)
  message(FATAL_ERROR "Cannot build the hooks for ${Python_EXECUTABLE}: ${torch_error}"
                      "Set Python_EXECUTABLE, or build the daemon alone with -DDDPD_TORCH=OFF.")
endif()
list(POP_FRONT torch_facts DDPD_TORCH_FOLDER DDPD_TORCH_VERSION python_prefix)

# A wheel keeps its headers inside the package, conda-forge in the prefix.
find_path(DDPD_TORCH_INCLUDE torch/csrc/distributed/c10d/reducer.hpp REQUIRED NO_DEFAULT_PATH
          PATHS ${DDPD_TORCH_FOLDER}/include ${python_prefix}/include)
foreach(library c10 torch_cpu torch_python)
  find_library(DDPD_LIB_${library} ${library} REQUIRED NO_DEFAULT_PATH
               PATHS ${DDPD_TORCH_FOLDER}/lib)
  file(REAL_PATH ${DDPD_LIB_${library}} DDPD_LIB_${library})
endforeach()

add_library(ddpd::torch INTERFACE IMPORTED)
target_include_directories(ddpd::torch INTERFACE
  ${DDPD_TORCH_INCLUDE} ${DDPD_TORCH_INCLUDE}/torch/csrc/api/include)
if(NOT EXISTS ${DDPD_TORCH_INCLUDE}/gloo/context.h)
  target_include_directories(ddpd::torch INTERFACE ${PROJECT_SOURCE_DIR}/hooks/compat/include)
endif()
target_compile_definitions(ddpd::torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(ddpd::torch INTERFACE ${DDPD_LIB_torch_cpu} ${DDPD_LIB_c10} Threads::Threads)

add_library(ddpd::torch_python INTERFACE IMPORTED)
target_include_directories(ddpd::torch_python INTERFACE ${Python_INCLUDE_DIRS})
target_link_libraries(ddpd::torch_python INTERFACE ${DDPD_LIB_torch_python})

# Gives a target libtorch and the one precompiled header that all such targets share.
# Sharing needs equal flags, hence -fPIC for programs too and no <target>_EXPORTS macro.
function(ddpd_use_torch target)
  target_link_libraries(${target} PUBLIC ddpd::torch)
  set_target_properties(${target} PROPERTIES
    DEFINE_SYMBOL "" POSITION_INDEPENDENT_CODE OFF UNITY_BUILD ON)
  target_compile_options(${target} PRIVATE -fPIC)
  if(target STREQUAL "ddpd_torch_headers")
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/hooks/compat/precompiled.hpp)
  else()
    target_precompile_headers(${target} REUSE_FROM ddpd_torch_headers)
  endif()
endfunction()
