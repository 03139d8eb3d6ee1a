#pragma once

#include <map>
#include <span>

#include "common/environment.hpp"
#include "config/document.hpp"

// torchrun's flags, as keys of a job. docs/torchrun.md has the table.
namespace ddpd::config {

struct TorchrunFlag {
  std::string_view name;  // as "nproc-per-node"
  std::string_view key;   // of a job, if the flag is no more than another name for it
  bool takes_value = true;
};

std::span<const TorchrunFlag> torchrun_flags();

/// The flag that `word` spells, with dashes or underscores, or shortens as argparse would allow.
/// Null if there is none. Throws UsageError if there are several.
const TorchrunFlag* find_torchrun_flag(std::string_view word);

/// What was typed, and the PET_ variables for the rest.
class TorchrunArguments {
 public:
  void set(const TorchrunFlag& flag, std::string value) { typed_[flag.name] = std::move(value); }
  bool empty() const { return typed_.empty(); }

  /// The job that runs `script`, which is followed by its arguments. Both throw UsageError, and add
  /// to `warnings` what torchrun too would pass over.
  NodePtr job_of(const std::vector<std::string>& script, const Environment& environment,
                 std::vector<std::string>& warnings) const;

  /// A job's file under the flags. A variable counts only for keys that the file leaves out.
  NodePtr applied_to(const NodePtr& document, const Environment& environment,
                     std::vector<std::string>& warnings) const;

 private:
  std::map<std::string_view, std::string> typed_;
};

}  // namespace ddpd::config
