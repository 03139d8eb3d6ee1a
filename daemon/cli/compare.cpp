#include <spdlog/spdlog.h>

#include <csignal>
#include <list>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/hook_reader.hpp"
#include "daemon/cli/commands.hpp"
#include "daemon/job/job.hpp"
#include "daemon/placement/preflight.hpp"
#include "daemon/report/comparison.hpp"
#include "daemon/report/report.hpp"
#include "daemon/resolve/requirements.hpp"
#include "daemon/slurm/task_agents.hpp"

namespace ddpd::cli {
namespace {

constexpr uint64_t kMinTimedSteps = 4;
constexpr std::chrono::seconds kProgressEvery{5};
constexpr const char* kDoesNotApply = "the hook does not apply to this model";

std::vector<Trial> trials_of(const std::string& hooks) {
  const config::NodePtr list = config::parse_document(
      "[" + hooks + "]", {"--hooks", std::filesystem::current_path(), false});
  std::vector<Trial> trials;
  for (const config::NodePtr& item : list->items) {
    HookSpec hook_spec = config::read_hook(config::Field(item, "hook"));
    if (config::is_auto(hook_spec))
      throw UsageError("--hooks cannot have auto, which compares hooks itself, in `ddpd run`");
    if (hook_spec.name != "noop") trials.emplace_back(std::move(hook_spec));
  }
  if (trials.empty()) throw UsageError("--hooks needs a hook besides noop, such as allreduce,fp16");
  trials.emplace_back(HookSpec{"noop"});
  return trials;
}

// The job for one trial. It has no restarts, publishes no metrics and leaves keep.dir alone, so
// only its folder is visible.
JobSpec spec_for(JobSpec job, const HookSpec& hook_spec) {
  job.hook_spec = {hook_spec.name, hook_spec.options,
                   job.hook_spec.script_hook == "override" ? "override" : "keep"};
  if (hook_spec.options.contains("start_step") && hook_spec.integer("start_step") > 2)
    job.hook_spec.options["start_step"] = "2";
  job.restart = {};
  job.keep = {};
  job.metrics = {};
  job.runs_dir /= "compare";
  return job;
}

// `ddpd compare`: a daemon that runs the job once under each hook.
class CompareCommand {
 public:
  CompareCommand(const JobSpec& job, const NodePlacement& placement, uint64_t steps)
      : job_(job),
        placement_(placement),
        steps_(steps),
        task_agents_(context_.loop, job, placement,
                     {[this](int signal) { interrupt(signal); },
                      [this](int /*rank*/) { interrupt(SIGKILL); }}) {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT})
      handlers_.emplace_back(context_.loop, signal, [this, signal] { interrupt(signal); });
  }

  /// Unless the user `has_named_hooks`, one that does not apply to the model is no failure.
  int run(std::vector<Trial>& trials, bool has_named_hooks) {
    spdlog::warn(
        "the script really runs, {} times, and is killed each time. It writes what it always does, "
        "and noop spoils its weights: if it saves or resumes from checkpoints, press Ctrl-C and "
        "point it away from those that you need",
        trials.size());
    for (size_t i = 0; i < trials.size() && stop_signal_ == 0; ++i) {
      run_trial(trials[i], i,
                fmt::format("{} ({} of {})", trials[i].hook_spec.name, i + 1, trials.size()));
      if (trials[i].is_unattached)
        throw UsageError("ddpd cannot attach to the model; `ddpd run` says why");
      if (trials[i].script_hook.empty()) continue;
      throw UsageError(fmt::format(
          "the script's own hook {} is in force, so there is nothing to compare. Remove it, or, "
          "unless DDP itself has registered it, add --set script_hook=override",
          in_quotes(trials[i].script_hook)));
    }
    const bool has_failed = std::any_of(trials.begin(), trials.end() - 1, [&](const Trial& trial) {
      return !trial.failure.empty() && (has_named_hooks || trial.failure != kDoesNotApply);
    });
    const int exit_code = stop_signal_ != 0 ? 128 + stop_signal_ : static_cast<int>(has_failed);
    task_agents_.send_exit_code(exit_code);
    return exit_code;
  }

