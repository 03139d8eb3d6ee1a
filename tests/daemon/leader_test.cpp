#include "daemon/cluster/leader.hpp"

#include <gmock/gmock.h>

#include <csignal>

namespace ddpd::cluster {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Nodes that say what the test says, and otherwise only beat, on a clock that the test advances.
class Nodes : public Leader::World {
 public:
  explicit Nodes(int size, int restarts = 0, std::string step = "") : size_(size) {
    const JobSpec job{.restart = {.max = restarts, .backoff = 1s}};
    leader_ = std::make_unique<Leader>(job, Site{.nodes = size, .step = std::move(step)}, hello(0),
                                       "run", *this);
  }

  Json hello(int node) const {
    return {{"kind", "hello"},
            {"from", inbox(node)},
            {"daemon", inbox(node)},
            {"age", 0},
            {"protocol", kProtocol},
            {"id", "job"},
            {"nodes", size_},
            {"script_hook", "keep"},
            {"restart.max", 0},
            {"rendezvous.lost_after", "30s"},
            {"node", node},
            {"host", "host" + std::to_string(node)},
            {"address", "10.0.0.1"},
            {"workers", 2},
            {"role", "default"},
            {"attempts", 0},
            {"run", ""},
            {"hooks", {"allreduce", "allreduce"}}};
  }
  void say(int node, Json message) {
    message["from"] = inbox(node);
    leader_->on_message(message);
    leader_->advance();
  }
  void meet() {
    for (int node = 1; node < size_; ++node) say(node, hello(node));
  }
  void done(int node, int exit_code = 0, Duration age = {}, bool lost_peer = false) {
    const RootCause cause{.member = {false, 2 * node}, .node = node, .exit_code = exit_code};
    say(node, {{"kind", "done"},
               {"cause", exit_code != 0 ? as_json(cause) : Json()},
               {"age", in_seconds(age)},
               {"lost_peer", lost_peer},
               {"blames_hook", false},
               {"left_early", Json::array()},
               {"is_last", false}});
  }
  void advance(Duration duration, int silent = -1) {
    for (const Time end = time_ + duration; time_ < end;) {
      time_ += 1s;
      for (int node = 0; node < size_; ++node) {
        if (node != silent) say(node, {{"kind", "beat"}});
      }
    }
  }

  /// What the node has been sent since the last call, but for beats.
  std::vector<std::string> take(int node) {
    std::vector<std::string> kinds;
    for (const Json& message : std::exchange(mail_[inbox(node)], {})) {
      if (message["kind"] == "beat") continue;
      kinds.push_back(message["kind"]);
      last = message;
    }
    return kinds;
  }
  size_t bytes_for(int node) { return Json(mail_[inbox(node)]).dump().size(); }

  Json last;

 private:
  static std::string inbox(int node) { return "inbox-" + std::to_string(node); }
  Time now() override { return time_; }
  void send(const std::string& to, const Json& message) override { mail_[to].push_back(message); }
  void warn(const std::string& /*text*/) override {}
  Json meetings(int /*attempt*/, const std::vector<std::string>& /*addresses*/) override {
    return Json::array();
  }

  int size_;
  Time time_{1h};
  std::map<std::string, std::vector<Json>> mail_;
  std::unique_ptr<Leader> leader_;
};

TEST(Leader, StartsWhenAllHaveComeAndEndsWhenAllAreDone) {
  Nodes nodes(3);
  nodes.say(2, nodes.hello(2));
  EXPECT_THAT(nodes.take(2), ElementsAre("welcome"));
  nodes.say(1, nodes.hello(1));
  EXPECT_THAT(nodes.take(2), ElementsAre("start"));
  EXPECT_EQ(nodes.last["share"], Json({2, 3, 4, 6, 4, 6, "2(x3)"}));
  nodes.done(2);
  nodes.done(0);
  EXPECT_THAT(nodes.take(2), IsEmpty());
  nodes.done(1);
  EXPECT_THAT(nodes.take(2), ElementsAre("verdict"));
  EXPECT_EQ(nodes.last["exit_code"], 0);
}

TEST(Leader, BlamesTheEarliestFailureThatIsNoVictimsWhicheverIsHeardFirst) {
  Nodes nodes(3, /*restarts=*/1);
  nodes.meet();
  nodes.advance(5s);
  nodes.take(0);
  nodes.done(0, 1, 2s, /*lost_peer=*/true);
  EXPECT_THAT(nodes.take(0), IsEmpty());
  nodes.done(1, 7, 100ms);
  nodes.done(2, 9, 200ms);
  EXPECT_THAT(nodes.take(0), ElementsAre("abandon", "verdict"));
  EXPECT_EQ(nodes.last["cause"]["exit_code"], 9);
  nodes.advance(1s);
  EXPECT_THAT(nodes.take(0), ElementsAre("start"));
  EXPECT_EQ(nodes.last["attempt"], 1);
  for (int node = 0; node < 3; ++node) nodes.done(node, node == 1 ? 5 : 0);
  nodes.take(0);
  EXPECT_EQ(nodes.last["exit_code"], 5);
}

TEST(Leader, WaitsForALostNodeOnlyWhereItCanComeBack) {
  for (const std::string step : {"", "7.0.0"}) {
    Nodes nodes(2, /*restarts=*/1, step);
    nodes.meet();
    nodes.advance(30s, /*silent=*/1);
    EXPECT_THAT(nodes.take(0), ElementsAre("start"));
    nodes.advance(1s, /*silent=*/1);
    nodes.done(0);
    EXPECT_THAT(nodes.take(0), ElementsAre("abandon", "verdict"));
    EXPECT_EQ(nodes.last["cause"]["kind"], "node_lost");
    ASSERT_EQ(nodes.last.contains("restart_in"), step.empty());
    if (!step.empty()) continue;
    nodes.advance(10min + 1s, /*silent=*/1);
    EXPECT_THAT(nodes.take(0), ElementsAre("verdict"));
    EXPECT_THAT(nodes.last["error"], HasSubstr("missing: node 1 (host1)"));
  }
}

TEST(Leader, ASignalThatKillsSomeWorkersFirstIsStillAStop) {
  Nodes nodes(2, /*restarts=*/1);
  nodes.meet();
  nodes.done(1, 128 + SIGTERM);
  nodes.say(0, {{"kind", "stop"}, {"signal", SIGTERM}});
  nodes.done(0, 1, {}, /*lost_peer=*/true);
  nodes.take(1);
  EXPECT_EQ(nodes.last["stop_signal"], SIGTERM);
  EXPECT_FALSE(nodes.last.contains("cause"));
}

TEST(Leader, WhatANodeIsSentDoesNotGrowWithTheirNumber) {
  const auto bytes_among = [](int size) {
    Nodes nodes(size, /*restarts=*/1);
    nodes.meet();
    for (int node = 0; node < size; ++node) nodes.done(node, 1);
    nodes.advance(5s);
    return nodes.bytes_for(1);
  };
  EXPECT_LT(bytes_among(256), bytes_among(2) + 20);  // the numbers have more digits
}

}  // namespace
}  // namespace ddpd::cluster
