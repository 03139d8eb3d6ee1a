#pragma once

#include "daemon/json/json.hpp"

namespace ddpd::control {

/// A running daemon, and what it said of itself and its jobs.
struct Daemon {
  std::filesystem::path socket;
  Json status;

  /// Blocks. A refusal is thrown, as UsageError if it is one.
  Json ask(const Json& request, Duration patience) const;

  /// The present status of a job that was in an earlier one; null once it has been pruned.
  Json status_of(const Json& job) const;

  bool is_service() const { return status.at("daemon").at("kind") == "serve"; }
};

/// One job of a Daemon's status.
struct FoundJob {
  Daemon daemon;
  Json status;
};

bool has_ended(const Json& job_status);

/// The daemon at `socket`, or with none all that this user has, asked for the status of job `name`
/// or of all. Throws if there is no daemon, or if it `needs_all` and one does not answer.
std::vector<Daemon> find_daemons(const std::string& socket, const std::string& name = "",
                                 bool with_ranks = false, bool needs_all = false);

/// The live job of that name, or else the last that had it. With no name, the only live job. Throws
/// UsageError unless there is exactly one.
FoundJob find_job(const std::string& socket, const std::string& name);

}  // namespace ddpd::control
