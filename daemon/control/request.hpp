#pragma once

#include <string>
#include <string_view>

#include "common/duration.hpp"
#include "common/environment.hpp"

namespace ddpd::control {

/// In a daemon's status, so that a later client can tell what an older daemon understands.
inline constexpr int kProtocol = 1;
inline constexpr size_t kMostRequestBytes = 4 << 20;

/// What a client asks for. Each command uses some of the fields.
struct Request {
  std::string command;
  std::string job;
  bool with_ranks = false;  // status
  bool kills = false;       // stop
  std::string hook;         // switch-hook
  Duration timeout{};
  std::string yaml;  // submit
  Environment environment;

  /// Throws Json::exception. It skips keys that it does not know.
  static Request parse(std::string_view line);
};

}  // namespace ddpd::control
