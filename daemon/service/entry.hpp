#pragma once

#include <array>
#include <optional>

#include "daemon/json/json.hpp"
#include "daemon/service/slots.hpp"
#include "daemon/setting/run_folder.hpp"

namespace ddpd {

enum class JobState { kQueued, kRunning, kSucceeded, kFailed, kStopped, kInterrupted };
inline constexpr std::array<std::string_view, 6> kJobStates{"queued", "running", "succeeded",
                                                            "failed", "stopped", "interrupted"};

/// Which file of the jobs folder a job came from.
struct JobFile {
  /// Without defaults, so that a later release's new options do not make it another hook.
  static std::string hook_of(Plan plan);

  std::string name;            // empty for a job that was submitted
  std::string digest;          // of all but `hook`, as the job was taken from it
  std::string hook;            // the last of the file's that came into force
  std::string refused_digest;  // of a change that came too late; it must not make the job run again
};

/// All that a service keeps of a job that it has accepted. docs/service.md describes the stored
/// form.
struct Entry {
  static constexpr int kFormat = 1;

  uint64_t id = 0;
  std::string name;
  JobFile file;
  Need need;
  std::string hook;
  int max_restarts = 0;

  // Emptied when it ends, since they may hold secrets.
  std::string yaml;
  std::optional<Environment> environment;  // of whoever submitted it

  JobState state = JobState::kQueued;
  bool is_told_to_stop = false;
  int attempts = 0;
  std::string run;  // its folder, once it has one and until that is pruned
  int node = 0;     // its number in that folder
  std::optional<int> exit_code;
  std::string note;
  double seconds = 0;
  double accepted_at = 0;  // Unix time
  double ended_at = 0;

  /// Not yet accepted.
  static Entry of(const JobSpec& job, std::optional<Environment> environment);

  /// For one that is still queued.
  void take_job_of(const Entry& other);

  bool has_ended() const { return state > JobState::kRunning; }
  bool has_restart_left() const { return attempts <= max_restarts; }
  void end(JobState how, std::string why = "");

  RunFolder folder() const { return RunFolder(run, node); }

  /// Blocks, and throws UsageError if its program or working folder has gone.
  JobSpec read_spec() const;

  Json stored_form() const;
  static Entry from_stored(const Json& json);

  Json status() const;
};

}  // namespace ddpd
