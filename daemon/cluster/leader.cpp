#include "daemon/cluster/leader.hpp"

#include <fmt/format.h>

#include <csignal>

#include "common/text.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd::cluster {

Leader::Leader(const JobSpec& job, const Site& site, const Json& hello, std::string run,
               World& world)
    : restart_(job.restart),
      rendezvous_(job.rendezvous),
      stall_(job.stall),
      can_rejoin_(site.can_rejoin()),
      own_hello_(hello),
      run_(std::move(run)),
      world_(world),
      roster_(site.nodes, site.node_names),
      ballot_(roster_, [this](const Json& message) { broadcast(message); }),
      backoff_(job.restart.backoff),
      give_up_at_(world.now() + rendezvous_.timeout),
      sweep_at_(world.now()) {
  ballot_.hook = hello.at("hooks").back();
  roster_.add(hello, world.now());
}

void Leader::on_message(const Json& message) {
  const std::string kind = message.at("kind");
  const std::string from = message.at("from");
  if (from.empty() || from.size() > 64 ||
      from.find_first_not_of("abcdefghijklmnopqrstuvwxyz-0123456789") != std::string::npos)
    throw std::runtime_error("its sender has no inbox");
  const auto known = roster_.nodes.find(from);
  if (known == roster_.nodes.end()) {
    if (kind == "leave" && from == refused_) refused_.clear();
    if (phase_ == Phase::kEnded || kind == "leave") return;
    kind == "hello" ? on_hello(message) : world_.send(from, {{"kind", "dismissal"}});
    return;
  }
  Roster::Node& node = known->second;
  node.heard_at = world_.now();
  if (kind == "beat" || kind == "hello") {
    world_.send(from, {{"kind", "beat"}});
  } else if (kind == "leave") {
    lose(from, message.at("why"));
  } else if (phase_ != Phase::kEnded) {
    on_news(node, kind, message);
  }
}

void Leader::on_news(Roster::Node& node, const std::string& kind, const Json& message) {
  if (kind == "stop") {
    on_stop(message);
  } else if (kind == "switch") {
    if (const auto answer = ballot_.request(message, world_.now()))
      world_.send(message.at("from"), *answer);
  } else if (kind == "vote") {
    ballot_.on_vote(message);
  } else if (kind == "standings" && phase_ == Phase::kRunning) {
    on_standings(node, message);
  } else if (kind == "failed" && node.is_working) {
    on_failed(message);
  } else if (kind == "done" && node.is_working) {
    on_done(node, message);
  }
}

void Leader::on_hello(const Json& hello) {
  using Kind = Roster::Refusal::Kind;
  const std::string from = hello.at("from");
  if (hello.at("hooks").get<std::vector<std::string>>().empty() || hello.value("rank", 0) < 0)
    throw std::runtime_error("it has no hook, or no rank");
  own_hello_["hooks"].back() = ballot_.hook;
  auto refusal = Roster::mismatch(hello, own_hello_);
  if (!refusal) {
    const auto earlier = std::ranges::find_if(roster_.nodes, [&hello](const auto& entry) {
      return entry.second.hello.at("daemon") == hello.at("daemon") && entry.second.number != 0;
    });
    if (earlier != roster_.nodes.end()) lose(earlier->first, "it had lost contact with node 0");
    if (phase_ == Phase::kEnded) return;
    if (!roster_.rival_of(hello, Time::min())) {
      roster_.add(hello, world_.now());
      world_.send(from, {{"kind", "welcome"}});
      return;
    }
    // The node in its place may be its own former self, which has not been given up yet.
    const Duration beat = beat_period(rendezvous_);
    if (duration_in(hello.at("age")) > 4 * beat)
      refusal = roster_.rival_of(hello, world_.now() - (3 * beat));
  }
  if (!refusal) {
    world_.send(from, {{"kind", "beat"}});
    return;
  }
  world_.send(from, {{"kind", "refusal"},
                     {"text", refusal->text},
                     {"is_other_job", refusal->kind == Kind::kOtherJob}});
  if (refusal->kind == Kind::kMismatch && !has_started_) {
    refused_ = from;
    end({{"exit_code", 2}, {"error", refusal->text}});
  } else if (can_rejoin_) {  // under SLURM, another step may try this port on its way to its own
    world_.warn(refusal->text);
  }
}

