#pragma once

#include <filesystem>

#include "daemon/report/run_record.hpp"

namespace ddpd {

/// The paths of one run's files.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path root) : root_(std::move(root)) {}

  /// Makes a new folder with the resolved job in it, and points `latest` at it. It blocks, and
  /// throws UsageError.
  static RunFolder create(const JobSpec& job);

  /// Makes the folder ready for more attempts, and returns what it says of the earlier ones. It
  /// blocks. A folder that a crash or somebody's hand has damaged gives an empty record.
  RunRecord reopen() const;

  /// Deletes the folder, if it still is a run's. It blocks, and throws std::system_error.
  void remove() const;

  const std::filesystem::path& root() const { return root_; }
  std::string id() const { return root_.filename(); }
  std::filesystem::path node() const { return root_ / "node-0"; }
  std::filesystem::path logs(int attempt) const {
    return root_ / "logs" / ("attempt-" + std::to_string(attempt));
  }

 private:
  std::filesystem::path root_;
};

}  // namespace ddpd
