#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace ddpd {

using Duration = std::chrono::nanoseconds;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

inline double unix_seconds() {
  return in_seconds(std::chrono::system_clock::now().time_since_epoch());
}

/// Three significant digits in a fitting unit: "1.25 ms".
std::string rounded(Duration duration);

inline std::string rounded_seconds(double seconds) {
  return rounded(from_seconds(seconds < 9e9 ? seconds : 9e9));
}

/// As a job file would have it: "30s", "0.25s".
std::string exact(Duration duration);

inline std::string exact_or_never(std::optional<Duration> duration) {
  return duration ? exact(*duration) : "never";
}

}  // namespace ddpd
