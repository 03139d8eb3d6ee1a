#include "daemon/supervise/supervisor.hpp"

#include <gmock/gmock.h>

#include <csignal>
#include <map>
#include <set>

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Notice = Supervisor::Notice;

// One attempt, on a clock that the test advances, with processes that exit when the test says so.
class Processes : public Supervisor::Env, public Supervisor::Listener {
 public:
  explicit Processes(size_t workers, bool may_restart = false)
      : supervisor(workers, 30s, *this, *this) {
    supervisor.start(may_restart);
  }

  void advance(Duration duration) {
    const Time end = time_ + duration;
    while (alarm_ <= end) {
      time_ = std::exchange(alarm_, Time::max());
      supervisor.on_time();
    }
    time_ = end;
  }

  void exit(size_t process, Exit how, bool gone = true) {
    advance(1ms);
    how.at = time_;
    how.announced = announced_failure(process);
    supervisor.on_exit(process, how);
    if (gone) supervisor.on_gone(process);
  }

  void announce(size_t process) {
    advance(1ms);
    announced_[process] = time_;
  }

  /// What the supervisor has done since the last call.
  std::vector<std::string> take() { return std::exchange(actions_, {}); }
  Time now() override { return time_; }

  Supervisor supervisor;
  std::set<size_t> keeping_workers;
  bool is_over = false;
  std::vector<Failure> causes;  // at most one
  std::vector<size_t> succeeded;
  std::vector<Notice> notices;

 private:
  void wake_at(Time time) override { alarm_ = time; }
  bool ask_for_handover(size_t worker) override { return keeping_workers.contains(worker); }
  void stop(size_t process, int signal) override {
    actions_.push_back((signal == SIGINT ? "interrupt " : "stop ") + std::to_string(process));
  }
  void kill(size_t process) override { actions_.push_back("kill " + std::to_string(process)); }
  std::optional<Time> announced_failure(size_t process) override {
    return announced_.contains(process) ? std::optional(announced_[process]) : std::nullopt;
  }
  void notice(Notice notice, const std::vector<size_t>& /*processes*/) override {
    notices.push_back(notice);
  }
  void on_failure(const Failure& /*failure*/) override {}
  void on_attempt_over(const std::optional<Failure>& cause,
                       const std::vector<size_t>& workers) override {
    EXPECT_FALSE(is_over);
    is_over = true;
    if (cause) causes.push_back(*cause);
    succeeded = workers;
  }

  Time time_{1h};
  Time alarm_ = Time::max();
  std::map<size_t, Time> announced_;
  std::vector<std::string> actions_;
};

constexpr Exit kSuccess{};
constexpr Exit kTerminated{.signal = SIGTERM};
constexpr Exit kVictim{.code = 1, .lost_peer = true};

TEST(Supervisor, IsOverOnlyWhenEveryDescendantIsGone) {
  Processes job(2);
  job.exit(0, kSuccess);
  job.exit(1, kSuccess, /*gone=*/false);
  job.supervisor.request_stop(SIGTERM);
  EXPECT_FALSE(job.is_over);
  job.supervisor.on_gone(1);
  EXPECT_THAT(job.succeeded, ElementsAre(0, 1));
  EXPECT_THAT(job.take(), IsEmpty());
}

TEST(Supervisor, AFailureStopsTheRestAndGivesItsCode) {
  Processes job(3);
  job.exit(1, {.code = 7});
  EXPECT_THAT(job.take(), ElementsAre("stop 0", "stop 2"));
  job.exit(0, {.code = 9});
  job.advance(30s - 2ms);
  EXPECT_THAT(job.take(), IsEmpty());
  job.advance(1ms);
  EXPECT_THAT(job.take(), ElementsAre("kill 2"));
  job.exit(2, {.signal = SIGKILL});
  EXPECT_EQ(job.causes.at(0).exit.code, 7);
  EXPECT_EQ(job.causes.at(0).process, 1);
}

TEST(Supervisor, AVictimThatExitsFirstIsNotBlamed) {
  Processes job(3);
  job.exit(0, kVictim);
  job.advance(1s);
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(2, {.code = 5});
  EXPECT_THAT(job.take(), ElementsAre("stop 1"));
  job.exit(1, kTerminated);
  EXPECT_EQ(job.causes.at(0).exit.code, 5);
}