 private:
  void interrupt(int signal) {
    stop_signal_ = signal;
    if (running_) running_->request_kill();
  }

  void run_trial(Trial& trial, size_t number, const std::string& title) {
    NodePlacement placement = placement_;
    placement.id += fmt::format(", trial {}", number);
    ResolvedJob resolved = task_agents_.resolve(spec_for(job_, trial.hook_spec), placement);
    resolved.shows_output = false;
    resolved.shares_endpoint = true;
    resolved.log = resolved.log->clone("");
    resolved.log->set_level(spdlog::level::off);
    Job& job = running_.emplace(
        context_, std::move(resolved),
        Job::Listener{.on_change = [] {}, .on_end = [this] { context_.loop.stop(); }});
    Timer poll(context_.loop, [&] {
      if (trial.observe(job.metrics_source()()) >= steps_ || !trial.script_hook.empty() ||
          trial.is_unattached)
        job.request_kill();
    });
    Timer progress(context_.loop, [&] {
      const std::string stall = job.verdicts().stall().text;
      spdlog::info("{}: {} of {} steps{}", title, trial.steps, steps_,
                   stall.empty() ? "" : "; " + stall);
    });
    spdlog::info("{}: starting", title);
    poll.every(std::chrono::milliseconds(100));
    progress.every(kProgressEvery);
    job.start({});
    context_.loop.run();

    trial.observe(job.metrics_source()());
    trial.failure = failure_of(job, trial);
    if (trial.failure.empty())
      spdlog::info("{}: {} a step", title, rounded_seconds(trial.median()));
    if (trial.failure.empty() && job.record().exit_code == 0 && trial.steps < steps_)
      spdlog::warn("{}: the script ran to its end, after {} timed steps", title, trial.steps);
    running_.reset();
  }

  static std::string failure_of(const Job& job, const Trial& trial) {
    const RunRecord run = job.record();
    if (run.root_cause) return describe(*run.root_cause);
    if (!run.error.empty()) return run.error;
    if (trial.steps >= kMinTimedSteps) return trial.has_called_hook ? "" : kDoesNotApply;
    return fmt::format(
        "the script has ended before {} steps, as it may if it resumes from an earlier "
        "trial's checkpoint; its logs are in {}",
        1 + Trial::kWarmUp + kMinTimedSteps, printable(job.folder().root().string()));
  }

  JobSpec job_;
  NodePlacement placement_;
  uint64_t steps_;
  DaemonContext context_;
  slurm::TaskAgents task_agents_;
  std::list<SignalHandler> handlers_;
  std::optional<Job> running_;
  int stop_signal_ = 0;
};

}  // namespace

int compare(const JobArguments& arguments, const std::optional<std::string>& hooks, int steps,
            bool as_json) {
  if (!arguments.hook.empty()) throw UsageError("compare takes --hooks, not --hook");
  std::vector<Trial> trials = trials_of(hooks.value_or(kDefaultComparedHooks));
  JobSpec job = arguments.job_in(arguments.document());
  const NodePlacement placement = preflight(job, current_environment());
  if (!placement.fatal_error.empty()) throw UsageError(placement.fatal_error);
  for (const Trial& trial : trials) {
    // noop only gives a lower bound, so the other hooks can be compared without it.
    if (trial.hook_spec.name != "noop") require_native_hooks(job, trial.hook_spec);
    require_enough_open_files(spec_for(job, trial.hook_spec), placement);
  }
  if (placement.task > 0) return slurm::run_task_agent(job, placement);
  const int exit_code = CompareCommand(job, placement, steps).run(trials, hooks.has_value());
  // Under srun all nodes share one console, so only node 0 prints.
  if (exit_code <= 1 && (placement.step.empty() || placement.node == 0))
    print(as_json ? json_comparison(trials) : text_comparison(trials));
  return exit_code;
}

}  // namespace ddpd::cli
