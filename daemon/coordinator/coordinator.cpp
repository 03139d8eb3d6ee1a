#include "daemon/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include <csignal>

#include "common/text.hpp"
#include "daemon/supervise/supervisor.hpp"

namespace ddpd {

Coordinator::Coordinator(const JobSpec& job, const NodePlacement& placement,
                         const std::string& inbox, const message::Hello& hello,
                         const std::string& run_id, Env& env)
    : job_(job),
      placement_(placement),
      env_(env),
      own_hello_(hello),
      nodes_(placement.nodes, placement.node_names, std::bind_front(&Env::send, &env)),
      backoff_(job.restart.backoff),
      run_{run_id},
      run_started_at_(env.now()),
      check_heartbeats_at_(placement.nodes > 1 ? env.now() : Time::max()) {
  nodes_.add(inbox, hello, env.now());
  tuning_.continue_from(hello);
  begin_rendezvous({});
}

void Coordinator::receive(const message::Envelope<message::ToCoordinator>& envelope) {
  const auto& [inbox, sequence, body] = envelope;
  const auto* hello = std::get_if<message::Hello>(&body);
  const auto* leave = std::get_if<message::Leave>(&body);
  if (!nodes_.by_inbox.contains(inbox)) {
    if (leave != nullptr && inbox == rejected_inbox_) rejected_inbox_.clear();
    if (phase_ == Phase::kEnded || leave != nullptr) return;
    if (hello != nullptr) return admit(inbox, *hello);
    return nodes_.send(inbox, message::Eviction{});
  }
  Node& node = nodes_.by_inbox[inbox];
  node.heard_at = env_.now();
  if (leave != nullptr) {
    remove_node(inbox, leave->reason);
  } else if (sequence != 0 && sequence != ++node.received) {
    remove_node(inbox, "a message from it was lost");
  } else if (hello != nullptr || std::holds_alternative<message::Heartbeat>(body)) {
    nodes_.send(inbox, message::Heartbeat{});
  } else if (phase_ != Phase::kEnded) {
    relay(inbox, body);
    handle(node, body);
  }
}

void Coordinator::relay(const std::string& inbox, const message::ToCoordinator& body) {
  if (const auto* query = std::get_if<message::Query>(&body))
    nodes_.broadcast(message::Query{query->kind, query->id, inbox});
  const auto* answer = std::get_if<message::Answer>(&body);
  if (answer != nullptr && nodes_.by_inbox.contains(answer->query.asker))
    nodes_.send(answer->query.asker, *answer);
}

void Coordinator::handle(Node& node, const message::ToCoordinator& body) {
  const Time now = env_.now();
  if (const auto* stop = std::get_if<message::Stop>(&body)) on_stop(*stop);
  if (const auto* vote = std::get_if<message::Vote>(&body)) switches_.on_vote(node, *vote);
  if (const auto* committed = std::get_if<message::HookCommitted>(&body))
    switches_.on_committed(*committed);
  tuning_.receive(node, body, now);
  if (phase_ == Phase::kRunning) {
    if (switches_.hook.name == "noop") monitor_->ignore_replicas();
    monitor_->receive(node, body, now);
  }
  if (!node.is_in_attempt) return;
  if (const auto* failing = std::get_if<message::AttemptFailing>(&body))
    schedule_abort(now - failing->age, failing->lost_peer);
  if (const auto* done = std::get_if<message::AttemptDone>(&body)) on_done(node, *done);
}

void Coordinator::admit(const std::string& inbox, const message::Hello& hello) {
  own_hello_.active_hook = tuning_.requested();
  std::string reason = disagreement(hello, own_hello_);
  if (reason.empty()) {
    const auto earlier = std::ranges::find_if(nodes_.by_inbox, [&hello](const auto& entry) {
      return entry.second.hello.daemon == hello.daemon && entry.second.hello.node != 0;
    });
    if (earlier != nodes_.by_inbox.end())
      remove_node(earlier->first, "it had lost contact with node 0");
    if (phase_ == Phase::kEnded) return;
    if (why_no_room(hello, Time::min()).empty()) {
      nodes_.add(inbox, hello, env_.now());
      run_started_at_ = std::min(run_started_at_, env_.now() - hello.run.elapsed);
      return nodes_.send(inbox, message::Welcome{});
    }
    // The node in its place may be a dead daemon that it replaces. Only a live one rejects it.
    const Duration period = heartbeat_period(job_.rendezvous);
    if (hello.age > 4 * period) reason = why_no_room(hello, env_.now() - (3 * period));
    if (reason.empty()) return nodes_.send(inbox, message::Heartbeat{});
  }
  const bool is_other_job = hello.job_id != own_hello_.job_id;
  nodes_.send(inbox, message::Rejection{reason, is_other_job});
  if (!is_other_job && !has_started_attempt_) {
    rejected_inbox_ = inbox;
    end_job({.exit_code = 2, .error = reason});
  } else if (placement_.can_rejoin()) {  // another SLURM step may try this port before its own
    env_.warn(reason);
  }
}

std::string Coordinator::why_no_room(const message::Hello& hello, Time heard_since) const {
  if (const std::string* host = nodes_.host_of(hello.node, heard_since))
    return printable(
        fmt::format("both {} and {} have node rank {}", *host, hello.host, hello.node.value_or(0)));
  if (!nodes_.is_complete(heard_since)) return "";
  return fmt::format("{} is one too many: the job has its {} nodes", printable(hello.host),
                     placement_.nodes);
}

void Coordinator::on_stop(const message::Stop& stop) {
  if (stop.signal < 1 || stop.signal > SIGSYS)
    throw std::runtime_error("its signal is out of range");
  if (stop_signal_ != 0 && stop.signal != SIGKILL) return;
  if (stop_signal_ == 0) stop_signal_ = stop.signal;
  attempt_.is_stopping = true;
  switches_.stop_voting();
  if (phase_ == Phase::kRunning) {
    nodes_.broadcast(stop);
  } else {
    end_job({128 + stop_signal_, stop_signal_});
  }
}

void Coordinator::on_done(Node& node, const message::AttemptDone& done) {
  if (done.cause) {
    const Time failed_at = env_.now() - done.failure.age;
    attempt_.failures.push_back(
        {*done.cause, failed_at, done.failure.lost_peer, done.blames_switch});
    schedule_abort(failed_at, done.failure.lost_peer);
  } else if (attempt_.working_nodes == nodes_.by_inbox.size()) {
    attempt_.warn_at = env_.now() + Supervisor::kEarlyExitWarning;
  }
  std::ranges::copy(done.succeeded, std::back_inserter(attempt_.succeeded));
  can_restart_ = can_restart_ && done.can_restart;
  run_.steps = std::max(run_.steps, done.steps);
  node.is_in_attempt = false;
  --attempt_.working_nodes;
}

// A rank that has lost a peer may be a victim. Stopping the others at once would hide the exit code
// of the rank at fault.
void Coordinator::schedule_abort(Time failed_at, bool lost_peer) {
  switches_.stop_voting();
  if (!lost_peer) attempt_.failed_at = std::min(attempt_.failed_at, failed_at);
  attempt_.abort_at =
      std::min(attempt_.abort_at, lost_peer ? failed_at + Supervisor::kBlameWindow : failed_at);
}

void Coordinator::on_store_lost() {
  if (phase_ == Phase::kRunning)
    attempt_.failures.push_back({RootCause::of_lost_node(0, 0, own_hello_.host, run_.attempts - 1,
                                                         "the store's process has ended"),
                                 attempt_.started_at});
  remove_nodes(Time::max(), "the store's process on node 0 has ended");
}

void Coordinator::remove_nodes(Time silent_since, const std::string& reason) {
  std::vector<std::string> inboxes;
  for (const auto& [inbox, node] : nodes_.by_inbox) {
    if (node.hello.node != 0 && node.heard_at < silent_since) inboxes.push_back(inbox);
  }
  for (const std::string& inbox : inboxes) remove_node(inbox, reason);
}

void Coordinator::remove_node(const std::string& inbox, const std::string& reason) {
  const Node node = std::move(nodes_.by_inbox.extract(inbox).mapped());
  if (phase_ == Phase::kEnded) return;
  const std::string text = node.name() + " is lost: " + printable(reason);
  if (phase_ == Phase::kRendezvous && !placement_.can_rejoin())
    return end_job({.exit_code = 1, .error = text});
  env_.warn(text);
  if (!node.is_in_attempt) return;
  --attempt_.working_nodes;
  attempt_.failures.push_back(
      {RootCause::of_lost_node(node.ranks.node, node.hello.rank.value_or(node.ranks.first_rank),
                               node.hello.host, run_.attempts - 1, reason),
       node.heard_at});
  schedule_abort(node.heard_at, /*lost_peer=*/false);
}

Time Coordinator::advance() {
  const Time now = env_.now();
  if (now >= check_heartbeats_at_) check_heartbeats(now);
  Time next = check_heartbeats_at_;
  if (phase_ == Phase::kRunning) next = std::min(next, advance_attempt(now));
  if (phase_ == Phase::kRendezvous) next = std::min(next, advance_rendezvous(now));
  return phase_ == Phase::kEnded ? next : std::min(next, switches_.advance(now));
}

void Coordinator::check_heartbeats(Time now) {
  const RendezvousSpec& rendezvous = job_.rendezvous;
  const Duration suspended = suspension_in(now - check_heartbeats_at_, rendezvous);
  check_heartbeats_at_ = now + heartbeat_period(rendezvous);
  give_up_at_ += suspended;
  for (auto& [inbox, node] : nodes_.by_inbox)
    node.heard_at = std::min(now, node.heard_at + suspended);
  remove_nodes(now - rendezvous.lost_after,
               "nothing was heard of it for " + format_duration(rendezvous.lost_after));
}

void Coordinator::begin_rendezvous(Duration delay) {
  phase_ = Phase::kRendezvous;
  start_at_ = env_.now() + delay;
  remind_at_ = start_at_ + first_reminder(job_.rendezvous);
  give_up_at_ = start_at_ + job_.rendezvous.timeout;
}

Time Coordinator::advance_rendezvous(Time now) {
  const auto missing = [this] {
    return nodes_.describe_missing() + (placement_.advice.empty() ? "" : ". " + placement_.advice);
  };
  const bool is_complete = nodes_.is_complete();
  const auto unable = std::ranges::find_if(
      nodes_.by_inbox, [](const auto& entry) { return !entry.second.hello.error.empty(); });
  // Not before all nodes have come, or the late ones would wait for a job that has ended.
  if (unable != nodes_.by_inbox.end() && (is_complete || now >= give_up_at_)) {
    end_job({.exit_code = 2, .error = unable->second.name() + ": " + unable->second.hello.error});
  } else if (is_complete) {
    if (now < start_at_) return start_at_;
    try {
      start_attempt();
    } catch (const std::system_error& error) {  // no port or descriptor is free
      if (now >= give_up_at_) end_job({.exit_code = 1, .error = error.what()});
      env_.warn(error.what());
      return now + std::chrono::seconds(1);
    }
  } else if (now >= give_up_at_) {
    end_job({.exit_code = 1,
             .error = fmt::format("the nodes did not meet within {}; missing: {}",
                                  format_duration(job_.rendezvous.timeout), missing())});
  } else if (now >= remind_at_) {
    remind_at_ = now + kRemindEvery;
    const auto left = std::chrono::ceil<std::chrono::seconds>(give_up_at_ - now);
    env_.warn(fmt::format("waiting up to {} more for {}", format_duration(left), missing()));
  }
  return phase_ == Phase::kRendezvous ? std::min(give_up_at_, remind_at_) : Time::max();
}

// If node 0 is the node that was replaced, the others know more of the run than it does.
void Coordinator::merge_run_progress(const message::Hello& hello) {
  if (!has_started_attempt_ && hello.run.attempts >= run_.attempts && !hello.run.id.empty()) {
    run_.id = hello.run.id;
    tuning_.continue_from(hello);
  }
  run_.attempts = std::max(run_.attempts, hello.run.attempts);
  run_.steps = std::max(run_.steps, hello.run.steps);
}

void Coordinator::start_attempt() {
  std::vector<std::string> peers;
  for (const auto& [inbox, node] : nodes_.by_inbox) {
    if (node.hello.node != 0) peers.push_back(node.hello.address);
    merge_run_progress(node.hello);
  }
  if (run_.attempts > job_.restart.max)
    return end_job(
        {.exit_code = 1, .error = "the nodes have met again, but the job has no restart left"});
  run_.elapsed = env_.now() - run_started_at_;
  const AttemptEndpoints endpoints = env_.endpoints_of(run_.attempts, peers);
  const AttemptEndpoints standby_endpoints = env_.endpoints_of(run_.attempts + 1, peers);
  nodes_.assign_ranks();
  for (auto& [inbox, node] : nodes_.by_inbox) {
    node.is_in_attempt = true;
    nodes_.send(inbox, message::StartAttempt{run_, switches_.hook, node.ranks, endpoints,
                                             standby_endpoints});
  }
  const int world_size = nodes_.by_inbox.begin()->second.ranks.world_size;
  monitor_ = std::make_unique<AttemptMonitor>(job_, nodes_, run_.attempts++, world_size);
  phase_ = Phase::kRunning;
  has_started_attempt_ = true;
  attempt_ = {env_.now(), nodes_.by_inbox.size(), world_size};
  tuning_.on_attempt_started(world_size);
  switches_.set_running(true);
}

Time Coordinator::advance_attempt(Time now) {
  if (attempt_.working_nodes == 0) end_attempt();
  if (phase_ != Phase::kRunning) return Time::max();
  const Time next = monitor_->advance(now, attempt_.is_stopping);
  take_faults();
  if (attempt_.is_stopping) return next;
  // The rank that the others have waited for in vain is not about to exit.
  if (attempt_.abort_at != Time::max() && monitor_->has_timed_out()) attempt_.abort_at = now;
  if (now >= attempt_.abort_at) {
    attempt_.is_stopping = true;
    nodes_.broadcast(message::AbortAttempt{now - std::min(attempt_.failed_at, now)});
    return next;
  }
  if (now >= attempt_.warn_at) {
    attempt_.warn_at = Time::max();
    env_.warn(
        "another node's ranks exited with code 0 a minute ago; still running, perhaps waiting for "
        "them: " +
        nodes_.names_of(&Node::is_in_attempt));
  }
  return std::min({next, attempt_.abort_at, attempt_.warn_at});
}

void Coordinator::take_faults() {
  for (const auto& [cause, at] : monitor_->take_faults()) {
    attempt_.failures.push_back({cause, at});
    schedule_abort(env_.now(), /*lost_peer=*/false);
  }
}

void Coordinator::end_attempt() {
  switches_.set_running(false);
  monitor_->finish(env_.now());
  take_faults();
  // A batch system's signal reaches some processes before any daemon. What it kills has not failed.
  std::erase_if(attempt_.failures, [this](const FailureReport& report) {
    return stop_signal_ != 0 && (report.lost_peer || report.cause.exit_code == 128 + stop_signal_ ||
                                 report.cause.kind == RootCause::Kind::kNodeLost);
  });
  if (attempt_.failures.empty()) {
    // A stop that comes while a successful job is being cleaned up changes nothing.
    if (stop_signal_ == 0 || std::ssize(attempt_.succeeded) == attempt_.world_size)
      return end_job({});
    return end_job({128 + stop_signal_, stop_signal_});
  }
  // A finding is judged late, and precedes a crash that it may have caused, as in an assertion.
  FailureReport& first = *std::ranges::min_element(attempt_.failures, {}, [](const auto& report) {
    return std::tuple(!report.cause.is_finding(), report.lost_peer, report.failed_at);
  });
  std::ranges::sort(attempt_.succeeded);
  if (first.lost_peer) first.cause.left_early = attempt_.succeeded;
  if (first.lost_peer) first.cause.is_certain = false;
  monitor_->correct(first.cause);
  if (stop_signal_ != 0 || !can_restart_ || run_.attempts > job_.restart.max ||
      (!placement_.can_rejoin() && !nodes_.is_complete()))
    return end_job({.exit_code = std::max(first.cause.exit_code, 1), .cause = first.cause});

  tuning_.on_attempt_failed(first.blames_switch);
  const Duration delay = backoff_.after(first.failed_at - attempt_.started_at);
  begin_rendezvous(delay);
  nodes_.broadcast(message::Restart{first.cause, delay, switches_.hook});
}

void Coordinator::end_job(const message::JobEnd& end) {
  phase_ = Phase::kEnded;
  nodes_.broadcast(end);
}

}  // namespace ddpd
