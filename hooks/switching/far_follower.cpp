#include "hooks/switching/far_follower.hpp"

#include <sstream>
#include <thread>

#include "common/digest.hpp"

namespace ddpd::switching {
namespace {

constexpr std::chrono::microseconds kRoundTrip{400};  // to the store, at most
constexpr size_t kMostKeptSwitches = 64;              // in a word, for a rank that is far behind

}  // namespace

FarFollower::Word FarFollower::Word::decode(const std::string& text) {
  std::istringstream numbers(text);
  numbers.imbue(std::locale::classic());
  Word word;
  numbers >> word.members >> word.decided;
  for (Switch next{}; numbers >> next.generation >> next.step;) word.switches.push_back(next);
  return word;
}

std::string FarFollower::Word::encode() const {
  std::string text = std::to_string(members) + " " + std::to_string(decided);
  for (size_t i = switches.size() - std::min(switches.size(), kMostKeptSwitches);
       i < switches.size(); ++i)
    text += " " + std::to_string(switches[i].generation) + " " + std::to_string(switches[i].step);
  return text;
}

void FarFollower::arm() { decide_up_to(steps_, 0); }

std::optional<Generation> FarFollower::begin_step(uint64_t step, Agenda agenda) {
  steps_ = step + 1;
  if (agenda.open == 0 && agenda.committed <= generation_) return std::nullopt;
  Generation in_force = generation_;
  for (const Switch& made : decide_up_to(steps_, agenda.committed).switches) {
    if (made.step <= step) in_force = made.generation;
  }
  if (in_force == generation_) return std::nullopt;
  return generation_ = in_force;
}

// What a word has decided never changes, so one that was seen earlier can answer too.
FarFollower::Word FarFollower::decide_up_to(uint64_t steps, Generation committed) {
  for (uint64_t tries = 0;; ++tries) {
    Word word = Word::decode(seen_);
    if (is_member_ && word.decided >= steps) return word;
    // All ranks join in one step, and only one wins each round. Without a pause, their tries would
    // grow with the square of their number.
    if (!is_member_ && tries > 1) {
      const uint64_t window =
          std::min<uint64_t>(uint64_t{1} << std::min<uint64_t>(tries, 20), ranks_);
      std::this_thread::sleep_for(kRoundTrip * (digest_of(seen_, rank_) % window));
      word = Word::decode(seen_ = store_(key_, seen_, seen_));
    }
    if (word.decided < steps && is_member_ && word.members == ranks_ &&
        committed > (word.switches.empty() ? 0 : word.switches.back().generation))
      word.switches.push_back({committed, steps - 1});
    word.decided = std::max(word.decided, steps);
    if (!is_member_) ++word.members;
    // Signed, or two ranks that join at once would both find their own word there.
    const std::string desired = word.encode() + " by " + std::to_string(rank_);
    seen_ = store_(key_, seen_, desired);
    is_member_ = is_member_ || seen_ == desired;
  }
}

}  // namespace ddpd::switching
