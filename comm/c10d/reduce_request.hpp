#pragma once

#include <ATen/core/ivalue.h>

#include <chrono>
#include <optional>

#include "comm/compat/groups.hpp"
#include "comm/tensor/scattered_tensor.hpp"

namespace ddpd {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

/// The statistics of one reduction. Any thread may write them until its future completes.
struct ReduceStats {
  std::string op = "none";  // the value of the `op` label
  std::optional<size_t> sent_bytes;
  std::optional<bool> compressed;  // set only by a lossy reduction
  CompressionError error;
  std::chrono::nanoseconds held_for{};  // on purpose, until backward had been computed
  bool is_in_parts = false;  // the result is in the request's `scattered`, not in its `tensor`
};

/// Asks to replace `tensor` by the sum of tensor × scale over the ranks of `group`.
///
/// `group` is a reference, so work that runs later must copy the fields that it needs.
struct ReduceRequest {
  const GroupPtr& group;
  at::Tensor tensor;  // flat and contiguous, or sparse
  double scale = 1;   // may differ between ranks
  std::shared_ptr<ReduceStats> stats = std::make_shared<ReduceStats>();

  /// False if more requests of this step follow during the current backward pass. This one may
  /// then be held back until that pass has been computed.
  bool is_last = true;

  /// Whether the caller will call Communicator::run_postponed() after the step's last request.
  /// This one then waits for that. It is allowed only if Communicator::is_in_shared_memory().
  bool is_postponed = false;

  /// If set, the values are here, and not yet in `tensor`. It is only for all_reduce(), and only
  /// for a postponed request. run_postponed() reduces the parts in place, unless they have been
  /// gathered. No other thread writes to them.
  std::shared_ptr<ScatteredTensor> scattered;

  /// Whether the caller knows that all values are finite.
  bool is_finite = false;

  // These two are only for a sparse tensor.
  at::Tensor sparse_parameter;               // the parameter whose .grad is `tensor`, if any
  std::optional<at::Tensor> sparse_indices;  // c10d::AllreduceOptions::sparseIndices

  /// Only Communicator::all_reduce() calls it, and only for a dense tensor. On the CPU it may do so
  /// on any thread, until the future completes. On a device it does so once, before it returns.
  Inspect inspect;
};

}  // namespace ddpd
