#pragma once

#include <ATen/core/Tensor.h>

#include "comm/transport/transport.hpp"

// Conversions between libtorch's tensors and the plain memory that kernels and transports use.
namespace ddpd {

/// A view of a contiguous CPU tensor's memory. A complex number counts as two values.
struct HostBuffer {
  explicit HostBuffer(const at::Tensor& tensor);

  DType type;
  void* data;
  size_t count;

  Bytes bytes() const { return {static_cast<std::byte*>(data), count * size_of(type)}; }
};

at::ScalarType dtype_of(DType type);

/// Returns the type of a tensor of real numbers, if the kernels support it.
std::optional<DType> real_dtype_of(const at::Tensor& tensor);

/// The number of real values in `tensor`. A complex number counts as two.
inline size_t values_in(const at::Tensor& tensor) {
  return tensor.numel() * (tensor.is_complex() ? 2 : 1);
}

/// Returns the address of a dense CPU tensor's values, and null for any other tensor.
inline const void* dense_host_data(const at::Tensor& tensor) {
  return tensor.is_cpu() && !tensor.is_sparse() ? tensor.const_data_ptr() : nullptr;
}

/// Returns a view of a flat tensor in which a complex number is two real values.
inline at::Tensor real_view_of(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor).view(-1) : tensor;
}

/// Returns the size of the tensor's values, plus that of a sparse tensor's indices.
size_t bytes_in(const at::Tensor& tensor);

}  // namespace ddpd
