#pragma once

#include "daemon/setting/setting.hpp"
#include "daemon/tasks/fellow.hpp"

namespace ddpd::tasks {

/// All the other tasks of a node, as its first task sees them. There are none unless SLURM has
/// started a task for each worker.
class Crew {
 public:
  /// It blocks, and throws.
  Crew(const JobSpec& job, const Site& site) : fellows_(Fellow::gather(job, site)) {}

  /// It must not outlive the loop after this.
  void listen(EventLoop& loop, const std::function<void(int signal)>& on_stop_signal,
              const std::function<void(int rank)>& on_lost) {
    for (const auto& fellow : fellows_)
      fellow->listen(loop, {on_stop_signal, std::bind_front(on_lost, fellow->introduction().rank)});
  }

  void assign_tasks(JobSetting& setting) const {
    if (setting.site.has_task_per_worker)
      setting.tasks.push_back({setting.site.rank, setting.inherited});
    for (const auto& fellow : fellows_)
      setting.tasks.push_back(
          {fellow->introduction().rank, fellow->introduction().environment, fellow.get()});
  }

  void dismiss(int exit_code) const {
    for (const auto& fellow : fellows_) fellow->dismiss(exit_code);
  }

 private:
  std::vector<std::unique_ptr<Fellow>> fellows_;
};

}  // namespace ddpd::tasks
