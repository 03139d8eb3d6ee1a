#include "daemon/job/attempt.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include "common/signals.hpp"
#include "common/text.hpp"
#include "daemon/setting/this_host.hpp"

namespace ddpd {
namespace {

constexpr int kCannotStart = 126;
static_assert(kMostWorkers <= switching::kMostSeats);

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    checked(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
    reading.reset(ends[0]);
    writing.reset(ends[1]);
  }

  UniqueFd reading;
  UniqueFd writing;
};

std::string prefix_of(const JobSpec& job, const Member& member) {
  if (member.is_server) return "[" + member.name() + "] ";
  std::string prefix = replaced(job.console.prefix, "${rank}", std::to_string(member.index));
  prefix = replaced(std::move(prefix), "${local_rank}", std::to_string(member.local));
  return replaced(replaced(std::move(prefix), "${hostname}", host_name()), "${role_name}",
                  job.role);
}

}  // namespace

Attempt::Attempt(const Context& context, int number, Meeting meeting)
    : job_(context), facts_{number, std::move(meeting)}, processes_(job_.members.size()) {}

void Attempt::stand_by() {
  try {
    for (size_t i = 0; i < processes_.size(); ++i) spawn(i, /*stands_by=*/true);
  } catch (const std::system_error& error) {
    job_.setting.log->warn("cannot start a standby, so the next restart is from cold: {}",
                           printable(error.what()));
  }
}

void Attempt::start(size_t process) {
  if (process >= processes_.size()) processes_.resize(process + 1);
  Process& entry = processes_[process];
  const Member& member = job_.members[process];
  entry.is_started = true;
  entry.output = std::make_unique<WorkerOutput>(
      job_.services.loop, job_.sinks, prefix_of(job_.setting.spec, member),
      member.is_server ? 3 : job_.setting.spec.console.streams_shown(member.local),
      job_.setting.folder.logs(number()) / (member.stem() + ".log"));
  try {
    if (entry.has_lost_standby || (entry.release && ::write(entry.release.get(), "+", 1) != 1))
      entry.kept.reset();
    entry.release.reset();
    if (!entry.kept) {
      spawn(process, /*stands_by=*/false);
    } else if (entry.pid != 0) {
      on_start(process, entry.pid);
    }
    entry.output->read_from(std::move(entry.streams));
    job_.metrics.begin(process, std::move(entry.region));
  } catch (const std::system_error& error) {
    job_.setting.log->error("cannot start {}: {}", member.name(), printable(error.what()));
    entry.kept.reset();
    entry.failed_start = std::make_unique<Timer>(job_.services.loop, [this, process] {
      on_exit(process, W_EXITCODE(kCannotStart, 0), Clock::now());
      on_gone(process);
    });
    entry.failed_start->once({});
  }
}

void Attempt::make_shared() {
  const JobSetting& setting = job_.setting;
  auto shared = std::make_unique<Shared>(setting.spec.workers_per_node, setting.site.nodes > 1);
  facts_.board_address = shared->board.address(keeper::kBoardFd);
  if (setting.site.nodes == 1) {
    const auto [host, port] = master_of_one_node(setting.spec.rendezvous);
    facts_.meeting = {host, port != 0 ? port : shared->ports.emplace_back().number(), kLoopback,
                      shared->ports.emplace_back().number()};
  }
  shared_ = std::move(shared);
}

void Attempt::spawn(size_t process, bool stands_by) {
  if (!shared_) make_shared();
  Process& entry = processes_[process];
  const Member& member = job_.members[process];
  entry.region = std::make_unique<RegionReader>();
  Pipe out;
  Pipe err;
  std::map<int, int> descriptors{{STDOUT_FILENO, out.writing.get()},
                                 {STDERR_FILENO, err.writing.get()},
                                 {keeper::kRegionFd, entry.region->memory().fd()},
                                 {keeper::kBoardFd, shared_->board.fd()}};
  std::optional<Pipe> release;
  if (stands_by && !member.is_server)
    descriptors[keeper::kReleaseFd] = release.emplace().reading.get();

  KeptProcess::Listener listener{
      .on_start = [this, process](pid_t pid) { on_start(process, pid); },
      .on_unhandled =
          [this, process, name = member.name()](int signal) {
            job_.on_unhandled(process, signal);
            job_.setting.log->warn(
                "{} has no handler for {}, which would kill it, so it was not passed on", name,
                signal_name(signal));
          },
      .on_exit = [this, process](int status, Time at) { on_exit(process, status, at); },
      .on_gone = [this, process] { on_gone(process); }};
  Starter* task = job_.setting.tasks.empty() ? nullptr : job_.setting.tasks[member.local].starter;
  entry.kept = std::make_unique<KeptProcess>(
      job_.services.loop, task != nullptr ? *task : job_.services.children,
      launch_of(job_.setting, job_.services.layout, facts_, member,
                entry.region->memory().address(keeper::kRegionFd), stands_by),
      member.label(), std::move(descriptors), std::move(listener));
  entry.streams = {std::move(out.reading), std::move(err.reading)};
  if (release) entry.release = std::move(release->writing);
}

void Attempt::send(size_t process, keeper::Order order) {
  if (const auto& kept = processes_[process].kept) kept->send(order);
}

std::optional<Time> Attempt::announced_failure(size_t process) const {
  const Time announced(Duration(static_cast<int64_t>(job_.metrics.pulse(process).failed_ns)));
  return announced > Time() ? std::optional(announced) : std::nullopt;
}

void Attempt::on_start(size_t process, pid_t pid) {
  processes_[process].pid = pid;
  if (processes_[process].is_started)
    job_.writer.process_started(job_.members[process].label(), pid);
}

void Attempt::on_exit(size_t process, int wait_status, Time at) {
  Process& entry = processes_[process];
  Exit exit{.code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
            .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
            .at = at};
  if (!entry.is_started) {
    job_.setting.log->warn(
        "the standby of {} has ended (exit code {}), so it will restart from cold",
        job_.members[process].name(), exit.status());
    entry.has_lost_standby = true;
    return;
  }
  entry.output->drain();
  entry.last_lines = entry.output->last_lines();
  exit.announced = announced_failure(process);
  exit.lost_peer = tells_of_lost_peer(entry.last_lines);
  job_.metrics.set_down(process);
  job_.writer.process_exited(job_.members[process].label(), exit.status());
  job_.on_exit(process, exit);
}

void Attempt::on_gone(size_t process) {
  Process& entry = processes_[process];
  if (!entry.is_started) return;
  entry.output->finish();
  entry.last_lines = entry.output->last_lines();
  entry.output.reset();
  entry.kept.reset();
  job_.metrics.retire(process);
  job_.on_gone(process);
}

}  // namespace ddpd