// A node that has lost a peer may be a victim, and stopping the others would hide the exit code of
// the rank at fault.
void Leader::on_failed(const Json& message) {
  const Time at = world_.now() - duration_in(message.at("age"));
  const bool lost_peer = message.at("lost_peer");
  ballot_.set_running(false);
  if (!lost_peer) course_.failed_at = std::min(course_.failed_at, at);
  course_.abandon_at = std::min(course_.abandon_at, lost_peer ? at + Supervisor::kBlameWindow : at);
}

void Leader::on_done(Roster::Node& node, const Json& message) {
  const std::vector<int> left_early = message.at("left_early");
  if (!message.at("cause").is_null()) {
    course_.suspects.push_back({root_cause_from(message.at("cause")), message.at("lost_peer"),
                                world_.now() - duration_in(message.at("age")),
                                message.at("blames_hook")});
    on_failed(message);
  } else if (course_.working == roster_.nodes.size()) {
    course_.warn_at = world_.now() + Supervisor::kEarlyExitWarning;
  }
  course_.left_early.insert(course_.left_early.end(), left_early.begin(), left_early.end());
  is_last_attempt_ = is_last_attempt_ || message.at("is_last").get<bool>();
  node.is_working = false;
  --course_.working;
}

// They are judged a moment later, together with those that other nodes are about to send.
void Leader::on_standings(Roster::Node& node, const Json& message) {
  std::vector<Standing> standings;
  for (const Json& one : message.at("standings"))
    standings.emplace_back(standing_from(one)).host = node.host();
  node.standings = std::move(standings);
  course_.look_at = std::min(course_.look_at, world_.now() + std::chrono::milliseconds(100));
}

void Leader::on_stop(const Json& message) {
  const int signal = message.at("signal");
  if (signal < 1 || signal > SIGSYS) throw std::runtime_error("it has no signal");
  if (stop_signal_ != 0 && signal != SIGKILL) return;
  if (stop_signal_ == 0) stop_signal_ = signal;
  course_.is_stopping = true;
  ballot_.set_running(false);
  if (phase_ == Phase::kRunning) {
    broadcast({{"kind", "stop"},
               {"signal", signal},
               {"got_it", message.contains("got_it") && message["got_it"] == true}});
  } else {
    end({{"exit_code", 128 + stop_signal_}, {"stop_signal", stop_signal_}});
  }
}

void Leader::on_store_lost() {
  if (phase_ == Phase::kRunning) {
    const std::string host = own_hello_.at("host");
    course_.suspects.push_back(
        {RootCause::of_lost_node(0, 0, host, attempt_, "the store's process has ended"), false,
         course_.started_at});
  }
  std::vector<std::string> others;
  for (const auto& [inbox, node] : roster_.nodes) {
    if (node.number != 0) others.push_back(inbox);
  }
  for (const std::string& inbox : others) lose(inbox, "the store's process on node 0 has ended");
}

void Leader::lose(const std::string& inbox, const std::string& why) {
  const Roster::Node node = std::move(roster_.nodes.extract(inbox).mapped());
  if (phase_ == Phase::kEnded) return;
  const std::string news = node.name() + " is lost: " + printable(why);
  if (phase_ == Phase::kGathering && !can_rejoin_) {
    end({{"exit_code", 1}, {"error", news}});
    return;
  }
  world_.warn(news);
  if (!node.is_working) return;
  --course_.working;
  course_.suspects.push_back(
      {RootCause::of_lost_node(node.share.node, node.hello.value("rank", node.share.first_rank),
                               node.host(), attempt_, why),
       false, node.heard_at});
  on_failed({{"age", in_seconds(world_.now() - node.heard_at)}, {"lost_peer", false}});
}

