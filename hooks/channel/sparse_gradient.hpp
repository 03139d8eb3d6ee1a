#pragma once

#include <ATen/core/Tensor.h>

#include "hooks/algorithms/sparse_rows.hpp"

namespace ddpd {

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
