#pragma once

#include "hooks/channel/lane.hpp"
#include "hooks/channel/links.hpp"
#include "hooks/device/streams.hpp"
#include "hooks/hook.hpp"

namespace ddpd {

/// Reads the `transport` option.
Route route_of(const Plan& plan);

/// "<transport>_<layout>_allreduce"
std::string op_name(std::string_view transport, const at::Tensor& gradient);

/// The ways that a model's buckets can travel, for hooks to build on. No method waits for another
/// rank. Each leaves the result in the bucket's own tensor, and fills in its receipt.
class Channel {
 public:
  /// The mean, without loss, of a dense or a sparse bucket.
  FuturePtr average(const Bucket& bucket, Route route);

  /// A sparse bucket's mean, always by the model's Links, whatever its device.
  FuturePtr average_rows(const Bucket& bucket, Route route);

  /// Whether a dense bucket should go straight to the model's process group. The answer is the
  /// same on all ranks. Under `auto` it is no in the first step, in which the lane finds out.
  bool prefers_group(const Bucket& bucket, Route route);

  /// Whether the ranks have tried to share memory, and could not.
  bool lacks_shared_memory() const {
    return shared_ && shared_->links.memory() == Links::Memory::kNotShared;
  }

  /// Sums `tensor` in place, asynchronously on the model's process group.
  FuturePtr sum_on_group(const Bucket& bucket, const at::Tensor& tensor);

  /// Runs `enqueue` at once, on a stream beside backward's, for a bucket that is on a device.
  FuturePtr run_on_device(const Bucket& bucket, Route route, const std::function<void()>& enqueue);

  /// Runs `task` on the model's lane, and for a bucket on a device with a stream of the lane's own.
  /// The future completes with the bucket's tensor when it returns, or fails with what it throws.
  /// Then the model's links are closed, and later tasks fail too.
  FuturePtr defer(const Bucket& bucket, Route route, std::function<void(Links&)> task);

 private:
  struct Shared {
    Shared(c10d::ProcessGroup& group, c10::Device device) : links(group, device) {}

    Links links;
    std::exception_ptr failure;
  };

  void follow_group(const Bucket& bucket);
  bool should_hold(const Bucket& bucket, Route route);

  c10::weak_intrusive_ptr<c10d::ProcessGroup> group_{GroupPtr()};
  std::optional<c10::DeviceType> device_;
  std::string backend_;
  std::optional<uint64_t> probed_in_step_;
  std::optional<uint64_t> held_in_step_;
  std::shared_ptr<Shared> shared_;
  SideStream lane_stream_;
  SideStream side_stream_;
  std::optional<Lane> lane_;
};

}  // namespace ddpd
