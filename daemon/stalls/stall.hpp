#pragma once

#include <span>

#include "config/job_spec.hpp"
#include "daemon/stalls/standing.hpp"

// A stall is a long wait, never a long silence: with nobody waiting, an evaluation or a checkpoint
// may take as long as it likes. The same code judges one node, and on node 0 all of many.
namespace ddpd {

struct Stall {
  /// Those that are waited for. If there are none, the network or a server may be at fault.
  std::vector<Member> culprits;
  Member blamed;           // the first of them, or else the rank that has waited longest
  bool is_in_ddp = false;  // and not only in the script's own collectives
  bool counts = false;     // for the metrics and fail_after; otherwise it is only a long wait
  Duration waited{};
  std::string text;
};

/// `standings` need only have the processes that have made no step for half of `patience`.
std::optional<Stall> find_stall(std::span<const Standing> standings, Duration patience);

/// Turns look after look into the few things that are to be done.
class StallJudge {
 public:
  struct News {
    enum class Kind { kStalled, kOver, kFail };
    Kind kind;
    Stall stall;
  };

  explicit StallJudge(StallSpec spec) : spec_(spec) {}

  /// The shorter of the two limits; none if nothing is ever to be said.
  static std::optional<Duration> patience_of(const StallSpec& spec);

  /// kStalled comes again if the culprits change. kFail comes once, and after kStalled.
  std::optional<News> judge(std::span<const Standing> standings, Time now);

 private:
  StallSpec spec_;
  std::vector<std::string> announced_;  // what tells the last news from other news
  Time announced_at_;
  Time began_at_;
  bool has_failed_ = false;
};

Json as_json(const StallJudge::News& news);
/// Throws std::exception.
StallJudge::News stall_news_from(const Json& json);

}  // namespace ddpd
