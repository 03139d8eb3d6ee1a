#pragma once

#include <ATen/core/Tensor.h>

#include "hooks/algorithms/compressor.hpp"
#include "hooks/algorithms/sparse_rows.hpp"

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

/// A tensor that does not own its memory.
at::Tensor borrow(ConstBytes bytes);

/// Of the values, and of a sparse tensor's indices.
size_t bytes_in(const at::Tensor& tensor);

/// The parts of a dense bucket, in its order.
std::vector<Segment> segments_of(const std::vector<at::Tensor>& parameters);

/// Results for sparse gradients. One is used again once nothing else refers to it, which spares
/// the page faults of fresh memory in every step.
class RowPool {
 public:
  c10::Storage take(size_t bytes);

 private:
  struct Shelf;
  struct Loan;

  std::shared_ptr<Shelf> shelf_;
};

/// A sparse gradient on any device, as rows in host memory.
class SparseGradient {
 public:
  SparseGradient(at::Tensor gradient, double scale)
      : gradient_(std::move(gradient)), scale_(scale) {}

  /// Call it first, and on the lane: it waits for the device.
  void fetch();

  RowShape shape() const { return shape_; }
  const Rows& rows() const { return rows_; }

  /// Makes the gradient hold the `count` rows that `merger` has planned.
  void replace(RowMerger& merger, size_t count, RowPool& pool) const;

 private:
  at::Tensor gradient_;
  double scale_;
  at::Tensor numbers_;
  at::Tensor values_;
  RowShape shape_{};
  Rows rows_;
};

}  // namespace ddpd
