#pragma once

#include "daemon/coordinator/node_table.hpp"

namespace ddpd {

/// The Coordinator's wait for nodes before one attempt.
///
/// A job starts as soon as it has all its nodes. An elastic one also starts with fewer: at once if
/// it has had enough since its last attempt, and otherwise when the last call is over.
class RendezvousRound {
 public:
  struct Outcome {
    enum class Kind { kWait, kStart, kGiveUp };
    Kind kind = Kind::kWait;
    Time until = Time::max();  // of the wait
    std::string text;          // for the log; or why it gives up
  };

  /// The attempt starts no sooner than `start_at`. `is_first` is for the Coordinator's first.
  RendezvousRound(const RendezvousSpec& rendezvous, Time start_at, bool is_first);

  /// `advice` is added to what it says of missing nodes.
  Outcome advance(const NodeTable& nodes, const std::string& advice, Time now);

  bool has_timed_out(Time now) const { return now >= give_up_at_; }
  void postpone_timeout(Duration by) { give_up_at_ += by; }

 private:
  Outcome wait_for_missing(const std::string& missing, Time now);

  const RendezvousSpec* rendezvous_;
  Time start_at_;
  Time remind_at_;
  Time give_up_at_;
  bool needs_last_call_;
  std::optional<Time> last_call_until_;
};

/// When a running elastic job should stop to take in its waiting nodes; Time::max() for never. It
/// trains on during the last call, so that nodes which come together cost one restart.
Time resize_due_at(const NodeTable& nodes, const RendezvousSpec& rendezvous);

}  // namespace ddpd
