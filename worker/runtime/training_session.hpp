#pragma once

#include "hooks/hook.hpp"
#include "worker/agreement/participant.hpp"
#include "worker/runtime/finite_check.hpp"
#include "worker/runtime/pending_bucket.hpp"
#include "worker/runtime/phase_timer.hpp"

namespace ddpd {

/// Who supplies a hook that is not built in.
enum class HookOrigin {
  kJob,     // the job, as its `python` hook
  kScript,  // the training code; the job's `script_hook` decides whether it runs
  kDdp,     // DDP's mixed precision or fused optimizer, which no other hook can replace
};

/// ddpd's state for one model: its step count, its active hook, live switches of that hook, and the
/// statistics of its buckets.
///
/// A session does not know what trains the model. An adapter tells it, from one thread at a time:
///
///   session.begin_step(group, device);
///   futures.push_back(session.reduce(request, parameters));   // for each bucket, when it is ready
///   session.take_result(future->value());                     // for each, in order, when complete
///   session.end_step();                                       // or abandon_step()
///
/// worker/attach/ddp_adapter.hpp does that from DDP's reducer. An adapter for a framework that does
/// its own communication may call begin_step() and end_step() alone, and still gets step times,
/// progress and switches. Any adapter may also report forward passes to phases().
class TrainingSession {
 public:
  /// Makes the job's `python` hook, and passes it to offer().
  using PythonHookLoader = std::function<void(const HookSpec&)>;

  /// The `model` label is `name`, with a number appended if an earlier model had that name. This is
  /// not a collective. Without a loader, the `python` hook fails at its first bucket.
  TrainingSession(const std::string& name, const GroupPtr& group, const HookSpec& hook_spec,
                  PythonHookLoader load_python_hook = nullptr);

  const std::shared_ptr<PhaseTimer>& phases() const { return phases_; }

  /// The number of steps that have ended.
  uint64_t step() const { return step_; }
  bool is_in_step() const { return is_in_step_; }

  /// From the first call on, each bucket is checked before it is reduced.
  FiniteCheck& finite_check() { return finite_check_ ? *finite_check_ : finite_check_.emplace(); }

  /// Activates a hook that is not built in. If the job's `script_hook` forbids that, it ignores the
  /// hook with a warning, or throws.
  void offer(HookOrigin origin, const std::string& name, std::unique_ptr<Hook> hook);

  /// Votes on a proposed switch, and applies one that the ranks have agreed on for this step.
  /// `group` may differ from the last step's. `device` is that of the gradients.
  void begin_step(const GroupPtr& group, c10::Device device);

  /// Hands a bucket to the active hook, and times it. The session supplies the request's `stats`.
  FuturePtr reduce(ReduceRequest request, const BucketParameters& parameters);

  /// Forms in which a hook can take a dense bucket. One that takes a form takes those before it.
  enum class Input : uint8_t {
    kUnscaled,
    kScaled,     // so that the request's scale is 1
    kScattered,  // in a postponed request
  };

  /// Returns the last form that the active hook takes. begin_step() may change the answer.
  Input best_input(const GroupPtr& group, c10::Device device) const;

  /// See Communicator::run_postponed().
  void run_postponed() { communicator_.run_postponed(); }

  /// Whether this thread is in a call of reduce().
  static bool is_in_hook();

  /// The number of this step's buckets whose result has not been taken.
  size_t untaken_results() const { return buckets_.size() - taken_; }

  /// The statistics of the oldest bucket whose result is untaken, if any. Its future must be
  /// complete.
  const ReduceStats* next_stats() const {
    return untaken_results() > 0 ? &buckets_[taken_]->stats : nullptr;
  }

  /// Takes the value of the oldest future whose result is untaken, and returns the averaged tensor.
  at::Tensor take_result(const c10::IValue& value);

  /// Counts the step. If all results were taken, it also publishes the compression statistics.
  void end_step();

  /// Ends a step whose results will not be taken, as after an exception in backward. Its buckets
  /// can then no longer change a later step. It waits for no other rank, and does nothing between
  /// steps.
  void abandon_step();

  /// Whether a step is open, or the process group may still write to an abandoned step's buckets.
  bool has_unfinished_buckets() const { return is_in_step_ || !group_futures_.empty(); }

  /// Call it before a forward pass. It abandons an open step, and waits for those of its buckets
  /// that the group is still reducing.
  void await_abandoned_step();

  /// If `group` is new to the model, abandons an open step and stops waiting for the old group,
  /// which may never finish. Returns whether the old group may still write to the step's tensors:
  /// the caller must then use others.
  [[nodiscard]] bool leave_old_group(const GroupPtr& group);

 private:
  bool is_current_group(const GroupPtr& group) const {
    return group_._unsafe_get_target() == group.get();
  }
  void activate(const std::string& name, std::unique_ptr<Hook> hook);
  void activate_job_hook();
  void apply_agreed_switch(c10d::ProcessGroup& group, c10::Device device);
  void publish_compression();
  void clear_step();

  HookSpec hook_spec_;     // the job's hook, as of the latest switch
  std::string hook_name_;  // the `hook` label of the active hook
  PythonHookLoader load_python_hook_;
  std::shared_ptr<PhaseTimer> phases_;
  Communicator communicator_;
  std::unique_ptr<Hook> hook_;
  std::optional<FiniteCheck> finite_check_;
  c10::weak_intrusive_ptr<c10d::ProcessGroup> group_;  // of the latest step
  bool script_has_registered_ = false;
  bool has_published_compression_ = false;
  switching::Participant* participant_ = switching::Participant::of_this_process();
  switching::Participant::ModelPtr registration_;  // null outside ddpd

  uint64_t step_ = 0;
  bool is_in_step_ = false;
  bool repeats_step_ = false;  // the next step retries an abandoned one, under the same number
  bool has_last_bucket_ = false;
  std::vector<std::shared_ptr<PendingBucket>> buckets_;  // of this step
  size_t taken_ = 0;
  // The futures of this step, or of an abandoned one, that the CommThread does not complete.
  std::vector<FuturePtr> group_futures_;
};

}  // namespace ddpd
