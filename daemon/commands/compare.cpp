#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <list>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/hook_reader.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/job/job.hpp"
#include "daemon/report/comparison.hpp"
#include "daemon/report/report.hpp"
#include "daemon/tasks/crew.hpp"
#include "daemon/tasks/deputy.hpp"

namespace ddpd::commands {
namespace {

constexpr uint64_t kFewestTimedSteps = 4;
constexpr std::chrono::seconds kProgressEvery{5};

std::vector<Trial> trials_of(const std::string& hooks) {
  const config::NodePtr list = config::parse_document(
      "[" + hooks + "]", {"--hooks", std::filesystem::current_path(), false});
  std::vector<Trial> trials;
  for (const config::NodePtr& item : list->items) {
    Plan plan = config::read_hook(config::Field(item, "hook"));
    if (plan.hook != "noop") trials.emplace_back(std::move(plan));
  }
  if (trials.empty()) throw UsageError("--hooks needs a hook besides noop, such as allreduce,fp16");
  trials.emplace_back(Plan{"noop"});
  return trials;
}

// Nothing of it is seen from outside, but for its folder.
JobSpec spec_for(JobSpec job, const Plan& plan) {
  job.plan = {plan.hook, plan.options, job.plan.script_hook == "override" ? "override" : "keep"};
  if (plan.options.contains("start_step") && plan.integer("start_step") > 2)
    job.plan.options["start_step"] = "2";
  job.restart = {};
  job.metrics = {};
  job.runs_dir /= "compare";
  return job;
}

// A daemon that runs one job after another.
class Contest {
 public:
  Contest(const JobSpec& job, const Site& site, uint64_t steps)
      : job_(job), site_(site), steps_(steps), crew_(job, site) {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT})
      handlers_.emplace_back(services_.loop, signal, [this, signal] { interrupt(signal); });
    crew_.listen(
        services_.loop, [this](int signal) { interrupt(signal); },
        [this](int /*rank*/) { interrupt(SIGKILL); });
  }

  int run(std::vector<Trial>& trials) {
    spdlog::warn(
        "the script really runs, {} times, and is killed each time. It writes what it always does, "
        "and noop spoils its weights: if it saves or resumes from checkpoints, press Ctrl-C and "
        "point it away from those that you need",
        trials.size());
    for (size_t i = 0; i < trials.size() && stop_signal_ == 0; ++i) {
      run_trial(trials[i], i,
                fmt::format("{} ({} of {})", trials[i].plan.hook, i + 1, trials.size()));
      if (trials[i].is_unseen)
        throw UsageError("ddpd cannot attach to the model; `ddpd run` says why");
      if (trials[i].script_hook.empty()) continue;
      throw UsageError(fmt::format(
          "the script's own hook {} is in force, so there is nothing to compare. Remove it, or, "
          "unless DDP itself has registered it, add --set script_hook=override",
          in_quotes(trials[i].script_hook)));
    }
    const bool has_failed = std::any_of(trials.begin(), trials.end() - 1,
                                        [](const Trial& trial) { return !trial.failure.empty(); });
    const int exit_code = stop_signal_ != 0 ? 128 + stop_signal_ : static_cast<int>(has_failed);
    crew_.dismiss(exit_code);
    return exit_code;
  }

 private:
  void interrupt(int signal) {
    stop_signal_ = signal;
    if (running_) running_->request_kill();
  }

  void run_trial(Trial& trial, size_t number, const std::string& title) {
    Site site = site_;
    site.id += fmt::format(", trial {}", number);
    JobSetting setting =
        JobSetting::prepare(spec_for(job_, trial.plan), site, current_environment());
    crew_.assign_tasks(setting);
    setting.shows_output = false;
    setting.shares_endpoint = true;
    setting.log = setting.log->clone("");
    setting.log->set_level(spdlog::level::off);
    Job& job = running_.emplace(
        services_, std::move(setting),
        Job::Listener{.on_change = [] {}, .on_end = [this] { services_.loop.stop(); }});
    Timer look(services_.loop, [&] {
      if (trial.observe(job.metrics_source()()) >= steps_ || !trial.script_hook.empty() ||
          trial.is_unseen)
        job.request_kill();
    });
    Timer progress(services_.loop, [&] {
      const std::string stall = job.stall();
      spdlog::info("{}: {} of {} steps{}", title, trial.steps, steps_,
                   stall.empty() ? "" : "; " + stall);
    });
    spdlog::info("{}: starting", title);
    look.every(std::chrono::milliseconds(100));
    progress.every(kProgressEvery);
    job.start({});
    services_.loop.run();

    trial.observe(job.metrics_source()());
    trial.failure = failure_of(job, trial.steps);
    if (trial.failure.empty())
      spdlog::info("{}: {} a step", title, rounded_seconds(trial.median()));
    if (trial.failure.empty() && job.record().exit_code == 0 && trial.steps < steps_)
      spdlog::warn("{}: the script ran to its end, after {} timed steps", title, trial.steps);
    running_.reset();
  }

  static std::string failure_of(const Job& job, uint64_t steps) {
    const RunRecord& run = job.record();
    if (run.root_cause) return describe(*run.root_cause);
    if (!run.error.empty() || steps >= kFewestTimedSteps) return run.error;
    return fmt::format(
        "the script has ended before {} steps of DDP, as it may if it resumes from an earlier "
        "trial's checkpoint; its logs are in {}",
        1 + Trial::kWarmUp + kFewestTimedSteps, printable(job.folder().root().string()));
  }

  JobSpec job_;
  Site site_;
  uint64_t steps_;
  Services services_;
  tasks::Crew crew_;
  std::list<SignalHandler> handlers_;
  std::optional<Job> running_;
  int stop_signal_ = 0;
};

}  // namespace

int compare(const JobArguments& arguments, const std::string& hooks, int steps, bool as_json) {
  if (!arguments.hook.empty()) throw UsageError("compare takes --hooks, not --hook");
  std::vector<Trial> trials = trials_of(hooks);
  JobSpec job = arguments.job();
  const Site site = site_of(job, current_environment());
  if (site.task > 0) return tasks::serve_first_task(job, site);
  const int exit_code = Contest(job, site, steps).run(trials);
  // Under srun, all nodes have one console.
  if (exit_code <= 1 && (site.step.empty() || site.node == 0))
    print(as_json ? json_comparison(trials) : text_comparison(trials));
  return exit_code;
}

}  // namespace ddpd::commands
