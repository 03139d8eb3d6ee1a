#include "tests/daemon/simulation/cluster.hpp"

#include <csignal>

#include "config/hook_reader.hpp"
#include "daemon/coordinator/codec.hpp"
#include "daemon/runs/json_forms.hpp"
#include "tests/daemon/simulation/node.hpp"

namespace ddpd::simulation {
namespace {

using namespace std::chrono_literals;

const std::array<HookSpec, 4>& hooks() {
  static const std::array parsed{config::parse_hook("allreduce"), config::parse_hook("fp16"),
                                 config::parse_hook("bf16"),
                                 config::parse_hook("{name: auto, allow: [fp16, int8]}")};
  return parsed;
}

}  // namespace

Cluster::Cluster(int nodes, std::optional<int> min_nodes, std::mt19937_64& random, Counts& counts)
    : random_(random), counts_(counts), uses_codec_(nodes <= 4 && chance(2)), links_(nodes) {
  job = {.workers_per_node = Node::kWorkers,
         .rendezvous = {.timeout = 20s, .lost_after = 5s, .last_call = up_to(2s)},
         .hook_spec = hooks()[0],
         .restart = {.max = pick(4), .backoff = up_to(1s)},
         .stop_grace = 2s,
         .stall = {.warn_after = 1s, .fail_after = 2s, .include_script = true}};
  placement = {.nodes = nodes,
               .min_nodes = min_nodes,
               .host = "host0",
               .step = chance(25) ? "a SLURM step" : ""};
  training_time = 1s + up_to(4s);
  nodes_.resize(nodes);
  for (int number = 0; number < nodes; ++number) {
    const bool is_late = min_nodes && number > 0 && chance(50);
    start_daemon(number, is_late ? up_to(5s) : Duration());
  }
  // Faults come in bursts, since their interleavings are what is hard.
  Duration at = 600ms;
  for (int faults = pick(7); faults > 0; --faults)
    after(at += up_to(chance(60) ? 20ms : 4s), [this] { inject_fault(); });
}

Cluster::~Cluster() = default;

void Cluster::start_daemon(int number, Duration delay) {
  nodes_[number] = daemons_.emplace_back(std::make_unique<Node>(*this, number)).get();
  nodes_[number]->start(delay);
}

void Cluster::after(Duration delay, std::function<void()> action) {
  events_.emplace(now_ + delay, std::move(action));
}

void Cluster::run() {
  const Time deadline = now_ + 10min;
  while (!events_.empty() && now_ < deadline) {
    const auto event = events_.extract(events_.begin());
    now_ = std::max(now_, event.key());
    event.mapped()();
  }
  require(std::ranges::none_of(nodes_, &Node::is_alive), "every job ends");
  if (faults_ == 0) require(end_ && end_->exit_code == 0, "a job with no fault succeeds");
}

void Cluster::inject_fault() {
  const int number = pick(placement.nodes);
  Node& node = *nodes_[number];
  if (!node.is_alive()) return;
  const int kind = pick(100);
  if (kind < 35) {
    const auto timeout = chance(70) ? std::optional(up_to(chance(50) ? 30ms : 3s)) : std::nullopt;
    return node.request_switch(hooks()[pick(4)], timeout);
  }
  ++faults_;
  if (kind < 65) return break_worker(node);
  if (kind < 75) return node.request_stop(chance(70) ? SIGTERM : SIGKILL);
  if (kind < 83) return break_node(node);
  if (number == 0) return;  // its messages stay in the process
  Link& link = links_[number][pick(2)];
  if (kind < 89) {
    link.loses_next = true;
  } else if (kind < 95) {
    link.last_arrival = std::max(link.last_arrival, now_ + up_to(8s));
  } else {
    link.cut_until = now_ + up_to(12s);
  }
}

void Cluster::break_worker(Node& node) {
  const std::optional<int> rank = node.break_worker(/*hangs=*/chance(20));
  if (!rank) return;
  broken_attempts_.insert(node.attempt());
  broken_rank_ = rank;
  if (node.is_hanging()) return;
  for (Node* other : nodes_) {
    if (other->attempt() == node.attempt() && chance(50)) other->lose_peer();
  }
}

void Cluster::break_node(Node& node) {
  if (chance(50)) {
    node.kill_daemon();
  } else {
    node.leave();
  }
  if (placement.nodes == 1 || !placement.can_rejoin() || chance(20)) return;
  after(up_to(10s), [this, number = node.number()] {
    if (!nodes_[number]->is_alive()) start_daemon(number, {});
  });
}

void Cluster::host_coordinator(const std::string& inbox, const message::Hello& hello) {
  orders_.clear();
  group_ranks_.clear();
  causes_.clear();
  end_.reset();
  coordinator_ = std::make_unique<Coordinator>(job, placement, inbox, hello, "run",
                                               static_cast<Coordinator::Env&>(*this));
  coordinator_due_ = Time::max();
  advance_coordinator();
}

// Its store goes with it, which closes the other nodes' connections.
void Cluster::stop_coordinator() {
  coordinator_.reset();
  for (Node* node : nodes_) {
    carry(links_[node->number()][1],
          [node, inbox = node->inbox()] { node->on_connection_closed(inbox); });
  }
}

void Cluster::advance_coordinator() {
  if (!coordinator_) return;
  const Time due = coordinator_->advance();
  if (due >= coordinator_due_) return;
  coordinator_due_ = due;
  after(due - now_, [this, due] {
    if (due != coordinator_due_) return;
    coordinator_due_ = Time::max();
    advance_coordinator();
  });
}

void Cluster::carry(Link& link, std::function<void()> arrive) {
  if (link.loses_next || now_ < link.cut_until) {
    link.loses_next = false;
    return count("lost messages");
  }
  link.last_arrival = std::max(link.last_arrival, now_ + up_to(5ms));
  after(link.last_arrival - now_, std::move(arrive));
}

void Cluster::send_to_coordinator(int node,
                                  const message::Envelope<message::ToCoordinator>& envelope) {
  if (!coordinator_) return;
  carry(links_[node][0], [this, envelope, node_0 = nodes_[0]] {
    if (!coordinator_ || node_0 != nodes_[0]) return;
    coordinator_->receive(uses_codec_ ? message::decode<message::ToCoordinator>(encode(envelope))
                                      : envelope);
    advance_coordinator();
  });
}

void Cluster::send(const message::Envelope<message::ToNode>& envelope) {
  const int number = std::stoi(envelope.inbox);
  carry(links_[number][1], [this, envelope, number] {
    nodes_[number]->receive(uses_codec_ ? message::decode<message::ToNode>(encode(envelope))
                                        : envelope);
  });
}

int Cluster::waiting_ranks(int attempt) const {
  int ranks = 0;
  for (const Node* node : nodes_) ranks += node->attempt() == attempt ? node->waiting_ranks() : 0;
  return ranks;
}

void Cluster::check_launch(const Node& node, const message::StartAttempt& order) {
  const int attempt = order.run.attempts;
  require(order.run.restarts() <= job.restart.max, "the restart budget holds");
  require(placement.is_elastic() || order.run.free_restarts == 0, "only a resize is free");
  require(attempt > node.attempt(), "a node runs no attempt twice");
  // An elastic job goes on while the workers of a node that is cut off are still being stopped.
  for (const Node* other : nodes_) {
    require(placement.is_elastic() || other == &node || !other->has_workers() ||
                other->attempt() == attempt,
            "all workers that run have one attempt number");
  }
  const message::StartAttempt& first = orders_.try_emplace(attempt, order).first->second;
  require(order.hook == first.hook, "an attempt starts with one hook");
  require(order.endpoints == first.endpoints, "an attempt has one store");
  require(order.ranks.world_size == first.ranks.world_size, "an attempt has one size");
  check_ranks(node, order);
  if (node.number() != 0) return;
  if (attempt > 0) count("restarts");
  if (order.resizes_job())
    count(order.ranks.world_size > order.run.world_size ? "growths" : "shrinkages");
}

void Cluster::check_ranks(const Node& node, const message::StartAttempt& order) {
  const RankAssignment& ranks = order.ranks;
  require(ranks.nodes >= placement.fewest_nodes() && ranks.nodes <= placement.nodes,
          "the number of nodes is in its range");
  require(ranks.node == node.number(), "a node keeps its number");
  require(ranks.group_rank < ranks.nodes && ranks.first_rank == ranks.group_rank * Node::kWorkers &&
              ranks.world_size == ranks.nodes * Node::kWorkers,
          "the ranks have no gap");
  std::map<int, int>& group_ranks = group_ranks_[order.run.attempts];
  group_ranks[ranks.node] = ranks.group_rank;
  const auto in_order = std::views::values(group_ranks);
  require(std::ranges::adjacent_find(in_order, std::greater_equal()) == in_order.end(),
          "the nodes keep their order");
}

void Cluster::check_cause(const RootCause& cause) {
  const std::string text = dump(as_json(cause));
  const auto [first, is_new] = causes_.try_emplace(cause.attempt, text);
  require(first->second == text, "an attempt has one root cause");
  if (is_new) count("causes of kind " + as_json(cause).at("kind").get<std::string>());
  if (faults_ == 1 && broken_rank_)
    require(cause.id.index == *broken_rank_, "the only rank that was broken is blamed");
}

void Cluster::check_end(const message::JobEnd& end) {
  if (end.cause) check_cause(*end.cause);
  if (!end_) count(end.exit_code == 0 ? "successes" : end.stop_signal != 0 ? "stops" : "failures");
  require(!end_ || end_->exit_code == end.exit_code, "a job has one exit code");
  end_ = end;
}

}  // namespace ddpd::simulation
