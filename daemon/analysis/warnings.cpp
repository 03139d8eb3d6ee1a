#include <fmt/format.h>

#include <algorithm>

#include "daemon/analysis/diagnosis.hpp"

namespace ddpd {
namespace {

bool called_a_hook(const Measurements& measured) {
  return std::ranges::any_of(measured.histograms, [](const auto& series) {
    return series.first.family == Family::kHookDuration;
  });
}

std::string_view why_no_hook(uint32_t milestones, bool has_unattached_worker) {
  if ((milestones & region::kNotAttached) != 0)
    return "ddpd could not attach to the model, as the worker's log says";
  if ((milestones & region::kModelWrapped) != 0)
    return "a DistributedDataParallel model was built, but reduced no gradient";
  if ((milestones & region::kPythonFallback) != 0)
    return "the workers' torch has no native hooks; `ddpd build-hooks` makes them";
  if (has_unattached_worker)
    return "the workers ran torch without ddpd, for the reason given above";
  if ((milestones & region::kBecameRank) != 0)
    return "no DistributedDataParallel model was built, and no optimizer stepped another model";
  if ((milestones & region::kTorchImported) != 0)
    return "torch was imported, but no DistributedDataParallel model was built";
  return "no worker imported torch, or Python ran with -I or -E, or without the PYTHONPATH "
         "that ddpd gave it";
}

}  // namespace

std::vector<std::string> warnings_about(const JobSnapshot& job) {
  bool called = false;
  uint32_t milestones = 0;
  uint64_t dropped = 0;
  for (const WorkerSnapshot& worker : job.workers) {
    called = called || called_a_hook(worker.measured);
    milestones |= worker.measured.milestones;
    dropped = saturating_sum(dropped, worker.measured.series_dropped);
  }
  std::vector<std::string> found;
  // Such a worker has said at its first step if the job's hook does not apply.
  const bool needs_no_hook =
      (milestones & (region::kTrainsWithoutDdp | region::kModelWrapped | region::kNotAttached)) ==
      region::kTrainsWithoutDdp;
  if (!called && !needs_no_hook)
    found.push_back(fmt::format("no hook was ever called: {}",
                                why_no_hook(milestones, job.info.has_unattached_worker)));
  if (dropped > 0) {
    found.push_back(fmt::format(
        "a new series was dropped {} times, past the limit of {} span names for a worker; "
        "put what varies into a span's key, not its name",
        dropped, region::kMaxSpanSeries));
  }
  if (job.info.console_lines_dropped > 0) {
    found.push_back(fmt::format("the console did not take {} lines of output; see the run's logs",
                                job.info.console_lines_dropped));
  }
  if (job.info.disk_lines_dropped > 0) {
    found.push_back(fmt::format("{} lines could not be written to the run's folder",
                                job.info.disk_lines_dropped));
  }
  return found;
}

}  // namespace ddpd
