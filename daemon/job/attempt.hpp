#pragma once

#include "daemon/job/run_writer.hpp"
#include "daemon/launch/kept_process.hpp"
#include "daemon/launch/reserved_port.hpp"
#include "daemon/setting/services.hpp"
#include "daemon/setting/worker_launch.hpp"
#include "daemon/supervise/blame.hpp"
#include "hooks/switching/chair.hpp"

namespace ddpd {

/// The processes of one attempt, and the ports and the board that they share. Destroying it kills
/// them.
class Attempt {
 public:
  /// What the attempts of a job have in common. Processes are numbered as in `members`.
  struct Context {
    Services& services;
    const JobSetting& setting;
    const std::vector<Member>& members;
    const OutputSinks& sinks;
    JobMetrics& metrics;
    RunWriter& writer;
    std::function<void(size_t process, const Exit&)> on_exit;
    std::function<void(size_t process)> on_gone;  // its descendants have ended too
    std::function<void(size_t process, int signal)> on_unhandled;
  };

  /// On one node there is no `meeting`, and the attempt finds ports itself.
  Attempt(const Context& context, int number, Meeting meeting);

  int number() const { return facts_.attempt; }
  const Meeting& meeting() const { return facts_.meeting; }

  /// Starts all members ahead of time. Workers stop short of their script, and nothing is heard or
  /// counted of any until start().
  void stand_by();

  /// Releases the member's standby, or starts it from cold. Even one that cannot be started has its
  /// on_exit and on_gone, later.
  void start(size_t process);

  /// Kills the later ones, and nothing more is heard of them.
  void keep_only(size_t processes) { processes_.resize(processes); }

  void send(size_t process, keeper::Order order);

  const std::vector<std::string>& last_lines(size_t process) const {
    return processes_[process].last_lines;
  }

  /// When the process said that it was failing, if it has.
  std::optional<Time> announced_failure(size_t process) const;

  /// Null if no process could be started.
  switching::Chair* chair() { return shared_ ? &shared_->chair : nullptr; }

 private:
  struct Shared {
    Shared(size_t workers, bool is_one_of_many)
        : chair(*static_cast<switching::Board*>(board.data()), workers, is_one_of_many) {}

    std::deque<ReservedPort> ports;
    SealedMemory board{"ddpd-board", sizeof(switching::Board)};
    switching::Chair chair;
  };

  struct Process {
    bool is_started = false;
    pid_t pid = 0;
    std::unique_ptr<KeptProcess> kept;
    std::unique_ptr<WorkerOutput> output;
    std::unique_ptr<Timer> failed_start;
    std::vector<std::string> last_lines;

    // Until it is started.
    bool has_lost_standby = false;
    std::unique_ptr<RegionReader> region;
    std::array<UniqueFd, 2> streams;
    UniqueFd release;
  };

  void make_shared();
  void spawn(size_t process, bool stands_by);
  void on_start(size_t process, pid_t pid);
  void on_exit(size_t process, int wait_status, Time at);
  void on_gone(size_t process);

  const Context& job_;
  AttemptFacts facts_;
  std::unique_ptr<Shared> shared_;
  std::deque<Process> processes_;
};

}  // namespace ddpd
