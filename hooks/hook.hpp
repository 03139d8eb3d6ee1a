#pragma once

#include <torch/csrc/distributed/c10d/comm.hpp>

#include <optional>

#include "hooks/algorithms/compressor.hpp"
#include "hooks/catalog/catalog.hpp"
#include "hooks/catalog/plan.hpp"
#include "hooks/compat/groups.hpp"

namespace ddpd {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

/// What a hook says about one bucket. Any thread may fill it in, before the future completes.
struct Receipt {
  std::string op = "none";
  std::optional<size_t> sent_bytes;
  std::optional<bool> compressed;  // only a lossy hook says
  Loss loss;
};

class Channel;

/// One bucket of gradients. A task that runs later may copy `tensor`, `scale`, `step` and
/// `receipt`.
struct Bucket {
  c10d::GradBucket& source;
  const GroupPtr& group;
  Channel& channel;
  at::Tensor tensor;  // flat if it is dense
  double scale;     // the mean is the sum over ranks of tensor × scale, which ranks need not share
  uint64_t step;    // counts the model's reductions, and is the same on all ranks
  size_t position;  // among the buckets of its step
  std::shared_ptr<Receipt> receipt;
};

/// A way to average gradients. A model has its own, and one thread at a time calls it, with the
/// same buckets in the same order on every rank.
class Hook {
 public:
  virtual ~Hook() = default;

  /// Must not wait for another rank. The future completes when the result is usable.
  virtual FuturePtr reduce(const Bucket& bucket) = 0;

  virtual at::Tensor result_of(const c10::IValue& value) {
    return c10d::detail::parseCppCommHookResult(value);
  }
};

/// Each file in builtin/ defines this for its rows of the catalogue.
template <size_t Row>
std::unique_ptr<Hook> make_builtin(const Plan& plan);

std::unique_ptr<Hook> make_hook(const Plan& plan);

}  // namespace ddpd
