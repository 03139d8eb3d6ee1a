#pragma once

#include <functional>

#include "config/job_reader.hpp"
#include "config/torchrun.hpp"

namespace ddpd::commands {

/// What a command line says of a job: its file or its script, and what overrides their keys. Every
/// method throws UsageError.
struct JobArguments {
  std::filesystem::path file;       // or the script
  std::vector<std::string> script;  // with its arguments; empty for a job's file
  config::TorchrunArguments flags;
  std::string hook;
  std::vector<std::string> overrides;

  /// Whether an option of ddpd's own takes a value; none if there is no such option.
  using OwnOptions = std::function<std::optional<bool>(const std::string& name)>;

  /// Takes torchrun's flags and the script's arguments out of `words`, and returns the rest.
  std::vector<std::string> take_from(const std::vector<std::string>& words, const OwnOptions& own);

  /// A service's file is left as it is, but for `overrides`.
  config::NodePtr document(bool prints_warnings = true) const;

  config::JobDefaults defaults() const;
  JobSpec job(bool prints_warnings = true) const {
    return config::read_job(document(prints_warnings), defaults());
  }
};

}  // namespace ddpd::commands
