#pragma once

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace ddpd {

/// Writes to the worker's stderr, unless this process has said the same before. Thread-safe.
inline void warn_once(const std::string& text) {
  static std::mutex mutex;
  static auto& said = *new std::set<std::string>;  // a lane may outlive the statics
  const std::scoped_lock lock(mutex);
  if (said.insert(text).second) std::fprintf(stderr, "ddpd: warning: %s\n", text.c_str());
}

}  // namespace ddpd
