#pragma once

#include "daemon/cluster/ballot.hpp"
#include "daemon/stalls/stall.hpp"
#include "daemon/supervise/backoff.hpp"

namespace ddpd::cluster {

/// Decides for all of a job's nodes when an attempt starts, why it has failed, and whether another
/// follows. Like the Supervisor of each node, it does no I/O and reads no clock of its own.
class Leader {
 public:
  /// No method may call back into the Leader.
  class World {
   public:
    virtual ~World() = default;
    virtual Time now() = 0;
    virtual void send(const std::string& inbox, const Json& message) = 0;
    virtual void warn(const std::string& text) = 0;

    /// Where this attempt and the next will meet, for nodes with these addresses.
    virtual Json meetings(int attempt, const std::vector<std::string>& addresses) = 0;
  };

  /// `hello` is node 0's, and `run` names the run's folder unless a node has one already.
  Leader(const JobSpec& job, const Site& site, const Json& hello, std::string run, World& world);

  /// Throws std::exception if it is not understood.
  void on_message(const Json& message);

  /// Gives up all nodes but node 0.
  void on_store_lost();

  /// Call it after either of those, and again at the time that it returns.
  Time advance();

  /// Whether the job has ended, and all other nodes have heard.
  bool is_finished() const {
    return phase_ == Phase::kEnded && roster_.nodes.size() <= 1 && refused_.empty();
  }

 private:
  enum class Phase { kGathering, kRunning, kEnded };

  struct Suspect {
    RootCause cause;
    bool lost_peer;
    Time failed_at;
    bool blames_hook = false;
  };

  void on_hello(const Json& hello);
  void on_news(Roster::Node& node, const std::string& kind, const Json& message);
  void on_failed(const Json& message);
  void on_done(Roster::Node& node, const Json& message);
  void on_stop(const Json& message);
  void on_standings(Roster::Node& node, const Json& message);
  void lose(const std::string& inbox, const std::string& why);
  Time gather(Time now);
  Time watch(Time now);
  Time look_for_stall(Time now);
  void blame_idle_node(const Stall& stall);
  void start();
  void abandon();
  void judge();
  void end(Json verdict);
  void broadcast(const Json& message);

  RestartSpec restart_;
  RendezvousSpec rendezvous_;
  StallSpec stall_;
  bool can_rejoin_;
  Json own_hello_;
  std::string run_;
  World& world_;
  Roster roster_;
  Ballot ballot_;
  Backoff backoff_;

  Phase phase_ = Phase::kGathering;
  bool has_started_ = false;
  int attempt_ = -1;
  int stop_signal_ = 0;
  bool is_last_attempt_ = false;
  std::string refused_;  // the inbox of a node whose hello has ended the job
  Time not_before_;      // of gathering
  Time give_up_at_;
  Time sweep_at_;

  // Of the attempt.
  struct Course {
    Time started_at;
    std::string first_hook;
    size_t working = 0;
    std::vector<Suspect> suspects;
    std::vector<int> left_early;
    Time failed_at = Time::max();
    Time abandon_at = Time::max();
    Time warn_at = Time::max();
    bool is_stopping = false;
    StallJudge stall_judge{StallSpec()};
    Time look_at = Time::max();
  } course_;
};

}  // namespace ddpd::cluster
