#include "daemon/cluster/site.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "common/digest.hpp"
#include "common/files.hpp"
#include "common/node_list.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/values.hpp"

namespace ddpd {
namespace {

constexpr int kUsualStorePort = 29400;

// As other users see it, so without secrets.
std::string own_command() {
  std::istringstream line(read_file("/proc/self/cmdline", SIZE_MAX));
  std::vector<std::string> words;
  for (std::string word; std::getline(line, word, '\0');)
    words.push_back(words.empty() ? "ddpd" : word);
  return printable(config::join_words(words));
}

class SlurmVariables {
 public:
  explicit SlurmVariables(const Environment& environment) : environment_(environment) {}

  bool has(const std::string& name) const { return !text(name).empty(); }
  std::string text(const std::string& name) const {
    return environment_.contains(name) ? environment_.at(name) : "";
  }
  std::string shown(const std::string& name) const { return name + " is " + in_quotes(text(name)); }

  int number(const std::string& name) const {
    const auto value = config::parse_integer(text(name));
    if (!value || *value < 0 || *value > INT32_MAX)
      throw UsageError(shown(name) + ", and not a whole number");
    return static_cast<int>(*value);
  }

  [[noreturn]] void contradict(const std::string& name, const std::string& other) const {
    throw UsageError(
        fmt::format("SLURM's step contradicts itself: {}, but {}", shown(name), shown(other)));
  }

