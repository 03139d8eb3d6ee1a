#include "daemon/supervise/supervisor.hpp"

#include <gmock/gmock.h>

#include <csignal>
#include <map>

#include "tests/seeded.hpp"

namespace ddpd {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Notice = Supervisor::Notice;

// A clock that the test advances, and processes that exit when the test says so.
class Simulation : public Supervisor::World {
 public:
  explicit Simulation(Supervisor::Policy policy) : supervisor(policy, *this) {
    supervisor.start();
    take();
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

  int exit_code() const { return outcome ? outcome->exit_code : -1; }

  Supervisor supervisor;
  std::optional<Supervisor::Outcome> outcome;
  std::vector<Failure> failures;
  std::vector<Duration> backoffs;
  std::vector<Notice> notices;

 private:
  Time now() override { return time_; }
  void wake_at(Time time) override { alarm_ = time; }
  void launch(int attempt) override {
    announced_.clear();
    actions_.push_back("launch " + std::to_string(attempt));
  }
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
  void attempt_failed(const Failure& cause, std::optional<Duration> restart_in) override {
    failures.push_back(cause);
    if (restart_in) backoffs.push_back(*restart_in);
  }
  void finished(const Supervisor::Outcome& result) override {
    EXPECT_FALSE(outcome.has_value());
    outcome = result;
  }

  Time time_{1h};
  Time alarm_ = Time::max();
  std::map<size_t, Time> announced_;
  std::vector<std::string> actions_;
};

constexpr Exit kSuccess{};
constexpr Exit kTerminated{.signal = SIGTERM};
constexpr Exit kVictim{.code = 1, .lost_peer = true};

TEST(Supervisor, SucceedsOnlyWhenEveryDescendantIsGone) {
  Simulation job({.workers = 2, .stop_grace = 30s});
  job.exit(0, kSuccess);
  job.exit(1, kSuccess, /*gone=*/false);
  EXPECT_EQ(job.exit_code(), -1);
  job.supervisor.on_gone(1);
  EXPECT_EQ(job.exit_code(), 0);
  EXPECT_THAT(job.take(), IsEmpty());
}

TEST(Supervisor, AFailureStopsTheRestAndGivesItsCode) {
  Simulation job({.workers = 3, .stop_grace = 30s});
  job.exit(1, {.code = 7});
  EXPECT_THAT(job.take(), ElementsAre("stop 0", "stop 2"));
  job.exit(0, {.code = 9});
  job.advance(30s - 2ms);
  EXPECT_THAT(job.take(), IsEmpty());
  job.advance(1ms);
  EXPECT_THAT(job.take(), ElementsAre("kill 2"));
  job.exit(2, {.signal = SIGKILL});
  EXPECT_EQ(job.exit_code(), 7);
  EXPECT_EQ(job.failures.at(0).process, 1);
}

TEST(Supervisor, AVictimThatExitsFirstIsNotBlamed) {
  Simulation job({.workers = 3, .stop_grace = 30s});
  job.exit(0, kVictim);
  job.advance(1s);
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(2, {.code = 5});
  EXPECT_THAT(job.take(), ElementsAre("stop 1"));
  job.exit(1, kTerminated);
  EXPECT_EQ(job.exit_code(), 5);
}

TEST(Supervisor, ARankThatFailedFirstIsBlamedEvenIfItNeverExits) {
  Simulation job({.workers = 2, .stop_grace = 30s});
  job.announce(1);
  job.exit(0, {.code = 3});
  job.advance(Supervisor::kBlameWindow);
  EXPECT_THAT(job.take(), ElementsAre("stop 1"));
  job.exit(1, kTerminated);
  EXPECT_EQ(job.failures.at(0).process, 1);
  EXPECT_TRUE(job.failures.at(0).hung);
  EXPECT_EQ(job.exit_code(), 1);
}

TEST(Supervisor, ReportsARankThatLeftEarly) {
  Simulation job({.workers = 2, .stop_grace = 30s});
  job.exit(1, kSuccess);
  job.advance(1h);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kWaitedFor));
  EXPECT_THAT(job.take(), IsEmpty());
  job.exit(0, kVictim);
  EXPECT_THAT(job.failures.at(0).left_early, ElementsAre(1));
}

TEST(Supervisor, BackOffDoublesAndALongAttemptResetsIt) {
  Simulation job({.max_restarts = 5, .backoff = 20s, .stop_grace = 30s});
  for (const Duration lifetime : {1s, 1s, 1s, 1s, 3600s}) {
    job.advance(lifetime);
    job.exit(0, {.code = 1});
    job.advance(job.backoffs.back());
  }
  EXPECT_THAT(job.backoffs, ElementsAre(20s, 40s, 60s, 60s, 20s));
  EXPECT_EQ(job.take().back(), "launch 5");
  job.exit(0, {.code = 4});
  EXPECT_EQ(job.exit_code(), 4);
}

