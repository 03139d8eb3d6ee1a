#pragma once

#include <filesystem>

#include "config/job_spec.hpp"

namespace ddpd {

/// The paths of one run's files.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path root) : root_(std::move(root)) {}

  /// Makes a new folder with the resolved job in it, and points `latest` at it. It blocks, and
  /// throws UsageError.
  static RunFolder create(const JobSpec& job);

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
