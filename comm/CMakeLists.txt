# Communication among ranks, on plain memory and plain tensors. See cmake/Folders.cmake.
ddpd_add_worker_folder(kernels SOURCES dispatch.cpp)
ddpd_add_worker_folder(transport USES kernels
  SOURCES barrier.cpp shared_memory.cpp shm_channel.cpp shm_sum.cpp shm_transport.cpp
          two_levels.cpp)
ddpd_add_worker_folder(compat USES meter transport
  TORCH_SOURCES gradient_slots.cpp reducer.cpp transfers.cpp)
ddpd_add_worker_folder(tensor USES transport
  TORCH_SOURCES host_buffer.cpp intra_op.cpp scattered_tensor.cpp)
ddpd_add_worker_folder(sparse USES tensor transport
  SOURCES sparse_rows.cpp
  TORCH_SOURCES sparse_gradient.cpp)
ddpd_add_worker_folder(compress USES compat tensor transport
  SOURCES error_feedback.cpp int8_sum.cpp power_sgd.cpp
  TORCH_SOURCES error_feedback_device.cpp int8_sum_device.cpp power_sgd_device.cpp)
ddpd_add_worker_folder(rpc USES compat sparse
  SOURCES shm_payloads.cpp
  TORCH_SOURCES client.cpp)
ddpd_add_worker_folder(c10d USES compress rpc
  SOURCES comm_thread.cpp
  TORCH_SOURCES communicator.cpp compressed_all_reduce.cpp connections.cpp
                gloo_transport.cpp shm_rendezvous.cpp topology.cpp)

# Compiles the kernels for one instruction set.
function(ddpd_add_kernels isa)
  add_library(ddpd_${isa} OBJECT kernels/loops.cpp)
  target_compile_options(ddpd_${isa} PRIVATE -ffp-contract=off -Wno-psabi ${ARGN})
  target_compile_definitions(ddpd_${isa} PRIVATE
    DDPD_ISA=${isa} DDPD_ISA_NAME="${isa}" DDPD_TABLE=${isa}_kernels)
  target_sources(ddpd_kernels PRIVATE $<TARGET_OBJECTS:ddpd_${isa}>)
endfunction()
ddpd_add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ddpd_add_kernels(avx2 -mavx2 -mf16c)
  ddpd_add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

if(NOT DDPD_TORCH)
  return()
endif()

# The target that owns the precompiled header needs one source file.
add_library(ddpd_torch_headers OBJECT compat/groups.cpp)
ddpd_use_torch(ddpd_torch_headers)
target_sources(ddpd_compat_torch INTERFACE $<TARGET_OBJECTS:ddpd_torch_headers>)

if(DDPD_HOOKS_ONLY)
  return()
endif()

if(DDPD_HAS_NCCL)
  add_library(ddpd_nccl STATIC compat/nccl.cpp)
  target_compile_definitions(ddpd_nccl PRIVATE USE_C10D_NCCL)
  target_include_directories(ddpd_nccl SYSTEM PRIVATE ${DDPD_CUDA_INCLUDES})
  target_link_libraries(ddpd_nccl PRIVATE ddpd::torch ${DDPD_LIB_torch_cuda} ${DDPD_LIB_c10_cuda})
else()
  add_library(ddpd_nccl INTERFACE)
  target_sources(ddpd_nccl INTERFACE compat/no_nccl.cpp)
endif()