 private:
  const Environment& environment_;
};

// The same for all tasks of a step. They lie below the ports that the kernel hands out.
std::vector<int> ports_of_step(const std::string& step) {
  std::vector<int> ports;
  for (const char* turn : {"first", "second", "third", "fourth"})
    ports.push_back(static_cast<int>(15000 + (digest_of(turn, digest_of(step)) % 14000)));
  return ports;
}

// Only SLURM_STEP_* tell of the step: the others may be the allocation's. Returns each node's
// tasks.
std::vector<int> read_step(const SlurmVariables& slurm, Site& site) {
  const std::string list = "SLURM_STEP_NODELIST";
  const std::string layout = "SLURM_STEP_TASKS_PER_NODE";
  const std::string total = "SLURM_STEP_NUM_TASKS";
  const auto names = expand_node_list(slurm.text(list));
  const auto counts = expand_counts(slurm.text(layout));
  if (!names || !counts)
    throw UsageError(fmt::format("cannot read SLURM's step: {}, and {}", slurm.shown(list),
                                 slurm.shown(layout)));
  if (names->size() != counts->size()) slurm.contradict(list, layout);
  if (slurm.has("SLURM_STEP_NUM_NODES") &&
      slurm.number("SLURM_STEP_NUM_NODES") != std::ssize(*names))
    slurm.contradict(list, "SLURM_STEP_NUM_NODES");
  if (std::accumulate(counts->begin(), counts->end(), int64_t{0}) != slurm.number(total))
    slurm.contradict(layout, total);

  // A heterogeneous step sorts its lists by name, but numbers its nodes by component.
  const auto own = std::ranges::find(*names, slurm.text("SLURMD_NODENAME"));
  const int node =
      own != names->end() ? static_cast<int>(own - names->begin()) : slurm.number("SLURM_NODEID");
  if (node >= std::ssize(*names)) slurm.contradict("SLURM_NODEID", list);
  site.nodes = static_cast<int>(names->size());
  site.node = node;
  site.node_names = *names;
  site.host = names->front();
  site.has_task_per_worker = std::ranges::max(*counts) > 1;
  site.tasks = (*counts)[node];
  site.task = slurm.number("SLURM_LOCALID");
  site.rank = slurm.number("SLURM_PROCID");
  if (site.task >= site.tasks) slurm.contradict("SLURM_LOCALID", layout);
  if (site.rank >= slurm.number(total)) slurm.contradict("SLURM_PROCID", total);
  if (site.has_task_per_worker && (site.rank == 0) != (node == 0 && site.task == 0))
    throw UsageError(
        "SLURM's task 0 must be the first on the step's first node; change --distribution, or the "
        "order of a heterogeneous step's components");
  site.step =
      fmt::format("{}.{}.{}", site.slurm_job, slurm.text("SLURM_STEP_ID"),
                  slurm.has("SLURM_RESTART_COUNT") ? slurm.number("SLURM_RESTART_COUNT") : 0);
  site.id = "SLURM step " + site.step;
  site.ports = ports_of_step(site.step);
  return *counts;
}

void take_step(JobSpec& job, const SlurmVariables& slurm, Site& site) {
  const std::vector<int> counts = read_step(slurm, site);
  if (job.nodes && job.nodes != site.nodes)
    throw UsageError(fmt::format(
        "the job has nodes: {}, but SLURM's step has {} ({}); leave it out, or make them agree",
        *job.nodes, site.nodes, printable(slurm.text("SLURM_STEP_NODELIST"))));
  if (job.rendezvous.node_rank && job.rendezvous.node_rank != site.node)
    throw UsageError(fmt::format("the job's node rank is {}, but {}; leave it out",
                                 *job.rendezvous.node_rank, slurm.shown("SLURM_NODEID")));
  if (!site.has_task_per_worker) return;
  if (job.counts_workers && std::ranges::count(counts, job.workers_per_node) != std::ssize(counts))
    throw UsageError(
        fmt::format("the job has workers_per_node: {}, but {}, and each of those tasks is one "
                    "worker; leave it out, or "
                    "use `srun --ntasks-per-node=1`",
                    job.workers_per_node, slurm.shown("SLURM_STEP_TASKS_PER_NODE")));
  if (job.numa_binding != "none")
    throw UsageError(
        "numa_binding needs one task on each node; with one for each worker, use srun's "
        "--cpu-bind");
  job.workers_per_node = site.tasks;
}

void take_file(const JobSpec& job, Site& site) {
  const RendezvousSpec& rendezvous = job.rendezvous;
  site.nodes = job.nodes.value_or(1);
  if (site.nodes == 1 && rendezvous.node_rank > 0)
    throw UsageError(
        fmt::format("the job's node rank is {}, but it has 1 node; set nodes, or --nnodes",
                    rendezvous.node_rank.value_or(0)));
  if (site.nodes == 1) return;
  if (rendezvous.host.empty())
    throw UsageError(
        fmt::format("the job has {} nodes, but nothing says where they meet; set "
                    "rendezvous.endpoint (or --rdzv-endpoint, "
                    "or --master-addr) to node 0's address, or start it with srun",
                    site.nodes));
  site.node = rendezvous.node_rank;
  site.ports = {kUsualStorePort};
  site.id = rendezvous.id.empty() ? job.name : rendezvous.id;
}

}  // namespace

Address master_of_one_node(const RendezvousSpec& rendezvous) {
  if (rendezvous.standalone) return {kLoopback};
  const std::string& host = rendezvous.host.empty() ? rendezvous.local_address : rendezvous.host;
  return {host.empty() ? kLoopback : host, rendezvous.port.value_or(0)};
}

Site site_of(JobSpec& job, const Environment& environment) {
  const SlurmVariables slurm(environment);
  const RendezvousSpec& rendezvous = job.rendezvous;
  Site site{.slurm_job = as_utf8(slurm.text("SLURM_JOB_ID"))};
  if (rendezvous.standalone) return site;

  // The user may start each node by hand, or as a step of its own.
  const bool is_by_hand = job.nodes > 1 && !rendezvous.host.empty();
  if (slurm.has("SLURM_STEP_NUM_TASKS") && slurm.text("SLURM_STEP_ID") != kInteractiveStep &&
      (!is_by_hand || slurm.number("SLURM_STEP_NUM_TASKS") != 1)) {
    take_step(job, slurm, site);
  } else if (!is_by_hand && slurm.has("SLURM_JOB_NUM_NODES") &&
             slurm.number("SLURM_JOB_NUM_NODES") > 1) {
    throw UsageError(
        slurm.shown("SLURM_JOB_NUM_NODES") +
        ", but srun did not start this ddpd, so it would use one node alone. Put srun first:\n"
        "  srun --ntasks-per-node=1 " +
        own_command());
  } else if (!is_by_hand && !job.counts_workers && job.workers_per_node == 1 &&
             slurm.has("SLURM_NTASKS") && slurm.number("SLURM_NTASKS") > 1) {
    throw UsageError(slurm.shown("SLURM_NTASKS") +
                     ", but srun did not start this ddpd, so it would start one worker alone. Set "
                     "workers_per_node, or put srun first:\n  srun " +
                     own_command());
  } else {
    take_file(job, site);
  }
  if (site.nodes == 1) return site;
  if (!rendezvous.host.empty()) site.host = rendezvous.host;
  if (rendezvous.port > 0) site.ports = {rendezvous.port.value_or(0)};
  if (rendezvous.port == 0 && site.step.empty())
    throw UsageError(
        "rendezvous.endpoint has port 0, which the other nodes cannot find; choose one");
  return site;
}

}  // namespace ddpd
