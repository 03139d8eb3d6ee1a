#include "daemon/placement/node_placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/digest.hpp"
#include "common/files.hpp"
#include "common/node_list.hpp"
#include "common/slurm_step.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/values.hpp"

namespace ddpd {
namespace {

constexpr int kDefaultStorePort = 29400;

// Returns this process's command line as `ps` shows it, and therefore without secrets.
std::string own_command() {
  std::vector<std::string> words = split(read_file("/proc/self/cmdline", SIZE_MAX), '\0');
  words.pop_back();  // the empty part after the last word's NUL
  words.front() = "ddpd";
  return printable(config::join_words(words));
}

class SlurmVariables {
 public:
  explicit SlurmVariables(const Environment& environment) : environment_(environment) {}

  bool has(const std::string& name) const { return !text(name).empty(); }
  std::string text(const std::string& name) const {
    return environment_.contains(name) ? environment_.at(name) : "";
  }
  std::string describe(const std::string& name) const {
    return name + " is " + in_quotes(text(name));
  }

  int number(const std::string& name) const {
    const auto value = config::parse_integer(text(name));
    if (!value || *value < 0 || *value > INT32_MAX)
      throw UsageError(describe(name) + ", and not a whole number");
    return static_cast<int>(*value);
  }

  int number_or_zero(const std::string& name) const { return has(name) ? number(name) : 0; }

  [[noreturn]] void fail_contradiction(const std::string& name, const std::string& other) const {
    throw UsageError(fmt::format("SLURM's step contradicts itself: {}, but {}", describe(name),
                                 describe(other)));
  }

