#include "daemon/job/attempt.hpp"

#include <sys/wait.h>

#include "common/text.hpp"
#include "daemon/placement/this_host.hpp"
#include "daemon/resolve/worker_launch.hpp"
#include "protocol/variables.hpp"

namespace ddpd {
namespace {

constexpr int kCannotStart = 126;
constexpr std::chrono::seconds kStartupTime{30};  // assumed of a script that makes no steps
static_assert(kMaxWorkers <= switching::kMaxRankSlots);

std::string prefix_of(const JobSpec& job, const ProcessId& id) {
  if (id.is_server) return "[" + id.name() + "] ";
  std::string prefix = replaced(job.console.prefix, "${rank}", std::to_string(id.index));
  prefix = replaced(std::move(prefix), "${local_rank}", std::to_string(id.local));
  return replaced(replaced(std::move(prefix), "${hostname}", host_name()), "${role_name}",
                  job.role);
}

std::optional<Time> time_of(uint64_t monotonic_ns) {
  const Time time{Duration(static_cast<int64_t>(monotonic_ns))};
  return time > Time() ? std::optional(time) : std::nullopt;
}

// Says when a process began to fail, and whether another rank is the cause. A Python worker records
// both, unless a backend's own thread aborts it.
void add_evidence(Exit& exit, const WorkerFlags& flags, std::span<const std::string> last_lines) {
  exit.announced = time_of(flags.failed_ns);
  const bool has_recorded = (flags.milestones & (region::kTorchImported | region::kNotAttached)) ==
                                region::kTorchImported &&
                            (exit.status() != 128 + SIGABRT || exit.announced);
  const PeerError error = flags.peer_error != PeerError::kNone || has_recorded
                              ? flags.peer_error
                              : peer_error_in_log(last_lines);
  exit.lost_peer = error != PeerError::kNone;
  exit.timed_out = error == PeerError::kTimeout;
  if (!exit.announced && exit.code != 0 && exit.code < 128)
    exit.announced = time_of(flags.ended_ns);
}

}  // namespace

Attempt::Attempt(const JobContext& context, const AttemptPlan& plan,
                 const SealedMemory& keep_memory, Listener listener)
    : context_(context),
      plan_(plan),
      keep_memory_(keep_memory),
      listener_(std::move(listener)),
      proposer_(*static_cast<switching::ControlBlock*>(control_block_.data()),
                context.job.spec.workers_per_node, plan.ranks.nodes > 1) {
  for (const ProcessId& id : context.job.processes(plan.ranks, plan.servers))
    processes_.emplace_back(id);
  permanent_ = processes_.size();
}

void Attempt::stand_by() {
  for (size_t i = 0; i < size(); ++i) spawn(i, /*is_standby=*/true);
}

void Attempt::change_plan(const AttemptPlan& plan) {
  if (plan == plan_) return;
  const auto variables_of = [this](const AttemptPlan& one, const ProcessId& id) {
    return launch_of(context_.job, context_.daemon.paths, one, id, {}, /*is_standby=*/true)
        .environment;
  };
  const std::vector<ProcessId> ids = context_.job.processes(plan.ranks, plan.servers);
  for (size_t i = 0; i < size(); ++i) {
    Process& entry = processes_[i];
    const std::vector<std::string> old = variables_of(plan_, entry.id);
    for (const std::string& variable : variables_of(plan, ids[i])) {
      if (std::ranges::count(old, variable) == 0) (entry.changed_variables += variable) += '\0';
    }
    entry.id = ids[i];
    entry.region->set_world_size(plan.ranks.world_size);
  }
  plan_ = plan;
}

void Attempt::start() {
  started_at_ = Clock::now();
  earlier_oom_kills_ = out_of_memory_kills();
  for (size_t i = 0; i < size(); ++i) start(i);
}

void Attempt::start(size_t process) {
  Process& entry = processes_[process];
  const ProcessId& id = entry.id;
  const JobSpec& spec = context_.job.spec;
  entry.is_started = true;
  context_.metrics.add(process, id.label());
  entry.output =
      std::make_unique<WorkerOutput>(context_.loop, context_.sinks, prefix_of(spec, id),
                                     id.is_server ? 3 : spec.console.streams_shown(id.local),
                                     plan_.folder.logs(plan_.number) / (id.stem() + ".log"));
  try {
    const std::string release = entry.changed_variables + "+";
    if (entry.has_lost_standby || (entry.release && ::write(entry.release.get(), release.data(),
                                                            release.size()) != std::ssize(release)))
      entry.managed.reset();
    entry.release.reset();
    if (!entry.managed) {
      spawn(process, /*is_standby=*/false);
    } else if (entry.pid != 0) {
      on_start(process, entry.pid);
    }
    entry.output->read_from(std::move(entry.streams));
    context_.metrics.set_region(process, std::move(entry.region));
  } catch (const std::system_error& error) {
    context_.job.log->error("cannot start {}: {}", id.name(), printable(error.what()));
    entry.managed.reset();
    entry.failed_start = std::make_unique<Timer>(context_.loop, [this, process] {
      on_exit(process, W_EXITCODE(kCannotStart, 0), Clock::now());
      on_gone(process);
    });
    entry.failed_start->once({});
  }
}

bool Attempt::ensure_servers_started(int servers) {
  const std::vector<ProcessId> needed = context_.job.processes(plan_.ranks, servers);
  bool are_ready = true;
  for (size_t i = context_.job.spec.workers_per_node; i < needed.size(); ++i) {
    if (i == processes_.size()) {
      processes_.emplace_back(needed[i]);
      start(i);
    }
    are_ready = are_ready && (context_.metrics.flags(i).milestones & region::kServing) != 0;
  }
  return are_ready;
}

std::string Attempt::provisional_server_failure() const {
  for (size_t i = permanent_; i < processes_.size(); ++i) {
    if (const std::optional<Exit>& exit = processes_[i].exit)
      return fmt::format("{} ended with exit code {}", id_of(i).name(), exit->status());
  }
  return "";
}

void Attempt::drop_provisional_servers() {
  processes_.resize(permanent_);
  context_.metrics.truncate(permanent_);
}

StreamEnds Attempt::stream_for(const ProcessId& id, int fd) const {
  const JobSpec& job = context_.job.spec;
  const bool reaches_terminal = context_.sinks.console != nullptr && ::isatty(fd) != 0 &&
                                (job.console.streams_shown(id.local) & fd) != 0;
  const bool wants_terminal =
      job.console.terminal == "always" || (job.console.terminal == "auto" && reaches_terminal);
  if (id.is_server || !wants_terminal) return StreamEnds::pipe();
  try {
    StreamEnds ends = StreamEnds::terminal();
    fit_terminal(ends.reading.get(), fd, prefix_of(job, id).size());
    return ends;
  } catch (const std::system_error& error) {
    context_.job.log->warn("{} writes to a pipe: {}", id.name(), printable(error.what()));
    return StreamEnds::pipe();
  }
}

void Attempt::spawn(size_t process, bool is_standby) {
  Process& entry = processes_[process];
  const ProcessId& id = entry.id;
  const ResolvedJob& job = context_.job;
  entry.region = std::make_unique<WorkerRegions>(plan_.ranks.world_size);
  StreamEnds out = stream_for(id, STDOUT_FILENO);
  StreamEnds err = stream_for(id, STDERR_FILENO);
  std::map<int, int> descriptors{{STDOUT_FILENO, out.writing.get()},
                                 {STDERR_FILENO, err.writing.get()},
                                 {keeper::kRegionFd, entry.region->memory().fd()},
                                 {keeper::kControlBlockFd, control_block_.fd()},
                                 {keeper::kKeepFd, keep_memory_.fd()}};
  const Environment shared_memory{
      {variable::kRegion, entry.region->memory().address(keeper::kRegionFd)},
      {variable::kControlBlock, control_block_.address(keeper::kControlBlockFd)},
      {variable::kKeepMemory, keep_memory_.address(keeper::kKeepFd)}};
  std::optional<StreamEnds> release;
  if (is_standby && !id.is_server)
    descriptors[keeper::kReleaseFd] = release.emplace(StreamEnds::pipe()).reading.get();

  Spawner* task = job.tasks.empty() ? nullptr : job.tasks[id.local].spawner;
  entry.managed = std::make_unique<ManagedProcess>(
      context_.loop, task != nullptr ? *task : context_.daemon.local_spawner,
      launch_of(job, context_.daemon.paths, plan_, id, shared_memory, is_standby), id.label(),
      std::move(descriptors),
      ManagedProcess::Listener{.on_start = std::bind_front(&Attempt::on_start, this, process),
                               .on_unhandled = std::bind_front(listener_.on_unhandled, process),
                               .on_exit = std::bind_front(&Attempt::on_exit, this, process),
                               .on_gone = std::bind_front(&Attempt::on_gone, this, process)});
  entry.streams = {std::move(out.reading), std::move(err.reading)};
  if (release) entry.release = std::move(release->writing);
}

bool Attempt::send(size_t process, keeper::Command command) {
  const Process& entry = processes_[process];
  if (!entry.managed || !entry.output) return false;
  entry.managed->send(command);
  return true;
}

void Attempt::stop(size_t worker, int signal) {
  note_failure(Clock::now());
  send(worker, {keeper::Command::Kind::kStop, signal, static_cast<int32_t>(stop_delay_.count())});
}

// A wrapper's trap may forward the signal, and so kill a script that has no handler yet.
bool Attempt::notify(size_t worker, int signal, std::chrono::milliseconds delay) {
  using Kind = keeper::Command::Kind;
  const bool has_started_up = context_.metrics.flags(worker).has_stepped || age() > kStartupTime;
  return send(worker, {has_started_up ? Kind::kNotify : Kind::kNotifyProgram, signal,
                       static_cast<int32_t>(delay.count())});
}

void Attempt::on_switched(const HookSpec& hook) {
  switched_to_ = hook.name;
  const size_t needed = context_.job.processes(plan_.ranks, hook.servers()).size();
  for (; permanent_ < needed; ++permanent_) {
    // A server may have ended while the other nodes were still voting.
    if (const std::optional<Exit>& exit = processes_.at(permanent_).exit)
      listener_.on_exit(permanent_, *exit);
  }
}

bool Attempt::blames_switch(const Failure& failure) const {
  return failure.exit.signal == 0 && !failure.exit.lost_peer &&
         processes_[failure.process].failed_hooks.contains(switched_to_);
}

std::string Attempt::obstacle_to_switch() const {
  for (int i = 0; i < context_.job.spec.workers_per_node; ++i) {
    const std::string rank = id_of(i).name();
    const WorkerFlags flags = context_.metrics.flags(i);
    const uint32_t milestones = flags.milestones;
    if (flags.has_spawned_ranks)
      return "the script starts its own ranks; to switch hooks, have ddpd start them";
    if ((milestones & region::kTrainsWithoutDdp) != 0 && (milestones & region::kModelWrapped) == 0)
      return rank + " trains a model without DDP, whose hook is chosen when the job starts";
    if ((milestones & region::kNotAttached) != 0)
      return rank + " runs a model as plain DDP, for the reason in its log";
    if ((milestones & region::kPythonFallback) != 0)
      return rank + "'s torch has no native hooks; `ddpd build-hooks` makes them";
    if ((milestones & region::kModelWrapped) != 0 && !proposer_.has_model(i))
      return rank +
             " cannot reach the daemon's memory; its wrapper must pass on the DDPD_ variables";
  }
  return "";
}

RootCause Attempt::root_cause_of(const Failure& failure) const {
  const bool was_killed = failure.exit.status() == 128 + SIGKILL;
  return {.kind = failure.stalled ? RootCause::Kind::kStall : RootCause::Kind::kProcess,
          .id = id_of(failure.process),
          .node = plan_.ranks.node,
          .host = host_name(),
          .attempt = plan_.number,
          .exit_code = failure.exit.status(),
          .signal = failure.exit.signal,
          .hung = failure.hung,
          .out_of_memory = was_killed && out_of_memory_kills() > earlier_oom_kills_,
          .last_lines = processes_[failure.process].last_lines};
}

std::optional<Time> Attempt::announced_failure(size_t process) const {
  const WorkerFlags flags = context_.metrics.flags(process);
  return flags.peer_error == PeerError::kNone ? time_of(flags.failed_ns) : std::nullopt;
}

void Attempt::on_start(size_t process, pid_t pid) {
  processes_[process].pid = pid;
  if (processes_[process].is_started) context_.writer.process_started(id_of(process).label(), pid);
}

void Attempt::on_exit(size_t process, int wait_status, Time at) {
  Process& entry = processes_[process];
  Exit exit{.code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
            .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
            .at = at};
  if (!entry.is_started) {
    context_.job.log->warn(
        "the standby of {} has ended (exit code {}), so it will restart from cold",
        id_of(process).name(), exit.status());
    entry.has_lost_standby = true;
    return;
  }
  entry.output->drain();
  entry.last_lines = entry.output->last_lines();
  add_evidence(exit, context_.metrics.flags(process), entry.last_lines);
  context_.metrics.set_down(process);
  context_.writer.process_exited(id_of(process).label(), exit.status());
  for (const auto& [key, count] : context_.metrics.of_this_attempt(process).scalars) {
    if (key.family == Family::kHookErrors && count > 0) entry.failed_hooks.insert(key.labels[1]);
  }
  entry.pid = 0;
  entry.exit = exit;
  if (exit.status() == 0) proposer_.excuse(process);
  if (exit.status() != 0 && process < permanent_) note_failure(exit.failed_at());
  if (process < permanent_) listener_.on_exit(process, exit);
}

void Attempt::on_gone(size_t process) {
  Process& entry = processes_[process];
  if (!entry.is_started) return;
  entry.output->finish();
  entry.last_lines = entry.output->last_lines();
  entry.output.reset();
  if (entry.managed && !entry.managed->hosts_store()) entry.managed.reset();
  context_.metrics.retire(process);
  listener_.on_gone(process);
}

}  // namespace ddpd