Time Leader::advance() {
  const Time now = world_.now();
  if (now >= sweep_at_) {
    const Duration suspended = suspension_in(now - sweep_at_, rendezvous_);
    give_up_at_ += suspended;
    for (auto& [inbox, node] : roster_.nodes)
      node.heard_at = std::min(now, node.heard_at + suspended);
    sweep_at_ = now + beat_period(rendezvous_);
    std::vector<std::string> silent;
    for (const auto& [inbox, node] : roster_.nodes) {
      if (node.number != 0 && now - node.heard_at > rendezvous_.lost_after) silent.push_back(inbox);
    }
    for (const std::string& inbox : silent)
      lose(inbox, "nothing was heard of it for " + exact(rendezvous_.lost_after));
  }
  Time next = sweep_at_;
  if (phase_ == Phase::kRunning) next = std::min(next, watch(now));
  if (phase_ == Phase::kGathering) next = std::min(next, gather(now));
  return phase_ == Phase::kEnded ? next : std::min(next, ballot_.advance(now));
}

Time Leader::gather(Time now) {
  if (roster_.is_complete()) {
    if (now < not_before_) return not_before_;
    start();
  } else if (now >= give_up_at_) {
    end({{"exit_code", 1},
         {"error", fmt::format("the nodes did not meet within {}; missing: {}",
                               exact(rendezvous_.timeout), roster_.describe_missing())}});
  }
  return phase_ == Phase::kGathering ? give_up_at_ : Time::max();
}

Time Leader::watch(Time now) {
  if (course_.working == 0) {
    judge();
    return Time::max();
  }
  if (!course_.is_stopping && now >= course_.abandon_at) abandon();
  if (course_.is_stopping) return Time::max();
  if (now >= course_.warn_at) {
    course_.warn_at = Time::max();
    std::vector<std::string> names;
    for (const auto& [inbox, node] : roster_.nodes) {
      if (node.is_working) names.push_back(node.name());
    }
    world_.warn(
        "another node's ranks exited with code 0 a minute ago; still running, perhaps waiting for "
        "them: " +
        some_of(names));
  }
  return std::min({look_for_stall(now), course_.abandon_at, course_.warn_at});
}

Time Leader::look_for_stall(Time now) {
  if (now < course_.look_at) return course_.look_at;
  course_.look_at = Time::max();
  std::vector<Standing> standings;
  for (const auto& [inbox, node] : roster_.nodes)
    standings.insert(standings.end(), node.standings.begin(), node.standings.end());
  std::ranges::sort(standings, {}, [](const Standing& one) { return one.member.index; });
  const auto news = course_.stall_judge.judge(standings, now);
  if (!news) return Time::max();
  Json message = as_json(*news);
  message["kind"] = "stall";
  broadcast(message);
  if (news->kind == StallJudge::News::Kind::kFail) blame_idle_node(news->stall);
  return Time::max();
}

// A node reports its own culprit, with its last lines, unless its workers have all ended.
void Leader::blame_idle_node(const Stall& stall) {
  const auto is_blamed = [&stall](const Standing& one) {
    return one.member.label() == stall.blamed.label();
  };
  for (const auto& [inbox, node] : roster_.nodes) {
    if (node.is_working || std::ranges::none_of(node.standings, is_blamed)) continue;
    const RootCause cause{.kind = RootCause::Kind::kStall,
                          .member = stall.blamed,
                          .node = node.share.node,
                          .host = node.host(),
                          .attempt = attempt_,
                          .exit_code = 1,
                          .detail = stall.text};
    course_.suspects.push_back({cause, false, world_.now()});
    abandon();
  }
}

