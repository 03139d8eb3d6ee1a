#include "daemon/resolve/earlier_tuning.hpp"

#include "common/usage_error.hpp"

namespace ddpd {
namespace {

RunRecord events_or_nothing(const RunFolder& folder) try {
  return read_events(folder.node());
} catch (const UsageError&) {  // it has a later release's format
  return {};
}

std::optional<TuningState> state_before_requeue(const ResolvedJob& job) {
  constexpr size_t kMaxRunsRead = 64;
  const auto restarts = job.inherited.find("SLURM_RESTART_COUNT");
  if (job.placement.slurm_job.empty() || restarts == job.inherited.end() || restarts->second == "0")
    return std::nullopt;
  for (const RunFolder& folder : RunFolder::newest_of(job.spec, kMaxRunsRead)) {
    RunRecord run = events_or_nothing(folder);
    if (run.slurm_job == job.placement.slurm_job && run.name == job.spec.name && run.tuning)
      return std::move(run.tuning);
  }
  return std::nullopt;
}

}  // namespace

TuningState first_tuning_state(const ResolvedJob& job) {
  const std::optional<TuningState> earlier =
      job.folder ? events_or_nothing(job.folder).tuning : state_before_requeue(job);
  if (!earlier || earlier->requested != job.spec.hook_spec || earlier->phase == TuningState::kOff)
    return TuningState::initial(job.spec.hook_spec);
  return *earlier;
}

}  // namespace ddpd
