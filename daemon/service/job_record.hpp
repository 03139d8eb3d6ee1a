#pragma once

#include <array>
#include <optional>

#include "daemon/json/json.hpp"
#include "daemon/runs/run_folder.hpp"
#include "daemon/service/slots.hpp"

namespace ddpd {

enum class JobState { kQueued, kRunning, kSucceeded, kFailed, kStopped, kInterrupted };
inline constexpr std::array<std::string_view, 6> kJobStates{"queued", "running", "succeeded",
                                                            "failed", "stopped", "interrupted"};

/// The file in the jobs folder that a job came from.
struct JobFile {
  /// The text for `hook`. It leaves out default values, so that options which a later release adds
  /// do not make it look like another hook.
  static std::string hook_of(HookSpec hook_spec);

  std::string name;            // empty for a job that was submitted
  std::string digest;          // of all keys but `hook`, when the job was accepted
  std::string hook;            // the last hook from the file that came into force
  std::string refused_digest;  // of an edit to a started job, which must not run it again
};

/// A service's record of a job that it has accepted. docs/service.md describes the stored
/// form.
struct JobRecord {
  static constexpr int kFormat = 1;
  /// `max_restarts` of an elastic job, where a node that comes back uses no restart.
  static constexpr int kUnlimitedRestarts = INT32_MAX;

  uint64_t id = 0;
  std::string name;
  JobFile file;
  ResourceRequest resources;
  std::string hook;
  int max_restarts = 0;

  // These are cleared when the job ends, since they may hold secrets.
  std::string yaml;
  std::optional<Environment> environment;  // of whoever submitted it

  JobState state = JobState::kQueued;
  bool is_being_accepted = false;  // not stored; it must not start until its first save succeeds
  bool is_stop_requested = false;
  int attempts = 0;
  std::string run;  // its folder, once it has one and until that is pruned
  int node = 0;     // this node's number in that folder
  std::optional<int> exit_code;
  std::string note;
  double seconds = 0;
  double accepted_at = 0;  // Unix time
  double ended_at = 0;

  /// Makes the record of a job that is not accepted yet. Throws UsageError.
  static JobRecord of(const JobSpec& job, std::optional<Environment> environment);

  /// Takes over an edited definition of the job. It must not have started.
  void update_from(const JobRecord& other);

  std::string state_name() const { return std::string(kJobStates[static_cast<size_t>(state)]); }
  bool has_ended() const { return state > JobState::kRunning; }
  bool has_restart_left() const { return attempts <= max_restarts; }
  void end(JobState how, std::string why = "");

  RunFolder folder() const { return RunFolder(run, node); }

  /// Parses `yaml`. It blocks, and throws UsageError if the job's program or working folder has
  /// gone.
  JobSpec read_spec() const;

  Json stored_form() const;
  static JobRecord from_stored(const Json& json);

  Json status() const;
};

}  // namespace ddpd
