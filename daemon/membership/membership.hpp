#pragma once

#include <deque>

#include "daemon/cluster/network.hpp"
#include "daemon/loop/errands.hpp"
#include "daemon/membership/courier.hpp"
#include "daemon/membership/office.hpp"

namespace ddpd::cluster {

/// One node's link to its job's Leader: it finds the store, says hello, and watches the beats. On
/// node 0 it hosts the store and the Leader too.
class Membership {
 public:
  /// Called on the loop, and never from within a method of this. None may destroy it.
  struct Listener {
    /// What the job adds to a hello.
    std::function<Json()> progress;

    /// A message of the Leader. It throws std::exception if that is not understood.
    std::function<void(const Json&)> on_order;

    /// The link has broken. Call join() or leave().
    std::function<void(const std::string& why)> on_cut_off;

    /// join() has failed for good.
    std::function<void(const std::string& why, int exit_code)> on_failure;
  };

  Membership(Services& services, const JobSetting& setting, Listener listener);

  /// Tries until the rendezvous's timeout, which starts anew if an attempt has started meanwhile.
  void join();

  /// Whether tell() would reach the Leader.
  bool is_linked() const { return state_ == State::kWelcome; }
  void tell(Json message);

  /// Says goodbye, which on node 0 waits a moment for the others to hear of the job's end. `done`
  /// may destroy this.
  void leave(const std::string& why, bool has_ended, Callback done);

  /// This node's own address, by which it reaches `peer`.
  std::string own_address(const std::string& peer) const;

 private:
  enum class State { kIdle, kSeeking, kGreeting, kWelcome, kLeaving };

  void seek();
  void on_approach(const std::string& error, bool is_hopeless);
  void start_courier();
  void on_text(std::string_view text);
  void on_message(const Json& message);
  void on_courier_end(const std::string& why);
  void on_beat();
  void drop_link(const std::string& why);
  void fail(const std::string& why, int exit_code);
  void send(const std::string& inbox, const Json& message);
  void deliver_own_mail();
  Json hello() const;

  Services& services_;
  const JobSetting& setting_;
  Listener listener_;
  std::string daemon_;  // stays the same from one link to the next
  std::string inbox_;
  State state_ = State::kIdle;
  std::shared_ptr<Approach> approach_ = std::make_shared<Approach>();
  std::unique_ptr<Courier> courier_;
  std::unique_ptr<Office> office_;
  std::deque<std::pair<std::string, Json>> own_mail_;  // between node 0 and its Leader
  bool has_connected_ = false;
  bool has_warned_ = false;
  std::string problem_;
  std::optional<Time> joining_since_;
  Time connected_at_;
  Time heard_at_;
  Time beat_at_ = Clock::now();
  Callback on_left_;
  Errands errands_;
  Timer retry_;
  Timer beat_;
  Timer mail_;
  Timer departure_;
};

}  // namespace ddpd::cluster
