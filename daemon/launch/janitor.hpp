#pragma once

#include "daemon/launch/children.hpp"

namespace ddpd {

/// A keeper that removes files when the daemon ends, however it ends.
class Janitor {
 public:
  explicit Janitor(Children& children);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;

  /// Waits a moment for the files to be gone.
  ~Janitor();

  void add(const std::filesystem::path& file) { send('+', file); }
  void drop(const std::filesystem::path& file) { send('-', file); }

 private:
  void send(char action, const std::filesystem::path& file) const;

  Children::Keeper keeper_;
};

}  // namespace ddpd
