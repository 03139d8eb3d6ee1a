#include "daemon/stalls/standing.hpp"

#include <nlohmann/json.hpp>

namespace ddpd {
namespace {

constexpr std::chrono::seconds kLongestBlink{1};
constexpr std::chrono::milliseconds kFrozenAfter{700};  // seven beats

}  // namespace

Json as_json(const Standing& standing) {
  Json positions = Json::array();
  for (const auto& [model, at] : standing.positions)
    positions.push_back({model, uint64_t{at.step}, uint64_t{at.buckets}});
  return {standing.member.is_server,
          standing.member.index,
          standing.state,
          standing.waits_in,
          standing.model,
          in_seconds(standing.waited),
          positions};
}

Standing standing_from(const Json& json) {
  Standing standing{.member = {json.at(0), json.at(1)},
                    .state = std::clamp(json.at(2).get<Standing::State>(),
                                        Standing::State::kRunning, Standing::State::kGone),
                    .waits_in = std::min(json.at(3).get<region::Source>(), region::Source::kScript),
                    .model = json.at(4),
                    .waited = duration_in(json.at(5))};
  for (const Json& at : json.at(6))
    standing.positions[at.at(0)] = {at.at(1).get<uint64_t>(), at.at(2).get<uint64_t>()};
  return standing;
}

void Vigil::look(const std::optional<Stance>& stance, Duration since_last_look) {
  const Duration passed = std::min<Duration>(since_last_look, kLongestBlink);
  const auto count = [passed](Duration& so_far, bool goes_on) {
    so_far = goes_on ? so_far + passed : Duration();
  };
  count(idle_, !stance || stance->progress == last_.progress);
  if (!stance) {
    standing_.state = Standing::State::kGone;
    return;
  }
  count(silent_, stance->beats != 0 && stance->beats == last_.beats);
  count(standing_.waited,
        stance->wait.source != region::Source::kNone && stance->wait == last_.wait);
  standing_.state = silent_ >= kFrozenAfter ? Standing::State::kFrozen : Standing::State::kRunning;
  standing_.waits_in = stance->wait.source;
  standing_.model = stance->awaited_model;
  standing_.positions = stance->positions;
  last_ = *stance;
}

}  // namespace ddpd
