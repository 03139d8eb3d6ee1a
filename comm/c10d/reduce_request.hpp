#pragma once

#include <ATen/core/ivalue.h>

#include <optional>

#include "comm/compat/groups.hpp"
#include "comm/transport/transport.hpp"

namespace ddpd {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

/// The statistics of one reduction. Any thread may write them until its future completes.
struct ReduceStats {
  std::string op = "none";  // the value of the `op` label
  std::optional<size_t> sent_bytes;
  std::optional<bool> compressed;  // set only by a lossy reduction
  CompressionError error;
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

  // These two are only for a sparse tensor.
  at::Tensor sparse_parameter;               // the parameter whose .grad is `tensor`, if any
  std::optional<at::Tensor> sparse_indices;  // c10d::AllreduceOptions::sparseIndices

  /// Only Communicator::all_reduce() calls it, and only for a dense tensor. On the CPU it may do so
  /// on any thread, until the future completes. On a device it does so once, before it returns.
  Inspect inspect;
};

}  // namespace ddpd
