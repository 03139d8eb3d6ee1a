#include "tests/daemon/simulation/node.hpp"

#include "common/sealed_memory.hpp"
#include "daemon/coordinator/timing.hpp"

namespace ddpd::simulation {
namespace {

using std::chrono::milliseconds;

// A block has megabytes, of which a simulation touches a few pages, so all share them.
switching::ControlBlock& block_of(int node) {
  static std::map<int, SealedMemory> memory;
  const auto entry = memory.try_emplace(node, "simulation", sizeof(switching::ControlBlock)).first;
  return *static_cast<switching::ControlBlock*>(entry->second.data());
}

std::string unique_name(int node) {
  static uint64_t made = 0;
  return std::to_string(node) + "-" + std::to_string(++made);
}

}  // namespace

Node::Node(Cluster& cluster, int number)
    : cluster_(cluster),
      number_(number),
      daemon_id_(unique_name(number)),
      block_(block_of(number)),
      hook_switch_(cluster.job.hook_spec, *this),
      client_(cluster.job, cluster.placement, 0, *this) {}

void Node::start(Duration delay) {
  if (delay > Duration()) return cluster_.after(delay, [this] { start({}); });
  is_alive_ = true;
  joining_since_ = now();
  later({}, [this] { send_heartbeat(); });
  reconnect();
}

void Node::later(Duration delay, std::function<void()> action) {
  cluster_.after(delay, [this, action = std::move(action)] {
    if (is_alive_) action();
  });
}

void Node::later_in_attempt(Duration delay, std::function<void()> action) {
  later(delay, [this, attempt = attempt_, action = std::move(action)] {
    if (proposer_ && attempt == attempt_) action();
  });
}

// The connection

message::Hello Node::hello() const {
  message::RunProgress run = client_.run();
  run.id = attempt_ < 0 ? "" : "run";
  return {.nodes = cluster_.placement.nodes,
          .min_nodes = cluster_.placement.min_nodes,
          .configured_hook = cluster_.job.hook_spec,
          .active_hook = tuning_ ? tuning_->requested : hook(),
          .daemon = daemon_id_,
          .host = "host" + std::to_string(number_),
          .workers = kWorkers,
          .node = number_,
          .age = cluster_.now() - connected_at_,
          .run = run,
          .tuning = tuning_};
}

void Node::reconnect() {
  hook_switch_.drop_requests("contact with node 0 is lost");
  inbox_ = unique_name(number_);
  sent_ = received_ = 0;
  is_connected_ = true;
  is_admitted_ = number_ == 0;
  connected_at_ = heard_at_ = now();
  if (number_ == 0) cluster_.host_coordinator(inbox_, hello());
}

bool Node::send(const message::ToCoordinator& message) {
  if (is_admitted_) cluster_.send_to_coordinator(number_, {inbox_, ++sent_, message});
  return is_admitted_;
}

void Node::send_heartbeat() {
  const RendezvousSpec& rendezvous = cluster_.job.rendezvous;
  later(heartbeat_period(rendezvous), [this] { send_heartbeat(); });
  report_stall();
  report_steps();
  if (number_ == 0 || !is_connected_) return;
  if (is_admitted_) joining_since_ = now();
  if (now() - joining_since_ > rendezvous.timeout) return finish({1});
  if (now() - heard_at_ > rendezvous.lost_after) return disconnect("silence");
  if (!send(message::Heartbeat{})) cluster_.send_to_coordinator(number_, {inbox_, 0, hello()});
}

void Node::on_connection_closed(const std::string& inbox) {
  if (is_alive_ && is_connected_ && inbox == inbox_) disconnect("closed");
}

void Node::disconnect(const std::string& reason) {
  const bool was_admitted = is_admitted_;
  is_connected_ = is_admitted_ = false;
  if (!was_admitted) return reconnect();
  client_.on_disconnected(reason);
}

void Node::receive(const message::Envelope<message::ToNode>& envelope) {
  if (!is_alive_ || !is_connected_ || envelope.inbox != inbox_) return;
  const message::ToNode& body = envelope.body;
  heard_at_ = now();
  if (envelope.sequence != 0 && envelope.sequence != ++received_) return disconnect("a gap");
  if (std::holds_alternative<message::Eviction>(body)) return disconnect("evicted");
  if (std::holds_alternative<message::Rejection>(body)) return finish({2});
  if (std::holds_alternative<message::Welcome>(body)) is_admitted_ = true;
  if (const auto* end = std::get_if<message::JobEnd>(&body)) cluster_.check_end(*end);
  if (const auto* restart = std::get_if<message::Restart>(&body)) {
    if (restart->cause) cluster_.check_cause(*restart->cause);
    // Exit code 8 stands for an error in the hook, which undoes a switch.
    if (proposer_ && tuning_) {
      require(restart->hook == tuning_->choice, "a restart has auto's choice, and not its trial");
    } else {
      require(!proposer_ || restart->hook == hook() ||
                  restart->cause.value_or(RootCause()).exit_code == 8,
              "the Coordinator and the nodes have one hook");
    }
  }
  if (const auto* event = std::get_if<StallEvent>(&body);
      event != nullptr && event->kind == StallEvent::Kind::kFail &&
      event->stall.blamed.index / kWorkers == first_rank_ / kWorkers)
    client_.supervisor().fail_for_stall(event->stall.blamed.index % kWorkers);
  if (const auto* update = std::get_if<TuningUpdate>(&body)) on_tuning(update->state);
  client_.receive(body);
  if (hook_switch_.receive(body)) later({}, [this] { poll_switch(); });
}

// The attempt

void Node::launch(const message::StartAttempt& order) {
  cluster_.check_launch(*this, order);
  attempt_ = order.run.attempts;
  first_rank_ = order.ranks.first_rank;
  started_at_ = now();
  has_switched_ = false;
  reported_steps_ = 0;
  require(!config::is_auto(order.hook), "workers get a concrete hook");
  hook_switch_.set_active(order.hook);
  block_.proposal = {0, 0};
  for (auto& posted : block_.hook_specs) posted.generation = 0;
  proposer_ = std::make_unique<switching::Proposer>(block_, kWorkers, order.ranks.nodes > 1);
  const bool builds_models = cluster_.chance(90);
  const bool keeps_state = cluster_.chance(50);
  for (size_t worker = 0; worker < kWorkers; ++worker) {
    workers_[worker] = {.is_running = true, .has_state = keeps_state};
    switching::RankSlot& slot = block_.rank_slots[worker];
    slot.agreed = slot.objected = slot.adopted = 0;
    slot.processes = builds_models ? 1 : 0;
    later_in_attempt(cluster_.training_time + cluster_.up_to(milliseconds(200)), [this, worker] {
      if (!cluster_.is_broken(attempt_) && !workers_[worker].hangs) exit_later(worker, {}, {});
    });
  }
}

void Node::exit_later(size_t worker, Exit exit, Duration delay) {
  later_in_attempt(delay, [this, worker, exit]() mutable {
    if (!workers_[worker].is_running) return;
    workers_[worker].is_running = false;
    exit.at = now();
    exit.announced = announced_failure(worker);
    if (exit.status() == 0) proposer_->excuse(worker);
    client_.supervisor().on_exit(worker, exit);
    later_in_attempt(cluster_.up_to(milliseconds(30)),
                     [this, worker] { client_.supervisor().on_gone(worker); });
  });
}

// It may take longer to exit than its victims do.
std::optional<int> Node::break_worker(bool hangs) {
  const size_t worker = cluster_.pick(kWorkers);
  if (!has_workers() || !workers_[worker].is_running) return std::nullopt;
  workers_[worker].hangs = hangs;
  if (hangs) {
    // No stall is found if the other ranks have finished, since nobody waits.
    later_in_attempt(std::chrono::seconds(30), [this, worker] {
      if (cluster_.waiting_ranks(attempt_) == 0) exit_later(worker, {.code = 7}, {});
    });
  } else {
    workers_[worker].announced_failure = now();
    exit_later(worker, {.code = has_switched_ && cluster_.chance(50) ? 8 : 7},
               cluster_.up_to(milliseconds(500)));
  }
  return rank_of(worker);
}

void Node::lose_peer() {
  const size_t worker = cluster_.pick(kWorkers);
  if (workers_[worker].announced_failure) return;
  exit_later(worker, {.code = 1, .lost_peer = true}, cluster_.up_to(milliseconds(500)));
}

void Node::report_stall() {
  if (!proposer_ || !cluster_.is_broken(attempt_) || !client_.supervisor().is_healthy()) return;
  message::IdleRanks idle;
  for (size_t worker = 0; worker < kWorkers; ++worker) {
    const bool waits = workers_[worker].is_running && !workers_[worker].hangs;
    idle.ranks.push_back({.id = {false, rank_of(worker)},
                          .state = workers_[worker].hangs        ? RankStatus::State::kFrozen
                                   : workers_[worker].is_running ? RankStatus::State::kRunning
                                                                 : RankStatus::State::kGone,
                          .waits_in = waits ? region::Source::kScript : region::Source::kNone,
                          .waited = now() - started_at_});
  }
  send(idle);
}

void Node::wake_at(Time time) {
  supervisor_due_ = time;
  if (time == Time::max()) return;
  later(time - now(), [this, time] {
    if (time == supervisor_due_) client_.supervisor().on_time();
  });
}

// One that hangs does not answer, and is given up on.
bool Node::ask_for_handover(size_t worker) {
  if (!workers_[worker].has_state) return false;
  const bool hangs = workers_[worker].hangs;
  later_in_attempt(hangs ? milliseconds(2000) : cluster_.up_to(milliseconds(500)), [this, worker] {
    workers_[worker].has_state = false;
    cluster_.count("handovers");
    client_.supervisor().on_handed_over(worker);
  });
  return true;
}

void Node::stop(size_t process, int signal) {
  require(!workers_[process].has_state || client_.supervisor().stop_signal() != 0,
          "a worker hands its state over before a restart stops it");
  if (signal == SIGKILL || cluster_.chance(90))
    exit_later(process, {.signal = signal}, cluster_.up_to(milliseconds(300)));
}

message::AttemptDone Node::describe_attempt(const std::optional<Failure>& cause,
                                            const std::vector<size_t>& succeeded) {
  hook_switch_.poll();
  message::AttemptDone done{.blames_switch = cause && cause->exit.code == 8};
  for (const size_t worker : succeeded) done.succeeded.push_back(rank_of(worker));
  if (cause)
    done.cause = {.kind = cause->stalled ? RootCause::Kind::kStall : RootCause::Kind::kProcess,
                  .id = {false, rank_of(cause->process)},
                  .node = number_,
                  .attempt = attempt_,
                  .exit_code = cause->exit.status()};
  return done;
}

void Node::end_attempt() {
  for (const auto& posted : block_.hook_specs) {
    if (proposer_ && posted.generation != 0 &&
        posted.generation == block_.proposal.load().committed)
      require(HookSpec::decode(posted.text.load()) == hook(),
              "a node has the hook that its workers have committed");
  }
  hook_switch_.end_attempt();
  proposer_.reset();
}

void Node::prepare_restart(const message::Restart& restart) {
  end_attempt();
  if (hook_switch_.set_active(restart.hook)) cluster_.count("switches undone");
}

void Node::finish(const message::JobEnd& /*end*/) {
  end_attempt();
  hook_switch_.drop_requests("the job has ended");
  require(open_requests_ == 0, "every request for a switch is answered");
  if (number_ != 0) cluster_.send_to_coordinator(number_, {inbox_, 0, message::Leave{"ended"}});
  kill_daemon();
}

void Node::kill_daemon() {
  is_alive_ = false;
  if (number_ == 0) cluster_.stop_coordinator();
}

// Switches

void Node::request_switch(const HookSpec& hook, std::optional<Duration> timeout) {
  ++open_requests_;
  hook_switch_.request(hook, timeout, [this](const SwitchOutcome&) { --open_requests_; });
}

void Node::on_switched(const HookSpec& /*previous*/, bool is_automatic) {
  has_switched_ = true;
  if (is_automatic) cluster_.count("automatic switches");
}

void Node::on_tuning(const TuningState& state) {
  tuning_.reset();
  if (state.phase == TuningState::kOff) return;
  tuning_ = state;
  hook_switch_.confirm_auto(state.requested, /*was_in_force=*/false);
}

// Enough steps for a whole trial, on a link where compression pays.
void Node::report_steps() {
  constexpr size_t kSteps = 16;
  if (!proposer_ || !tuning_) return;
  std::array<uint64_t, region::kStepParts> parts{};
  parts[region::kGradients] = hook().name == "allreduce" ? 40'000'000 : 20'000'000;
  parts[region::kWhole] = parts[region::kGradients] + 10'000'000;
  message::StepReport report{.hook_use = message::HookUse{hook().describe()}};
  report.hook_use->path.add("gloo_dense_allreduce");
  for (size_t worker = 0; worker < kWorkers; ++worker)
    report.ranks.push_back(
        {.rank = rank_of(worker), .first = reported_steps_, .steps = {kSteps, parts}});
  reported_steps_ += kSteps;
  send(report);
}

void Node::on_outcome(const HookSpec& /*hook*/, const SwitchOutcome& outcome) {
  cluster_.count(outcome.was_in_force      ? "hooks in force already"
                 : outcome.refusal.empty() ? "switches"
                                           : "refusals");
}

void Node::poll_switch() {
  const Time next = hook_switch_.poll();
  if (next == Time::max()) return;
  later(next - now(), [this, poll = ++polls_] {
    if (poll == polls_) poll_switch();
  });
  later_in_attempt(cluster_.up_to(next - now()), [this] { step(cluster_.pick(kWorkers)); });
}

// What a Participant does at the start of a step.
void Node::step(size_t worker) {
  switching::RankSlot& slot = block_.rank_slots[worker];
  if (!workers_[worker].is_running || workers_[worker].hangs || slot.processes == 0) return;
  const switching::ProposalState state = block_.proposal;
  slot.adopted = state.committed;
  if (state.open == 0 || slot.agreed == state.open || slot.objected == state.open) return;
  const bool objects = cluster_.pick(20 * cluster_.placement.nodes) == 0;
  (objects ? slot.objected : slot.agreed) = state.open;
  if (block_.is_multi_node != 0) return;
  if (objects) block_.proposal = {state.committed, 0};
  if (!objects && block_.rank_slots[1 - worker].agreed == state.open)
    block_.proposal = {state.open, 0};
}

}  // namespace ddpd::simulation
