#pragma once

#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "worker/attach/bucket_filler.hpp"

namespace ddpd {

/// Drives a model's TrainingSession from DDP's reducer. It is the only communication hook that ddpd
/// registers there. The reducer owns it, and calls it from one thread at a time.
class DdpAdapter final : public c10d::CommHookInterface {
 public:
  using C10dHookPtr = std::unique_ptr<c10d::CommHookInterface>;

  /// Registers an adapter on `reducer`. The other arguments are those of TrainingSession.
  static DdpAdapter& install(c10d::Reducer& reducer, const std::string& name,
                             const HookSpec& hook_spec);

  /// What a live switch to the `python` hook needs of the interpreter.
  struct PythonSupport {
    switching::Participant::PythonCheck check;
    /// Makes the hook, and passes it to offer() of that reducer's adapter.
    std::function<void(c10d::Reducer&, const HookSpec&)> offer;
  };
  /// Call it before the first adapter is installed.
  static void support_python(PythonSupport support);

  TrainingSession& session() { return session_; }

  /// TrainingSession::offer() for a hook that was written for c10d.
  void offer(HookOrigin origin, const std::string& name, C10dHookPtr hook);

  /// Call it when the reducer has been reset, and will not finish its step.
  void abandon_step();

  /// Call it when the reducer has a new group. Keeps the old group's unfinished collectives from
  /// changing a later step.
  void leave_old_group();

  FuturePtr runHook(c10d::GradBucket& bucket) override;
  at::Tensor parseHookResult(const c10::IValue& result) override;

 private:
  class C10dHook;

  DdpAdapter(c10d::Reducer& reducer, const std::string& name, const HookSpec& hook_spec);

  void run_at_end_of_backward();

  c10d::Reducer& reducer_;
  TrainingSession session_;
  BucketFiller filler_;
  c10d::GradBucket* current_bucket_ = nullptr;  // valid during runHook()
  int graph_task_ = -1;                         // the backward pass in which this step began
};

}  // namespace ddpd
