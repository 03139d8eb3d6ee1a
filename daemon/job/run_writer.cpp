#include "daemon/job/run_writer.hpp"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <random>

#include "common/files.hpp"
#include "common/text.hpp"
#include "daemon/report/json_forms.hpp"
#include "metrics/export/scrape.hpp"

namespace ddpd {
namespace {

constexpr const char* kTargetsFile = "targets.json";

std::vector<WorkerSnapshot> joined(std::vector<WorkerSnapshot> earlier,
                                   const std::vector<WorkerSnapshot>& later) {
  earlier.resize(std::max(earlier.size(), later.size()));
  for (size_t i = 0; i < later.size(); ++i) {
    earlier[i].rank = later[i].rank;
    earlier[i].measured += later[i].measured;
    earlier[i].steps.append(later[i].steps);
  }
  return earlier;
}

}  // namespace

struct RunWriter::Event {
  const char* name;
  Json details;
};

RunWriter::RunWriter(const JobSetting& setting, const OutputSinks& sinks, Janitor& janitor)
    : setting_(setting),
      sinks_(sinks),
      janitor_(janitor),
      started_(Clock::now() - from_seconds(setting.earlier.seconds)),
      earlier_(std::make_shared<std::vector<WorkerSnapshot>>(setting.earlier.workers)) {}

RunWriter::~RunWriter() {
  if (!*are_targets_gone_) return;  // the janitor will try again
  for (const auto& file : targets_) {
    janitor_.drop(draft_of(file));
    janitor_.drop(file);
  }
}

void RunWriter::job_started(const RunRecord& run, const std::string& host) {
  if (run.nodes > 1)
    attempt([folder = setting_.folder, spec = setting_.spec] { folder.make_shared(spec); });
  events_.emplace(sinks_.disk, Outbox::Lane::kReserved, setting_.folder.node() / kEventsFile,
                  sinks_.disk_dropped);
  write({"job_started",
         {{"name", run.name},
          {"hook", run.hook},
          {"world_size", run.world_size},
          {"nodes", run.nodes},
          {"host", host},
          {"slurm_job_id", null_if_none(setting_.site.slurm_job)}}});
}

void RunWriter::attempt_started(int attempt, uint64_t steps) {
  write({"attempt_started", {{"attempt", attempt}, {"steps", earlier_steps() + steps}}});
}

void RunWriter::process_started(const std::string& rank, int pid) {
  write({"process_started", {{"rank", rank}, {"pid", pid}}});
}

void RunWriter::process_exited(const std::string& rank, int exit_code) {
  write({"process_exited", {{"rank", rank}, {"exit_code", exit_code}}});
}

void RunWriter::attempt_failed(const RootCause& cause) {
  write({"attempt_failed", {{"root_cause", as_json(cause)}}});
}

void RunWriter::hook_switched(const Plan& plan, uint64_t steps) {
  write(
      {"hook_switched",
       {{"hook", plan.hook}, {"hook_options", plan.options}, {"steps", earlier_steps() + steps}}});
}

void RunWriter::stall_started(const Stall& stall) {
  Json ranks = Json::array();
  for (const Member& culprit : stall.culprits) ranks.push_back(culprit.label());
  write({"stall_started",
         {{"ranks", ranks},
          {"in_ddp", stall.is_in_ddp},
          {"counts", stall.counts},
          {"detail", stall.text}}});
}

void RunWriter::stall_ended() { write({"stall_ended", Json::object()}); }

void RunWriter::job_ended(const RunRecord& run) {
  write({"job_ended",
         {{"exit_code", run.exit_code.value_or(0)},
          {"stop_signal", null_if_none(run.stop_signal)},
          {"error", null_if_none(run.error)}}});
}

void RunWriter::publish_target(const Address& address, const std::string& host) {
  const RunFolder& folder = setting_.folder;
  targets_ = {folder.node() / kTargetsFile};
  // Runs in different runs_dirs may have one name.
  if (const auto& shared = setting_.spec.metrics.discovery_dir; !shared.empty())
    targets_.push_back(shared / fmt::format("{}-node-{}-{:08x}.json", folder.id(),
                                            folder.node_number(), std::random_device()()));
  const Json group = {{"targets", Json::array({address.text()})}, {"labels", {{"host", host}}}};
  for (const auto& file : targets_) {
    janitor_.add(file);
    janitor_.add(draft_of(file));
    attempt([file, text = dump(Json::array({group}))] {
      write_atomically(file, text);
      ::chmod(file.c_str(), 0644);  // Prometheus is another user, whatever this one's umask
    });
  }
}

void RunWriter::withdraw_target() {
  for (const auto& file : targets_) attempt([file] { std::filesystem::remove(file); });
  attempt([files = targets_, are_gone = are_targets_gone_] {
    *are_gone = std::ranges::none_of(files, [](const auto& file) { return exists(file); });
  });
}

void RunWriter::save_metrics(std::function<JobSnapshot()> snapshot) {
  if (!events_) return;
  attempt([node = setting_.folder.node(), earlier = earlier_, snapshot = std::move(snapshot)] {
    const JobSnapshot job = snapshot();
    write_atomically(
        node / kMeasurementsFile,
        dump({{"format", kRunFormat}, {"workers", as_json(joined(*earlier, job.workers))}}));
    write_atomically(node / "metrics.prom", render_metrics({&job, 1}));
  });
}

void RunWriter::write(const Event& event) {
  Json line = {{"format", kRunFormat},
               {"time", unix_seconds()},
               {"elapsed", elapsed()},
               {"event", event.name}};
  line.update(event.details);
  if (events_) events_->append(dump(line));
}

void RunWriter::attempt(std::function<void()> write) {
  sinks_.disk.post(Outbox::Lane::kReserved, 0, [warned = warned_, write = std::move(write)] {
    try {
      write();
    } catch (const std::system_error& error) {
      if (!std::exchange(*warned, true))
        spdlog::warn("{}; the job goes on", printable(error.what()));
    }
  });
}

}  // namespace ddpd
