#pragma once

#include <filesystem>

#include "common/unique_fd.hpp"

namespace ddpd {

/// In the state folder, for the Ledger.
inline constexpr const char* kEntriesFolder = "accepted";

/// The claim of one service to a state folder. Making it blocks, and throws UsageError.
struct StateLock {
  explicit StateLock(const std::filesystem::path& state_dir);

  UniqueFd daemon;

  /// For the keepers. It is had only once an earlier service's workers are gone, which must not
  /// write checkpoints beside their successors.
  UniqueFd processes;
};

}  // namespace ddpd
