#pragma once

#include <ATen/core/Tensor.h>

#include "hooks/algorithms/compressor.hpp"

// Between libtorch's tensors and the plain memory that kernels and transports work on.
namespace ddpd {

/// A contiguous tensor on the CPU. A complex number counts as two values.
struct Values {
  explicit Values(const at::Tensor& tensor);

  Scalar type;
  void* data;
  size_t count;

  Bytes bytes() const { return {static_cast<std::byte*>(data), count * size_of(type)}; }
};

at::ScalarType dtype_of(Scalar type);

/// Of a flat tensor, with a complex number as two values.
inline at::Tensor real_view_of(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor).view(-1) : tensor;
}

/// Of the values, and of a sparse tensor's indices.
size_t bytes_in(const at::Tensor& tensor);

/// The parts of a dense bucket, in its order.
std::vector<Segment> segments_of(const std::vector<at::Tensor>& parameters);

}  // namespace ddpd