TEST(Supervisor, ARankThatFailedFirstIsBlamedEvenIfItNeverExits) {
  Processes job(2);
  job.announce(1);
  job.exit(0, {.code = 3});
  job.advance(Supervisor::kBlameWindow);
  EXPECT_THAT(job.take(), ElementsAre("stop 1"));
  job.exit(1, kTerminated);
  EXPECT_EQ(job.causes.at(0).process, 1);
  EXPECT_TRUE(job.causes.at(0).hung);
  EXPECT_EQ(job.causes.at(0).exit.status(), 1);
}

TEST(Supervisor, ReportsARankThatLeftEarly) {
  Processes job(2);
  job.exit(1, kSuccess);
  job.advance(1h);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kStillRunning));
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(0, kVictim);
  EXPECT_THAT(job.succeeded, ElementsAre(1));
}

TEST(Supervisor, AStopIsNoFailureAndNoSuccess) {
  Processes job(2);
  job.supervisor.request_stop(SIGINT);
  job.supervisor.request_stop(SIGTERM);
  EXPECT_THAT(job.take(), ElementsAre("interrupt 0", "interrupt 1"));
  job.exit(0, {.code = 1});
  job.exit(1, kSuccess);
  EXPECT_TRUE(job.is_over);
  EXPECT_THAT(job.causes, IsEmpty());
  EXPECT_THAT(job.succeeded, IsEmpty());
}

TEST(Supervisor, AnAbortWaitsOnlyForAWorkerThatFailedEarlier) {
  Processes job(2);
  job.announce(1);
  job.advance(1s);
  job.supervisor.abort(job.now());
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(1, {.code = 4});
  EXPECT_THAT(job.take(), ElementsAre("stop 0"));
  EXPECT_THAT(job.notices, ElementsAre(Notice::kFailed));
}

TEST(Supervisor, AServerFailsByExitingAtAllAndIsNeverStopped) {
  Processes job(1);
  job.exit(1, kSuccess);
  EXPECT_THAT(job.take(), ElementsAre("stop 0"));
  job.exit(0, kVictim);
  EXPECT_EQ(job.causes.at(0).process, 1);
  EXPECT_THAT(job.take(), IsEmpty());
}

TEST(Supervisor, GivesUpOnAProcessThatSurvivesSigkill) {
  Processes job(1);
  job.supervisor.request_stop(SIGTERM);
  job.advance(30s + Supervisor::kKillTimeout);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kIgnoredStop, Notice::kSurvivedKill));
  EXPECT_TRUE(job.is_over);
}

TEST(Supervisor, BeforeARestartItWaitsLongerForAProcessThatMayHoldAGpu) {
  for (const std::string_view then : {"it goes", "it stays", "a stop"}) {
    Processes job(1, /*may_restart=*/true);
    job.supervisor.fail_for_stall(0);
    job.advance(30s + Supervisor::kKillTimeout + 1min);
    EXPECT_THAT(job.notices, ElementsAre(Notice::kIgnoredStop, Notice::kSlowToDie));
    EXPECT_FALSE(job.is_over);
    if (then == "it goes") job.exit(0, {.signal = SIGKILL});
    if (then == "a stop") job.supervisor.request_stop(SIGTERM);
    job.advance(then == "it stays" ? Supervisor::kReleaseTimeout : 0s);
    EXPECT_TRUE(job.is_over) << then;
  }
}

TEST(Supervisor, NoWorkerIsSignalledUntilAllHaveHandedOverOrExited) {
  Processes job(4);
  job.keeping_workers = {1, 2};
  job.exit(0, {.code = 7});
  job.supervisor.on_handed_over(1);
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(2, {.code = 1});
  EXPECT_THAT(job.take(), ElementsAre("stop 1", "stop 3"));
}

TEST(Supervisor, AHandoverHasALimitAndYieldsToAStop) {
  for (const bool is_stopped : {false, true}) {
    Processes job(2);
    job.keeping_workers = {1};
    job.exit(0, {.code = 7});
    job.advance(59s);
    EXPECT_THAT(job.take(), IsEmpty());
    if (is_stopped) job.supervisor.request_stop(SIGTERM);
    if (!is_stopped) job.advance(1s);
    EXPECT_THAT(job.take(), ElementsAre("stop 1"));
  }
}

}  // namespace
}  // namespace ddpd
