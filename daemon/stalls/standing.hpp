#pragma once

#include "common/duration.hpp"
#include "daemon/json/json.hpp"
#include "daemon/launch/member.hpp"
#include "metrics/export/region_reader.hpp"

namespace ddpd {

/// Where a process is and since when, in terms that mean the same on every node.
struct Standing {
  enum class State { kRunning, kFrozen, kGone };

  Member member;
  std::string host;
  State state = State::kRunning;
  region::Source waits_in = region::Source::kNone;
  uint64_t model = 0;  // that it waits for
  Duration waited{};
  std::map<uint64_t, region::Position> positions;  // by model
};

Json as_json(const Standing& standing);
/// Throws std::exception.
Standing standing_from(const Json& json);

/// Looks at one process again and again. It counts only time that it has seen pass, so a job that
/// was suspended as a whole has not waited.
class Vigil {
 public:
  Vigil(const Member& member, const std::string& host) : standing_{member, host} {}

  /// `stance` is none once the process has ended.
  void look(const std::optional<Stance>& stance, Duration since_last_look);

  const Standing& standing() const { return standing_; }
  /// Since its last step.
  Duration idle() const { return idle_; }

 private:
  Standing standing_;
  Stance last_;
  Duration idle_{};
  Duration silent_{};
};

}  // namespace ddpd