TEST(Supervisor, AStopIsNoFailureAndEndsTheRestarts) {
  Simulation job({.workers = 2, .max_restarts = 5, .stop_grace = 30s});
  job.supervisor.request_stop(SIGINT);
  job.supervisor.request_stop(SIGTERM);
  EXPECT_THAT(job.take(), ElementsAre("interrupt 0", "interrupt 1"));
  job.exit(0, {.code = 1});
  job.exit(1, kSuccess);
  EXPECT_EQ(job.exit_code(), 130);
  EXPECT_THAT(job.failures, IsEmpty());
}

TEST(Supervisor, AWorkerThatGotTheSameSignalSoonerIsNoFailure) {
  Simulation job({.workers = 2, .stop_grace = 30s});
  job.exit(0, kTerminated);
  job.supervisor.request_stop(SIGTERM);
  job.exit(1, kTerminated);
  EXPECT_EQ(job.exit_code(), 143);
  EXPECT_THAT(job.failures, IsEmpty());
}

TEST(Supervisor, ServersOutlastWorkersAndFailByExitingAtAll) {
  Simulation good({.workers = 1, .servers = 1, .stop_grace = 30s});
  good.supervisor.request_stop(SIGTERM);
  EXPECT_THAT(good.take(), ElementsAre("stop 0"));
  good.exit(0, kSuccess);
  EXPECT_THAT(good.take(), ElementsAre("kill 1"));

  Simulation bad({.workers = 1, .servers = 1, .stop_grace = 30s});
  bad.exit(1, kSuccess);
  bad.exit(0, kVictim);
  EXPECT_EQ(bad.failures.at(0).process, 1);
  EXPECT_EQ(bad.exit_code(), 1);
}

TEST(Supervisor, GivesUpOnAProcessThatSurvivesSigkill) {
  Simulation job({.stop_grace = 30s});
  job.supervisor.request_stop(SIGTERM);
  job.advance(30s + Supervisor::kKillPatience);
  EXPECT_THAT(job.notices, ElementsAre(Notice::kIgnoredStop, Notice::kSurvivedKill));
  EXPECT_EQ(job.exit_code(), 143);
}

TEST(Supervisor, AfterAnyHistoryAStopEndsTheJobWithinItsDeadlines) {
  auto random = seeded(4);
  for (int trial = 0; trial < 2000; ++trial) {
    Simulation job(
        {.workers = 3, .servers = 1, .max_restarts = 2, .backoff = 1s, .stop_grace = 5s});
    std::vector<bool> exited(4);
    for (int event = 0; event < 12 && !job.outcome; ++event) {
      job.advance(std::chrono::milliseconds(random() % 2000));
      if (std::ranges::any_of(job.take(),
                              [](const auto& action) { return action.starts_with("launch"); }))
        exited.assign(4, false);
      const size_t process = random() % 4;
      if (exited[process]) continue;
      exited[process] = true;
      job.exit(process, std::array{kSuccess, kTerminated, kVictim}[random() % 3],
               random() % 8 != 0);
    }
    job.supervisor.request_stop(SIGINT);
    job.advance(5s + Supervisor::kKillPatience);
    ASSERT_NE(job.exit_code(), -1) << trial;
    ASSERT_LE(job.backoffs.size(), 2);
  }
}

TEST(Supervisor, AResumedJobHasOnlyTheRestOfItsRestarts) {
  Simulation job({.max_restarts = 3, .first_attempt = 2});
  job.exit(0, {.code = 1});
  EXPECT_TRUE(job.supervisor.may_restart());
  job.advance(1ms);
  EXPECT_THAT(job.take(), testing::Contains("launch 3"));
  job.exit(0, {.code = 1});
  EXPECT_EQ(job.exit_code(), 1);
}

TEST(Supervisor, AServerThatIsAddedLaterCountsAsAnyOther) {
  Simulation job({.stop_grace = 1s});
  job.supervisor.add_server();
  job.exit(1, {.signal = SIGKILL});
  EXPECT_THAT(job.take(), ElementsAre("stop 0"));
  job.exit(0, {.signal = SIGTERM});
  EXPECT_EQ(job.exit_code(), 137);
}

TEST(Supervisor, ServersOutlastAWorkerWhoseWrapperHasDied) {
  Simulation job({.servers = 1, .stop_grace = 1s});
  job.supervisor.request_stop(SIGTERM);
  job.exit(0, {.signal = SIGTERM}, /*gone=*/false);
  EXPECT_THAT(job.take(), ElementsAre("stop 0"));
  job.supervisor.on_gone(0);
  EXPECT_THAT(job.take(), ElementsAre("kill 1"));
}

TEST(Supervisor, AStopThatComesAfterSuccessChangesNothing) {
  Simulation job({.stop_grace = 1s});
  job.exit(0, {}, /*gone=*/false);
  job.supervisor.request_stop(SIGTERM);
  job.supervisor.on_gone(0);
  EXPECT_EQ(job.exit_code(), 0);
}

}  // namespace
}  // namespace ddpd