 private:
  const Environment& environment_;
};

// Derives four candidate ports for the store from the step's id, so all tasks of a step agree on
// them. They lie below the kernel's ephemeral range.
std::vector<int> ports_of_step(const std::string& step) {
  std::vector<int> ports;
  for (const char* salt : {"first", "second", "third", "fourth"})
    ports.push_back(static_cast<int>(15000 + (digest_of(salt, digest_of(step)) % 14000)));
  return ports;
}

// Fills in `placement` from SLURM's step, and returns the number of tasks on each node. The shape
// comes only from SLURM_STEP_*, since the other variables may describe the whole allocation.
std::vector<int> read_step(const SlurmVariables& slurm, NodePlacement& placement) {
  const std::string list = "SLURM_STEP_NODELIST";
  const std::string per_node = "SLURM_STEP_TASKS_PER_NODE";
  const std::string total = "SLURM_STEP_NUM_TASKS";
  const auto names = expand_node_list(slurm.text(list));
  const auto counts = expand_counts(slurm.text(per_node));
  if (!names || !counts)
    throw UsageError(fmt::format("cannot read SLURM's step: {}, and {}", slurm.describe(list),
                                 slurm.describe(per_node)));
  if (names->size() != counts->size()) slurm.fail_contradiction(list, per_node);
  if (slurm.has("SLURM_STEP_NUM_NODES") &&
      slurm.number("SLURM_STEP_NUM_NODES") != std::ssize(*names))
    slurm.fail_contradiction(list, "SLURM_STEP_NUM_NODES");
  if (std::accumulate(counts->begin(), counts->end(), int64_t{0}) != slurm.number(total))
    slurm.fail_contradiction(per_node, total);

  // Find this node by name rather than by SLURM_NODEID: a heterogeneous step sorts its lists by
  // name, but numbers its nodes by component.
  const auto own = std::ranges::find(*names, slurm.text("SLURMD_NODENAME"));
  const int node =
      own != names->end() ? static_cast<int>(own - names->begin()) : slurm.number("SLURM_NODEID");
  if (node >= std::ssize(*names)) slurm.fail_contradiction("SLURM_NODEID", list);
  placement.nodes = static_cast<int>(names->size());
  placement.node = node;
  placement.node_names = *names;
  placement.host = names->front();
  placement.has_task_per_worker = std::ranges::max(*counts) > 1;
  placement.tasks = (*counts)[node];
  placement.task = slurm.number("SLURM_LOCALID");
  placement.rank = slurm.number("SLURM_PROCID");
  if (placement.task >= placement.tasks) slurm.fail_contradiction("SLURM_LOCALID", per_node);
  if (placement.rank >= slurm.number(total)) slurm.fail_contradiction("SLURM_PROCID", total);
  if (placement.has_task_per_worker && (placement.rank == 0) != (node == 0 && placement.task == 0))
    throw UsageError(
        "SLURM's task 0 must be the first on the step's first node; change --distribution, or the "
        "order of a heterogeneous step's components");
  placement.step = fmt::format("{}.{}.{}", placement.slurm_job, slurm.text("SLURM_STEP_ID"),
                               slurm.number_or_zero("SLURM_RESTART_COUNT"));
  placement.id = "SLURM step " + placement.step;
  placement.ports = ports_of_step(placement.step);
  return *counts;
}

void place_by_step(JobSpec& job, const SlurmVariables& slurm, NodePlacement& placement) {
  const std::vector<int> counts = read_step(slurm, placement);
  if (job.nodes &&
      (placement.nodes > *job.nodes || placement.nodes < job.min_nodes.value_or(*job.nodes)))
    throw UsageError(fmt::format(
        "the job has nodes: {}, but SLURM's step has {} ({}); leave it out, or make them agree",
        describe_node_range(job.min_nodes, *job.nodes), placement.nodes,
        printable(slurm.text("SLURM_STEP_NODELIST"))));
  if (job.min_nodes < placement.nodes) placement.min_nodes = job.min_nodes;
  if (job.rendezvous.node_rank && job.rendezvous.node_rank != placement.node) {
    placement.fatal_error = fmt::format("the job's node rank is {}, but {}; leave it out",
                                        *job.rendezvous.node_rank, slurm.describe("SLURM_NODEID"));
    if (placement.nodes == 1) throw UsageError(placement.fatal_error);
  }
  placement.advice =
      "Every task of the step must run ddpd: look for an earlier error from the missing ones. In "
      "the shell of `srun --pty`, give --standalone";
  if (!placement.has_task_per_worker) return;
  if (job.counts_workers && std::ranges::count(counts, job.workers_per_node) != std::ssize(counts))
    throw UsageError(fmt::format(
        "the job has workers_per_node: {}, but {}, and each of those tasks is one worker; leave it "
        "out, or use `srun --ntasks-per-node=1`",
        job.workers_per_node, slurm.describe("SLURM_STEP_TASKS_PER_NODE")));
  if (job.numa_binding != "none")
    throw UsageError(
        "numa_binding needs one task on each node; with one for each worker, use srun's "
        "--cpu-bind");
  job.workers_per_node = placement.tasks;
}

void place_by_job_file(const JobSpec& job, NodePlacement& placement) {
  const RendezvousSpec& rendezvous = job.rendezvous;
  placement.nodes = job.nodes.value_or(1);
  placement.min_nodes = job.min_nodes;
  if (placement.nodes == 1 && rendezvous.node_rank > 0)
    throw UsageError(
        fmt::format("the job's node rank is {}, but it has 1 node; set nodes, or --nnodes",
                    rendezvous.node_rank.value_or(0)));
  if (placement.nodes == 1) return;
  if (is_loopback(rendezvous.host))
    placement.advice = "The endpoint is loopback, so only nodes on this host can meet there";
  if (rendezvous.host.empty())
    throw UsageError(fmt::format(
        "the job has {} nodes, but nothing says where they meet; set rendezvous.endpoint (or "
        "--rdzv-endpoint, or --master-addr) to node 0's address, or start it with srun",
        describe_node_range(placement.min_nodes, placement.nodes)));
  placement.node = rendezvous.node_rank;
  placement.ports = {kDefaultStorePort};
  placement.id = rendezvous.id.empty() ? job.name : rendezvous.id;
}

std::string without_srun(SlurmStep step) {
  return step == SlurmStep::kStale
             ? "srun did not start this ddpd (its SLURM_STEP_* variables are left over from the "
               "shell that asked for the job)"
             : "srun did not start this ddpd";
}

void refuse_forgotten_srun(const JobSpec& job, const SlurmVariables& slurm, SlurmStep step) {
  if (slurm.number_or_zero("SLURM_JOB_NUM_NODES") > 1)
    throw UsageError(
        fmt::format("{}, but {}, so it would use one node alone. Put srun first:\n"
                    "  srun --ntasks-per-node=1 {}",
                    slurm.describe("SLURM_JOB_NUM_NODES"), without_srun(step), own_command()));
  if (!job.counts_workers && job.workers_per_node == 1 && slurm.number_or_zero("SLURM_NTASKS") > 1)
    throw UsageError(fmt::format(
        "{}, but {}, so it would start one worker alone. Set workers_per_node, or put srun "
        "first:\n  srun {}",
        slurm.describe("SLURM_NTASKS"), without_srun(step), own_command()));
}

// Suggests srun for a multi-node job that was started in an allocation without it. This is advice
// and not an error, since ssh, mpirun or further steps may start the other nodes.
void advise_srun(const SlurmVariables& slurm, SlurmStep step, NodePlacement& placement) {
  if (!slurm.has("SLURM_JOB_NUM_NODES")) return;
  placement.lacks_srun = step != SlurmStep::kLive;
  placement.advice = fmt::format(
      "{}, but {}, so it runs on this node only. Unless you start the job's other nodes yourself, "
      "use: srun --nodes={} --ntasks-per-node=1 {}",
      slurm.describe("SLURM_JOB_NUM_NODES"),
      placement.lacks_srun ? without_srun(step) : "this ddpd is the one task of its step",
      placement.nodes, own_command());
}

}  // namespace

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

Address master_of_one_node(const RendezvousSpec& rendezvous) {
  if (rendezvous.standalone) return {kLoopback};
  const std::string& host = rendezvous.host.empty() ? rendezvous.local_address : rendezvous.host;
  return {host.empty() ? kLoopback : host, rendezvous.port.value_or(0)};
}

NodePlacement read_placement(JobSpec& job, const Environment& environment) {
  const SlurmVariables slurm(environment);
  const RendezvousSpec& rendezvous = job.rendezvous;
  NodePlacement placement{.slurm_job = as_utf8(slurm.text("SLURM_JOB_ID"))};
  if (rendezvous.standalone) return placement;

  // With a node count and an endpoint, the user may be starting each node by hand, or as a step of
  // its own.
  const bool is_by_hand = job.nodes > 1 && !rendezvous.host.empty();
  const SlurmStep step = slurm_step_of(environment);
  if (step == SlurmStep::kLive && (!is_by_hand || slurm.number("SLURM_STEP_NUM_TASKS") != 1)) {
    place_by_step(job, slurm, placement);
  } else if (is_by_hand) {
    place_by_job_file(job, placement);
    advise_srun(slurm, step, placement);
  } else {
    refuse_forgotten_srun(job, slurm, step);
    place_by_job_file(job, placement);
  }
  if (placement.nodes == 1) return placement;
  if (!rendezvous.host.empty()) placement.host = rendezvous.host;
  if (rendezvous.port > 0) placement.ports = {rendezvous.port.value_or(0)};
  if (rendezvous.port == 0 && placement.step.empty())
    throw UsageError(
        "rendezvous.endpoint has port 0, which the other nodes cannot find; choose one");
  return placement;
}

}  // namespace ddpd
