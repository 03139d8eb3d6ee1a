#pragma once

#include <array>
#include <optional>
#include <vector>

#include "daemon/json/json.hpp"
#include "protocol/hook_spec.hpp"

namespace ddpd {

/// The times of one step of a whole job, or their medians over several steps. All are seconds.
struct StepTimes {
  double step = 0;
  double exposed = 0;  // the shortest wait for gradients of any rank
  double busy = 0;     // of the least busy rank, so that a straggler does not change it
  double latency = 0;  // the hook's, for a bucket, on the rank where it is lowest

  bool operator==(const StepTimes&) const = default;
};

/// What `hook: auto` has measured under one hook.
struct HookTrial {
  std::string hook;  // as one would write it after `hook:`
  uint64_t steps = 0;
  StepTimes times;
  std::optional<double> error;  // the largest compression error, if the hook is lossy

  bool operator==(const HookTrial&) const = default;
};

/// How far `hook: auto` has come. It is all that another Coordinator needs to continue, and what
/// the events, `status` and the report show.
struct TuningState {
  enum Phase : uint8_t { kMeasuring, kTrying, kSettled, kBlocked, kOff };
  static constexpr std::array kPhaseNames{"measuring", "trying", "settled", "blocked", "off"};

  HookSpec requested;  // `auto` and its options
  HookSpec choice;     // with which an attempt starts; during a trial another hook is in force
  Phase phase = kMeasuring;
  std::string detail;             // the phase's reason or result, in words
  std::vector<HookTrial> trials;  // those that led to the choice
  std::vector<std::string> banned;

  /// The state before anything is measured.
  static TuningState initial(const HookSpec& requested);

  bool is_comparing() const { return phase == kMeasuring || phase == kTrying; }
  /// ". Banned: int8, powersgd", to end a sentence with; empty if no hook is banned.
  std::string describe_bans() const;

  bool operator==(const TuningState&) const = default;
};

Json as_json(const TuningState& state);

/// Throws std::exception, but no UsageError, for malformed input.
TuningState tuning_state_from(const Json& json);

}  // namespace ddpd
