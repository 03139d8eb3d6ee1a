#pragma once

#include <set>

#include "config/daemon_spec.hpp"
#include "daemon/service/entry.hpp"

namespace ddpd {

/// A service's jobs folder, as it was when it was read.
struct JobsFolder {
  struct File {
    Entry entry;  // not yet accepted
    Plan plan;
    std::filesystem::file_time_type modified;
  };

  std::vector<File> valid;  // by file name
  std::vector<std::string> problems;

  /// Of the invalid files too. Unset if the folder could not be listed.
  std::optional<std::set<std::string>> names;

  /// It blocks, and does not throw.
  static JobsFolder read(const DaemonSpec& daemon);
};

}  // namespace ddpd
