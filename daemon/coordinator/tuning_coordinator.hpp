#pragma once

#include "daemon/analysis/step_aligner.hpp"
#include "daemon/coordinator/switch_coordinator.hpp"

namespace ddpd {

/// The Coordinator's side of `hook: auto`. It turns the nodes' reports into a HookTuner's steps,
/// asks for the switches that the tuner wants, and tells the nodes of its state. Users' requests
/// for a hook pass through it, since they begin and end the tuning.
class TuningCoordinator {
 public:
  TuningCoordinator(NodeTable& nodes, SwitchCoordinator& switches)
      : nodes_(nodes), switches_(switches) {}

  /// The job's hook as the user has asked for it: `auto`, or else the one in force.
  const HookSpec& requested() const { return tuner_ ? tuner_->state().requested : switches_.hook; }

  /// Takes over the job's hook as this node knows it, before the first attempt.
  void continue_from(const message::Hello& hello);

  /// Call it after the SwitchCoordinator has had the message. It ignores those that are not its
  /// own.
  void receive(const NodeTable::Node& node, const message::ToCoordinator& message, Time now);

  /// Call it once the nodes have their orders.
  void on_attempt_started(int world_size);
  /// Sets the hook of the next attempt. `blames_switch` says that the hook in force came in by a
  /// live switch, and has raised an error.
  void on_attempt_failed(bool blames_switch);

 private:
  struct AttemptState {
    explicit AttemptState(int ranks) : world_size(ranks), aligner(ranks) {}

    int world_size;
    HookSpec first_hook;
    bool began_with_auto = false;
    StepAligner aligner;
    HookSpec measured_hook;
    bool shares_gauge = false;             // for its compression error, with the hook before it
    uint64_t first_step = 0;               // earlier ones may have run under another hook
    uint64_t end_step = 0;                 // one more than the last that any rank has reported
    std::map<int, GradientPath> paths;     // by node
    std::map<int, std::string> obstacles;  // by node, of those that have one
    std::string refusal;                   // of a switch that the tuner wanted
  };

  void begin_tuning(const HookSpec& requested);
  void end_tuning();
  void on_refusal(const std::string& reason, AttemptState& attempt, HookTuner& tuner);
  void on_steps(int node, const message::StepReport& report, Time now, AttemptState& attempt,
                HookTuner& tuner);
  void publish();

  NodeTable& nodes_;
  SwitchCoordinator& switches_;
  std::optional<HookTuner> tuner_;       // while the job's hook is auto
  std::optional<TuningState> ended_;     // as it was when a user chose a hook
  std::optional<AttemptState> attempt_;  // while one runs
};

}  // namespace ddpd
