#pragma once

#include <ATen/core/Tensor.h>

// Collectives with autograd, on the default group. Each is the identity in one process, leaves its
// argument unchanged, and is timed as a span of type "collective".
namespace ddpd {

/// Concatenates along dimension 0, whose size may differ between ranks. A scalar counts as one row.
/// Backward sums the gradient over ranks and returns this rank's slice.
at::Tensor all_gather(const at::Tensor& x);

/// Backward passes the gradient through unchanged. So after DDP's averaging the sum's gradient is
/// 1/N of a single process's, and the mean's is equal to it.
at::Tensor all_reduce_sum(const at::Tensor& x);
at::Tensor all_reduce_mean(const at::Tensor& x);

}  // namespace ddpd
