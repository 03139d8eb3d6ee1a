#pragma once

#include <torch/csrc/distributed/c10d/comm.hpp>

#include "comm/c10d/communicator.hpp"
#include "protocol/hook_catalog.hpp"
#include "protocol/hook_spec.hpp"

namespace ddpd {

/// The parameters whose gradients a bucket holds.
struct BucketParameters {
  /// Returns them in the bucket's order. It is a function because few hooks need the copy.
  std::function<std::vector<at::Tensor>()> list;

  /// Indices into that list, of the parameters that got no gradient on this rank.
  std::vector<size_t> unused;
};

/// One bucket of gradients, as a hook gets it. Its mean is the sum over ranks of tensor × scale.
/// It is valid only during Hook::reduce(), so work that runs later must copy what it needs.
struct Bucket : ReduceRequest {
  Communicator& communicator;
  const BucketParameters& parameters;
  uint64_t step;    // the model's step, which is the same on all ranks
  size_t position;  // the bucket's index within the step
};

/// A way to average gradients. Each model has its own instance. One thread at a time calls it, with
/// the same buckets in the same order on every rank.
class Hook {
 public:
  virtual ~Hook() = default;

  /// Starts to average the bucket, and must not wait for another rank. The future completes when
  /// the result is usable.
  virtual FuturePtr reduce(const Bucket& bucket) = 0;

  /// If reduce() passes every dense bucket to Communicator::all_reduce() unchanged, returns the
  /// transport that it asks for. Such a hook may get a bucket that is already scaled, or scattered.
  /// The guard looks at its gradients during the reduction, and needs no pass of its own.
  virtual std::optional<TransportKind> plain_all_reduce() const { return std::nullopt; }

  /// Extracts the averaged tensor from the value of that future.
  virtual at::Tensor result_of(const c10::IValue& value) {
    return c10d::detail::parseCppCommHookResult(value);
  }
};

/// Makes the built-in hook of one row of the catalogue. Each hook's file specialises it.
template <size_t Row>
std::unique_ptr<Hook> make_builtin(const HookSpec& hook_spec);

/// Makes the built-in hook that `hook_spec` names.
std::unique_ptr<Hook> make_hook(const HookSpec& hook_spec);

/// Reads a hook's `transport` option.
inline TransportKind transport_of(const HookSpec& hook_spec) {
  const std::string transport = hook_spec.text("transport");
  if (transport == "shm") return TransportKind::kShm;
  return transport == "auto" ? TransportKind::kAuto : TransportKind::kProcessGroup;
}

}  // namespace ddpd
