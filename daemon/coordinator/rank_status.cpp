#include "daemon/coordinator/rank_status.hpp"

namespace ddpd {
constexpr std::chrono::seconds kMaxSampleGap{1};
constexpr std::chrono::milliseconds kFrozenAfter{700};  // seven of the worker's heartbeats

void RankProgressTracker::update(const std::optional<ProgressSample>& sample,
                                 Duration since_last_sample) {
  const Duration passed = std::min<Duration>(since_last_sample, kMaxSampleGap);
  const auto count = [passed](Duration& so_far, bool goes_on) {
    so_far = goes_on ? so_far + passed : Duration();
  };
  count(status_.idle, !sample || sample->progress == last_.progress);
  if (!sample) {
    status_.state = RankStatus::State::kGone;
    return;
  }
  count(silent_, sample->beats != 0 && sample->beats == last_.beats);
  status_.script = sample->script;
  const bool is_initializing =
      status_.is_initializing() && sample->wait.source == region::Source::kNone;
  count(status_.waited, is_initializing ? last_.script.state == sample->script.state
                                        : sample->wait.source != region::Source::kNone &&
                                              sample->wait == last_.wait);
  count(status_.exiting, sample->script.state == region::ScriptState::kEnded);
  status_.state =
      silent_ >= kFrozenAfter ? RankStatus::State::kFrozen : RankStatus::State::kRunning;
  status_.waits_in = is_initializing ? region::Source::kScript : sample->wait.source;
  status_.is_presumed = sample->wait.is_presumed != 0;
  status_.model = sample->awaited_model;
  status_.positions = sample->positions;
  status_.collective = status_.is_presumed ? Awaited() : sample->collective;
  status_.groups = sample->groups;
  last_ = *sample;
}

}  // namespace ddpd
