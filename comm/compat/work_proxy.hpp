#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace ddpd {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

}  // namespace ddpd

namespace ddpd::compat {

/// The part of WorkProxy that overrides methods only in later versions of torch.
template <typename Base>
class LaterWorkMethods : public Base {
 public:
  explicit LaterWorkMethods(c10::intrusive_ptr<Base> inner)
      : Base(-1, inner->retrieveOpType()), inner_(std::move(inner)) {}

  // NOLINTBEGIN(modernize-use-override, readability-identifier-naming)
  std::chrono::milliseconds getTimeout() const {
    if constexpr (requires { inner_->getTimeout(); }) return inner_->getTimeout();
    return kNoTimeout;
  }
  bool hasFutureResult() const {
    if constexpr (requires { inner_->hasFutureResult(); }) return inner_->hasFutureResult();
    return false;
  }
  // NOLINTEND(modernize-use-override, readability-identifier-naming)

 protected:
  Base& inner() const { return *inner_; }

 private:
  c10::intrusive_ptr<Base> inner_;
};

/// A Work that forwards every call to another.
class WorkProxy : public LaterWorkMethods<c10d::Work> {
 public:
  using LaterWorkMethods::LaterWorkMethods;

  bool isCompleted() override { return inner().isCompleted(); }
  bool isSuccess() const override { return inner().isSuccess(); }
  std::exception_ptr exception() const override { return inner().exception(); }
  int sourceRank() const override { return inner().sourceRank(); }
  std::vector<at::Tensor> result() override { return inner().result(); }
  void blockCurrentStream() override { inner().blockCurrentStream(); }
  void abort() override { inner().abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return inner().getFuture(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    return inner().getFutureResult();
  }
  float getDuration() const override { return inner().getDuration(); }
  uint64_t getSequencenumber() const override { return inner().getSequencenumber(); }

  void synchronize() override {
    inner().synchronize();
    unregister();
  }
  bool wait(std::chrono::milliseconds timeout) override {
    const bool is_done = inner().wait(timeout);
    unregister();
    return is_done;
  }

 private:
  // A backend's Work takes itself out of c10d's registry when it is awaited. But the registry holds
  // this proxy.
  void unregister() {
    if (c10d::allow_inflight_collective_as_graph_input())
      c10d::unregister_work(WorkPtr::unsafe_reclaim_from_nonowning(this));
  }
};

}  // namespace ddpd::compat
