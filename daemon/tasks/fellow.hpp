#pragma once

#include "daemon/launch/starter.hpp"
#include "daemon/loop/event_loop.hpp"
#include "daemon/tasks/packet.hpp"

namespace ddpd::tasks {

/// What a deputy says of its task.
struct Introduction {
  int task = 0;
  int rank = 0;
  uint64_t open_files = 0;
  uint64_t job_digest = 0;
  Environment environment;

  static Introduction of(const JobSpec& job, const Site& site, uint64_t open_files);
  std::string encode() const;
  static Introduction decode(std::string_view encoded);
};

/// The first task's end of one deputy: see packet.hpp.
class Fellow final : public Starter {
 public:
  struct Listener {
    std::function<void(int signal)> on_stop_signal;

    /// Then each of its keepers counts as killed, and no other can start.
    Callback on_lost;
  };

  /// Waits for all of the node's other tasks, and returns them in their order. It blocks, and
  /// throws.
  static std::vector<std::unique_ptr<Fellow>> gather(const JobSpec& job, const Site& site);

  Fellow(UniqueFd socket, Introduction introduction)
      : socket_(std::move(socket)), introduction_(std::move(introduction)) {}

  const Introduction& introduction() const { return introduction_; }

  /// It must not outlive the loop after this.
  void listen(EventLoop& loop, Listener listener);
  void dismiss(int exit_code) const;

  pid_t start_with(const std::string& title, std::map<int, int> descriptors,
                   OnExit on_exit) override;
  void wake(pid_t id) override;
  uint64_t original_open_files() const override { return introduction_.open_files; }

 private:
  void receive();
  void end_keeper(pid_t id, int wait_status);

  UniqueFd socket_;
  Introduction introduction_;
  Listener listener_;
  std::optional<Watch> watch_;
  pid_t started_ = 0;
};

}  // namespace ddpd::tasks
