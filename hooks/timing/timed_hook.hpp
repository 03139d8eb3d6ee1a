#pragma once

#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "hooks/channel/channel.hpp"
#include "hooks/switching/voter.hpp"
#include "hooks/timing/flight.hpp"
#include "hooks/timing/phase_timer.hpp"

namespace ddpd {

/// The one hook that ddpd registers on a model. It hands each bucket to the hook in force, times
/// it, and counts steps. The reducer owns it, and calls it from one thread at a time.
class TimedHook final : public c10d::CommHookInterface {
 public:
  using Foreign = std::unique_ptr<c10d::CommHookInterface>;

  /// Where a hook that is not built in comes from.
  enum class Origin {
    kJob,     // the job's `python` hook
    kScript,  // the training code, so `script_hook` decides
    kDdp,     // DDP's mixed precision or fused optimizer, which nothing else can stand in for
  };

  /// Registers one with the job's hook in force. Its `model` label is `name`, numbered if an
  /// earlier model had that. It is not a collective.
  static TimedHook& install(c10d::Reducer& reducer, const std::string& name, const Plan& plan);

  /// For a live switch to the `python` hook. `check` may refuse the plan, and otherwise `offer`
  /// must later offer its hook to that reducer's TimedHook. Set it before the first model is made.
  struct PythonSupport {
    switching::Voter::PythonCheck check;
    std::function<void(c10d::Reducer&, const Plan&)> offer;
  };
  static void support_python(PythonSupport support);

  /// Puts `hook` in force, ignores it with a warning, or throws.
  void offer(Origin origin, const std::string& name, Foreign hook);

  const std::shared_ptr<PhaseTimer>& phases() const { return phases_; }

  FuturePtr runHook(c10d::GradBucket& source) override;
  at::Tensor parseHookResult(const c10::IValue& result) override;

 private:
  TimedHook(c10d::Reducer& reducer, const std::string& name, const Plan& plan);

  void put_in_force(const std::string& name, std::unique_ptr<Hook> hook);
  void follow_switch(const at::Tensor& gradient);
  void end_step();
  void report_compression();

  c10d::Reducer& reducer_;
  Plan plan_;
  std::string hook_name_;
  std::shared_ptr<PhaseTimer> phases_;
  Channel channel_;
  SideStream landing_stream_;
  std::unique_ptr<Hook> hook_;
  bool script_has_registered_ = false;
  bool has_reported_compression_ = false;
  switching::Voter* voter_ = switching::Voter::of_this_process();
  switching::Voter::ModelPtr enrolment_;

  uint64_t step_ = 0;
  std::vector<std::shared_ptr<Flight>> flights_;  // of this step
  size_t parsed_ = 0;
  int graph_task_ = -1;  // in which this step began
};

}  // namespace ddpd
