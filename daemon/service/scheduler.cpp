#include "daemon/service/scheduler.hpp"

#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "daemon/report/report.hpp"

namespace ddpd {
namespace {

constexpr const char* kWaitsForSlots = "waiting for slots";
constexpr const char* kNoRestartLeft = "the service ended while it ran, and it had no restart left";

// One line on why the run failed; empty if it succeeded with no findings.
std::string failure_of(const RunRecord& run) {
  if (run.exit_code == 0) return describe_findings(run.findings);
  if (!run.root_cause || !run.error.empty()) return run.error;
  RootCause cause = *run.root_cause;
  cause.last_lines.clear();
  return describe(cause);
}

JobState result_of(const RunRecord& run) {
  return run.exit_code == 0 ? JobState::kSucceeded : JobState::kFailed;
}

}  // namespace

Scheduler::Scheduler(Env env)
    : env_(std::move(env)),
      background_(env_.loop),
      retry_(env_.loop,
             [this] {
               postponed_.clear();
               schedule();
             }),
      shutdown_timeout_(env_.loop, env_.on_change) {
  for (auto& [id, record] : env_.store.records()) {
    if (record.state == JobState::kRunning) recover(record);
  }
}

// The run's folder may be more up to date than the record, which is saved a moment later.
void Scheduler::recover(JobRecord& record) {
  const RunRecord run = record.folder() ? record.folder().reopen() : RunRecord();
  const bool has_result = run.exit_code && run.stop_signal == 0 && run.attempts >= record.attempts;
  record.attempts = std::max(record.attempts, run.attempts);
  record.seconds = run.seconds;
  record.note.clear();
  if (has_result && (run.exit_code == 0 || !record.has_restart_left())) {
    record.exit_code = run.exit_code;
    record.end(result_of(run), failure_of(run));
  } else if (record.is_stop_requested) {
    record.end(JobState::kStopped);
  } else if (record.max_restarts == JobRecord::kUnlimitedRestarts) {
    record.state = JobState::kQueued;
    spdlog::info("elastic job {} was interrupted, and joins again", in_quotes(record.name));
  } else if (record.has_restart_left()) {
    record.state = JobState::kQueued;
    spdlog::info("job {} was interrupted, and resumes with restart {} of {}",
                 in_quotes(record.name), record.attempts, record.max_restarts);
  } else {
    record.end(JobState::kInterrupted, kNoRestartLeft);
    spdlog::warn("job {} is not resumed: {}", in_quotes(record.name), kNoRestartLeft);
  }
  env_.store.save(record);
}

// No job overtakes one that waits for slots, so a large job cannot starve.
void Scheduler::schedule() {
  bool is_blocked = is_shutting_down_;
  for (auto& [id, record] : env_.store.records()) {
    if (!is_waiting(record) || record.is_being_accepted || postponed_.contains(id)) continue;
    if (std::string why = env_.slots.unschedulable_reason(record.resources); !why.empty()) {
      record.note = std::move(why);  // a reload has taken slots away
    } else if (!is_blocked && background_.refusal().empty() &&
               env_.slots.take(id, record.resources)) {
      if (record.note == kWaitsForSlots) record.note.clear();
      prepare(record);
    } else {
      is_blocked = true;
      record.note = kWaitsForSlots;
    }
  }
  env_.on_change();
}

void Scheduler::prepare(JobRecord& record) {
  starting_.insert(record.id);
  const auto resolved = std::make_shared<ResolvedJob>();
  const auto work = [resolved, record, devices = env_.slots.devices_of(record.id),
                     resolve = env_.prepare] { *resolved = resolve(record, devices); };
  background_.run(work, [this, resolved, id = record.id,
                         had_folder = !record.run.empty()](const std::string& error) {
    if (!starting_.contains(id)) {  // it was cancelled, or the service is shutting down
      if (!had_folder) remove_unused_folder(resolved->folder);
    } else if (error.empty()) {
      on_prepared(env_.store.records().at(id), *resolved);
    } else {
      postpone(env_.store.records().at(id), error);
    }
    schedule();  // another job may be waiting for a thread
  });
}

void Scheduler::on_prepared(JobRecord& record, const ResolvedJob& resolved) {
  record.state = JobState::kRunning;
  record.run = resolved.folder.root();
  record.note = "waiting for the service's state to be saved";
  ++record.attempts;
  env_.store.save(record, [this, &record, resolved] {
    if (starting_.erase(record.id) > 0) start(record, resolved);
  });
}

void Scheduler::start(JobRecord& record, const ResolvedJob& resolved) {
  record.note.clear();
  try {
    env_.start(record, resolved);
    env_.pruner.job_started(record.name);
  } catch (const std::exception& error) {
    requeue(record);
    env_.store.save(record);
    postpone(record, error.what());
  }
  env_.on_change();
}

// Undoes on_prepared(), for a job that has not started after all. The caller saves the record.
void Scheduler::requeue(JobRecord& record) {
  record.state = JobState::kQueued;
  if (--record.attempts == 0) {
    remove_unused_folder(record.folder());
    record.run.clear();
  }
}

// The job was valid when it was accepted, so the cause may pass: a full disk, or a late mount.
void Scheduler::postpone(JobRecord& record, const std::string& why) {
  const std::string note = "cannot start yet: " + why;
  if (record.note != note) spdlog::error("job {} {}", in_quotes(record.name), note);
  record.note = note;
  postponed_.insert(record.id);
  if (!retry_.is_set()) retry_.once(env_.retry_after);
  release(record.id);
}

// The folder of a job that never started is in no record, so the Pruner would never remove it.
void Scheduler::remove_unused_folder(const RunFolder& folder) {
  if (!folder) return;
  background_.run([folder] { folder.remove(); },
                  [this](const std::string& error) {
                    if (!error.empty())
                      spdlog::warn("cannot remove an unused run folder: {}", printable(error));
                    schedule();
                  });
}

void Scheduler::on_job_end(JobRecord& record, const RunRecord& run) {
  const bool is_interrupted = is_shutting_down_ && !record.is_stop_requested && run.exit_code != 0;
  if (is_interrupted && record.has_restart_left()) {
    release(record.id);  // its record stays `running`, and the next service resumes it
    return;
  }
  record.exit_code = run.exit_code;
  record.seconds = run.seconds;
  if (run.stop_signal == 0) {
    end_job(record, result_of(run), failure_of(run));
  } else if (is_interrupted) {
    end_job(record, JobState::kInterrupted, kNoRestartLeft);
  } else {
    end_job(record, JobState::kStopped);
  }
}

void Scheduler::cancel(JobRecord& record) {
  if (record.state == JobState::kRunning) requeue(record);
  end_job(record, JobState::kStopped, "it was stopped in the queue");
}

void Scheduler::end_job(JobRecord& record, JobState how, const std::string& why) {
  record.end(how, why);
  env_.store.save(record);
  env_.pruner.job_ended(record.name);
  release(record.id);
}

void Scheduler::release(uint64_t id) {
  starting_.erase(id);
  env_.slots.release(id);
  schedule();
}

void Scheduler::shut_down() {
  is_shutting_down_ = true;
  shutdown_timeout_.once(env_.shutdown_timeout);
  for (const uint64_t id : std::exchange(starting_, {})) {
    JobRecord& record = env_.store.records().at(id);
    if (record.state == JobState::kRunning) requeue(record);
    env_.store.save(record);
  }
  env_.on_change();
}

}  // namespace ddpd
