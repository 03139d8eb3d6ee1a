# What the daemon and its workers must agree on: no libtorch.
add_library(ddpd_catalog STATIC
  catalog/plan.cpp switching/chair.cpp switching/far_follower.cpp switching/follower.cpp
  switching/voter.cpp)
set_target_properties(ddpd_catalog PROPERTIES UNITY_BUILD ON)

# Kernels, the shared-memory transport and the algorithms on top of a Transport: no libtorch.
add_library(ddpd_numerics STATIC
  algorithms/error_feedback.cpp algorithms/int8_sum.cpp algorithms/low_rank_sum.cpp
  algorithms/sparse_rows.cpp kernels/dispatch.cpp server/parcels.cpp
  transport/barrier.cpp transport/shared_memory.cpp transport/shm_transport.cpp)
target_compile_options(ddpd_numerics PRIVATE -ffp-contract=off)
set_target_properties(ddpd_numerics PROPERTIES UNITY_BUILD ON)
target_link_libraries(ddpd_numerics PUBLIC Threads::Threads)

function(ddpd_add_kernels isa)
  add_library(ddpd_${isa} OBJECT kernels/loops.cpp)
  target_compile_options(ddpd_${isa} PRIVATE -ffp-contract=off -Wno-psabi ${ARGN})
  target_compile_definitions(ddpd_${isa} PRIVATE
    DDPD_ISA=${isa} DDPD_ISA_NAME="${isa}" DDPD_TABLE=${isa}_kernels)
  target_sources(ddpd_numerics PRIVATE $<TARGET_OBJECTS:ddpd_${isa}>)
endfunction()
ddpd_add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ddpd_add_kernels(avx2 -mavx2 -mf16c)
  ddpd_add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

add_library(ddpd_tables STATIC server/table.cpp)
target_link_libraries(ddpd_tables PUBLIC ddpd_numerics ddpd_record)

if(NOT DDPD_TORCH)
  return()
endif()

add_library(ddpd_torch_headers OBJECT compat/groups.cpp)
ddpd_use_torch(ddpd_torch_headers)

# A new file in builtin/ comes with a new row of the catalogue, so that is when to look for one.
file(GLOB builtin_hooks builtin/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS catalog/catalog.hpp)

add_library(ddpd_hooks SHARED
  ${builtin_hooks} registry.cpp compat/reducer.cpp compat/transfers.cpp server/client.cpp
  channel/channel.cpp channel/gloo_transport.cpp channel/introduction.cpp channel/lane.cpp
  channel/links.cpp channel/sparse_gradient.cpp channel/tensors.cpp
  device/feedback.cpp device/int8_sum.cpp device/low_rank_sum.cpp
  timing/phase_timer.cpp timing/timed_hook.cpp
  $<TARGET_OBJECTS:ddpd_torch_headers>)
ddpd_use_torch(ddpd_hooks)
set_target_properties(ddpd_hooks PROPERTIES UNITY_BUILD_BATCH_SIZE 14)
target_link_libraries(ddpd_hooks PUBLIC ddpd_catalog ddpd_meter ddpd_numerics)

add_executable(ddpd_server server/main.cpp)
ddpd_use_torch(ddpd_server)
target_link_libraries(ddpd_server PRIVATE ddpd_hooks ddpd_tables)
set_target_properties(ddpd_server PROPERTIES
  OUTPUT_NAME server RUNTIME_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR})

if(DDPD_HOOKS_ONLY)
  return()
endif()

if(DDPD_HAS_NCCL)
  add_library(ddpd_nccl STATIC compat/nccl.cpp)
  target_compile_definitions(ddpd_nccl PRIVATE USE_C10D_NCCL)
  target_include_directories(ddpd_nccl SYSTEM PRIVATE ${DDPD_CUDA_INCLUDES})
  target_link_libraries(ddpd_nccl PRIVATE ddpd::torch ${DDPD_LIB_torch_cuda} ${DDPD_LIB_c10_cuda})
else()
  add_library(ddpd_nccl STATIC compat/no_nccl.cpp)
  ddpd_use_torch(ddpd_nccl)
endif()

add_executable(ddpd_courier courier/main.cpp)
ddpd_use_torch(ddpd_courier)
set_target_properties(ddpd_courier PROPERTIES
  OUTPUT_NAME courier RUNTIME_OUTPUT_DIRECTORY ${DDPD_PRIVATE_DIR})