// If node 0 is the one that has come back, the others know more of the job than it does.
void Leader::start() {
  int attempt = attempt_ + 1;
  std::vector<std::string> addresses;
  int known = 0;
  for (const auto& [inbox, node] : roster_.nodes) {
    if (node.number != 0) addresses.push_back(node.hello.at("address"));
    const int attempts = node.hello.at("attempts");
    attempt = std::max(attempt, attempts);
    if (has_started_ || attempts <= known || node.hello.at("run").get<std::string>().empty())
      continue;
    known = attempts;
    run_ = node.hello.at("run");
    ballot_.hook = node.hello.at("hooks").back();
  }
  if (attempt > restart_.max) {
    end({{"exit_code", 1}, {"error", "the nodes have met again, but the job has no restart left"}});
    return;
  }
  roster_.share_out();
  Json order = {{"kind", "start"},
                {"attempt", attempt},
                {"run", run_},
                {"hook", ballot_.hook},
                {"meetings", world_.meetings(attempt, addresses)}};
  attempt_ = attempt;  // only now, since that may throw, and is then tried again
  for (auto& [inbox, node] : roster_.nodes) {
    const Share& share = node.share;
    order["share"] = {share.node,       share.nodes,           share.first_rank,
                      share.world_size, share.first_role_rank, share.role_size,
                      share.counts};
    node.is_working = true;
    node.standings.clear();
    world_.send(inbox, order);
  }
  phase_ = Phase::kRunning;
  has_started_ = true;
  course_ = {.started_at = world_.now(),
             .first_hook = ballot_.hook,
             .working = roster_.nodes.size(),
             .stall_judge = StallJudge(stall_)};
  ballot_.set_running(true);
}

void Leader::abandon() {
  course_.is_stopping = true;
  broadcast({{"kind", "abandon"},
             {"age", in_seconds(world_.now() - std::min(course_.failed_at, world_.now()))}});
}

void Leader::judge() {
  ballot_.set_running(false);
  // A batch system's signal reaches some nodes sooner than others.
  std::erase_if(course_.suspects, [this](const Suspect& suspect) {
    return stop_signal_ != 0 &&
           (suspect.lost_peer || suspect.cause.exit_code == 128 + stop_signal_ ||
            suspect.cause.kind == RootCause::Kind::kNodeLost);
  });
  if (course_.suspects.empty()) {
    end({{"exit_code", stop_signal_ != 0 ? 128 + stop_signal_ : 0}, {"stop_signal", stop_signal_}});
    return;
  }
  Suspect& first = *std::ranges::min_element(course_.suspects, {}, [](const Suspect& suspect) {
    return std::pair(suspect.lost_peer, suspect.failed_at);
  });
  std::ranges::sort(course_.left_early);
  if (first.lost_peer) first.cause.left_early = course_.left_early;
  if (stop_signal_ != 0 || is_last_attempt_ || attempt_ >= restart_.max ||
      (!can_rejoin_ && !roster_.is_complete())) {
    end({{"exit_code", std::max(first.cause.exit_code, 1)}, {"cause", as_json(first.cause)}});
    return;
  }
  if (first.blames_hook) ballot_.hook = course_.first_hook;
  const Duration pause = backoff_.after(first.failed_at - course_.started_at);
  phase_ = Phase::kGathering;
  not_before_ = world_.now() + pause;
  give_up_at_ = not_before_ + rendezvous_.timeout;
  broadcast(
      {{"kind", "verdict"}, {"cause", as_json(first.cause)}, {"restart_in", in_seconds(pause)}});
}

void Leader::end(Json verdict) {
  phase_ = Phase::kEnded;
  verdict["kind"] = "verdict";
  broadcast(verdict);
}

void Leader::broadcast(const Json& message) {
  for (const auto& [inbox, node] : roster_.nodes) world_.send(inbox, message);
}

}  // namespace ddpd::cluster
