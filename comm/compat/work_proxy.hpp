#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ddpd {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

}  // namespace ddpd

namespace ddpd::compat {

// NOLINTBEGIN(modernize-use-override, readability-identifier-naming): as torch names them.

/// A Work that forwards every call to another. `Base` is a parameter so that methods which only
/// some versions of torch have can be tested for.
template <typename Base = c10d::Work>
class WorkProxy : public Base {
 public:
  explicit WorkProxy(c10::intrusive_ptr<Base> inner)
      : Base(-1, inner->retrieveOpType()), inner_(std::move(inner)) {}

  bool isCompleted() override { return inner_->isCompleted(); }
  bool isSuccess() const override { return inner_->isSuccess(); }
  std::exception_ptr exception() const override { return inner_->exception(); }
  int sourceRank() const override { return inner_->sourceRank(); }
  std::vector<at::Tensor> result() override { return inner_->result(); }
  void blockCurrentStream() override { inner_->blockCurrentStream(); }
  void abort() override { inner_->abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return inner_->getFuture(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    return inner_->getFutureResult();
  }
  float getDuration() const override { return inner_->getDuration(); }
  uint64_t getSequencenumber() const override { return inner_->getSequencenumber(); }

  void synchronize() override {
    inner_->synchronize();
    unregister();
  }
  bool wait(std::chrono::milliseconds timeout) override {
    const bool is_done = inner_->wait(timeout);
    unregister();
    return is_done;
  }

  // These two override only in later versions of torch.
  std::chrono::milliseconds getTimeout() const {
    if constexpr (requires { inner_->getTimeout(); }) return inner_->getTimeout();
    return kNoTimeout;
  }
  bool hasFutureResult() const {
    if constexpr (requires { inner_->hasFutureResult(); }) return inner_->hasFutureResult();
    return false;
  }

 private:
  // A backend's Work takes itself out of c10d's registry when it is awaited. But the registry holds
  // this proxy.
  void unregister() {
    if (c10d::allow_inflight_collective_as_graph_input())
      c10d::unregister_work(WorkPtr::unsafe_reclaim_from_nonowning(this));
  }

  c10::intrusive_ptr<Base> inner_;
};

// NOLINTEND(modernize-use-override, readability-identifier-naming)

}  // namespace ddpd::compat
