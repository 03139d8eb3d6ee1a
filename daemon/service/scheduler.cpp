#include "daemon/service/scheduler.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "config/job_writer.hpp"
#include "daemon/report/report.hpp"

namespace ddpd {
namespace {

constexpr std::chrono::seconds kRetryEvery{3};
constexpr const char* kWaitsForSlots = "waiting for slots";
constexpr const char* kNoRestartLeft = "the service ended while it ran, and it had no restart left";

std::string first_line_of_cause(const RunRecord& record) {
  if (!record.root_cause || !record.error.empty()) return record.error;
  RootCause cause = *record.root_cause;
  cause.last_lines.clear();
  return describe(cause);
}

}  // namespace

Scheduler::Scheduler(World world)
    : world_(std::move(world)),
      errands_(world_.services.loop),
      retry_(world_.services.loop, [this] {
        postponed_.clear();
        schedule();
      }) {
  reconfigure();
  for (auto& [id, entry] : world_.ledger.entries()) {
    if (entry.state == JobState::kRunning) recover(entry);
  }
}

// The run's folder may know more than the ledger, which is written a moment later.
void Scheduler::recover(Entry& entry) {
  const RunRecord record = entry.folder() ? entry.folder().reopen() : RunRecord();
  const bool has_result =
      record.exit_code && record.stop_signal == 0 && record.attempts >= entry.attempts;
  entry.attempts = std::max(entry.attempts, record.attempts);
  entry.seconds = record.seconds;
  entry.note.clear();
  if (has_result && (record.exit_code == 0 || !entry.has_restart_left())) {
    entry.exit_code = record.exit_code;
    record.exit_code == 0 ? entry.end(JobState::kSucceeded)
                          : entry.end(JobState::kFailed, first_line_of_cause(record));
  } else if (entry.is_told_to_stop) {
    entry.end(JobState::kStopped);
  } else if (entry.has_restart_left()) {
    entry.state = JobState::kQueued;
    spdlog::info("job {} was interrupted, and resumes with restart {} of {}", in_quotes(entry.name),
                 entry.attempts, entry.max_restarts);
  } else {
    entry.end(JobState::kInterrupted, kNoRestartLeft);
    spdlog::warn("job {} is not resumed: {}", in_quotes(entry.name), kNoRestartLeft);
  }
  world_.ledger.save(entry);
}

// No job overtakes one that is waiting, so a large one cannot starve.
void Scheduler::schedule() {
  bool is_blocked = is_shutting_down_;
  for (auto& [id, entry] : world_.ledger.entries()) {
    if (!is_waiting(entry) || held_.contains(id) || postponed_.contains(id)) continue;
    if (std::string never = why_never(entry.need); !never.empty()) {
      entry.note = std::move(never);  // a reload has taken slots away
    } else if (!is_blocked && slots_.take(id, entry.need)) {
      if (entry.note == kWaitsForSlots) entry.note.clear();
      prepare(entry);
    } else {
      is_blocked = true;
      entry.note = kWaitsForSlots;
    }
  }
  world_.on_change();
}

void Scheduler::hold(uint64_t id, bool held) {
  if (held) {
    held_.insert(id);
  } else {
    held_.erase(id);
  }
}

Job* Scheduler::job_of(uint64_t id) const {
  return started_.contains(id) ? started_.at(id).get() : nullptr;
}

void Scheduler::for_each_job(const std::function<void(Job&)>& use) const {
  for (const auto& [id, job] : started_) {
    if (job) use(*job);
  }
}

void Scheduler::prepare(Entry& entry) {
  const uint64_t id = entry.id;
  started_[id] = nullptr;
  const auto prepared = std::make_shared<std::unique_ptr<JobSetting>>();
  const auto open_folder = [prepared, entry, devices = slots_.devices_of(id)] {
    JobSpec spec = entry.read_spec();
    Site site = site_of(spec, {});  // the submitter's SLURM job is not this one's
    if (entry.folder()) site.node = entry.node;
    Environment inherited = entry.environment.value_or(current_environment());
    if (devices) inherited["CUDA_VISIBLE_DEVICES"] = *devices;
    *prepared =
        std::make_unique<JobSetting>(JobSetting::prepare(spec, site, inherited, entry.folder()));
    if (entry.attempts > 0 && entry.folder()) (*prepared)->earlier = entry.folder().reopen();
    (*prepared)->earlier.attempts = entry.attempts;
  };
  errands_.run(open_folder, [this, id, prepared](const std::string& error) {
    if (!started_.contains(id)) return;
    Entry& current = world_.ledger.entries().at(id);
    if (!error.empty()) {
      postpone(current, error);
      return;
    }
    current.state = JobState::kRunning;
    current.run = (*prepared)->folder.root();
    current.note = "waiting for the service's state to be saved";
    ++current.attempts;
    world_.ledger.save(current, [this, id, prepared] {
      if (started_.contains(id)) launch(world_.ledger.entries().at(id), std::move(**prepared));
    });
  });
}

// The ledger says that it runs, but it has not started after all.
void Scheduler::take_back(Entry& entry) {
  entry.state = JobState::kQueued;
  --entry.attempts;
  world_.ledger.save(entry);
}

// It was valid when it was accepted, so the cause may pass: a full disk, or a mount that is late.
void Scheduler::postpone(Entry& entry, const std::string& why) {
  const std::string note = "cannot start yet: " + why;
  if (std::exchange(entry.note, note) != note)
    spdlog::error("job {} {}", in_quotes(entry.name), note);
  postponed_.insert(entry.id);
  if (!retry_.is_set()) retry_.once(kRetryEvery);
  release(entry.id);
}

void Scheduler::launch(Entry& entry, JobSetting setting) {
  entry.note.clear();
  setting.log = spdlog::default_logger()->clone(printable(entry.name));
  setting.shows_output = false;
  setting.shares_endpoint = true;
  setting.rotation = world_.spec.logs;
  try {
    started_[entry.id] =
        std::make_unique<Job>(world_.services, std::move(setting),
                              Job::Listener{[this, &entry] { on_job_change(entry); },
                                            [this, &entry] { on_job_end(entry); }});
  } catch (const std::system_error& error) {
    take_back(entry);
    postpone(entry, error.what());
    return;
  }
  Job& job = *started_[entry.id];
  spdlog::info("starting {}{}", job.describe(),
               entry.run.empty() ? "" : ", in " + printable(entry.run));
  world_.pruner.job_started(entry.name);
  world_.metrics.put(entry.name, job.scrape_source());
  job.start(world_.metrics_address);
  world_.on_change();
}

void Scheduler::on_job_change(Entry& entry) {
  const Job& job = *started_.at(entry.id);
  std::string yaml = config::to_yaml(job.spec());
  const int attempts = std::max(entry.attempts, job.record().attempts);
  if (entry.attempts == attempts && entry.yaml == yaml && entry.run == job.folder().root()) return;
  entry.attempts = attempts;
  entry.run = job.folder().root();
  entry.node = job.folder().node_number();
  entry.hook = job.spec().plan.hook;
  entry.yaml = std::move(yaml);
  world_.ledger.save(entry);
}

void Scheduler::on_job_end(Entry& entry) {
  const RunRecord record = started_.at(entry.id)->record();
  const bool is_cut_short = is_shutting_down_ && !entry.is_told_to_stop && record.exit_code != 0;
  if (is_cut_short && entry.has_restart_left()) {
    release(entry.id);  // it stays `running` for the next service
    return;
  }
  entry.exit_code = record.exit_code;
  entry.seconds = record.seconds;
  if (record.stop_signal != 0) {
    is_cut_short ? settle(entry, JobState::kInterrupted, kNoRestartLeft)
                 : settle(entry, JobState::kStopped, "");
  } else {
    record.exit_code == 0 ? settle(entry, JobState::kSucceeded, "")
                          : settle(entry, JobState::kFailed, first_line_of_cause(record));
  }
}

void Scheduler::cancel(Entry& entry) {
  settle(entry, JobState::kStopped, "it was stopped in the queue");
}

void Scheduler::settle(Entry& entry, JobState how, const std::string& why) {
  entry.end(how, why);
  world_.ledger.save(entry);
  world_.pruner.job_ended(entry.name);
  release(entry.id);
}

void Scheduler::release(uint64_t id) {
  started_.erase(id);
  slots_.release(id);
  schedule();
}

void Scheduler::shut_down(int signal) {
  is_shutting_down_ = true;
  std::erase_if(started_, [this](const auto& started) {
    Entry& entry = world_.ledger.entries().at(started.first);
    if (!started.second && entry.state == JobState::kRunning) take_back(entry);
    return !started.second;
  });
  for_each_job([signal](Job& job) { job.step_out(signal); });
  world_.on_change();
}

}  // namespace ddpd
