#include "daemon/job/run_writer.hpp"

#include <spdlog/spdlog.h>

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
  }
  return earlier;
}

}  // namespace

struct RunWriter::Event {
  const char* name;
  Json details;
};

RunWriter::RunWriter(const JobSetting& setting, const OutputSinks& sinks, Janitor& janitor)
    : node_(setting.folder.node()),
      disk_(sinks.disk),
      janitor_(janitor),
      events_(sinks.disk, Outbox::Lane::kReserved, node_ / kEventsFile, sinks.disk_dropped),
      started_(Clock::now() - from_seconds(setting.earlier.seconds)),
      earlier_(std::make_shared<std::vector<WorkerSnapshot>>(setting.earlier.workers)) {}

RunWriter::~RunWriter() {
  if (!has_ended_ || disk_.stuck_for() > std::chrono::seconds(1))
    return;  // the file may be there still
  janitor_.drop(draft_of(node_ / kTargetsFile));
  janitor_.drop(node_ / kTargetsFile);
}

void RunWriter::job_started(const RunRecord& run, const std::string& host) {
  write({"job_started",
         {{"name", run.name}, {"hook", run.hook}, {"world_size", run.world_size}, {"host", host}}});
}

void RunWriter::attempt_started(int attempt) { write({"attempt_started", {{"attempt", attempt}}}); }

void RunWriter::process_started(const std::string& rank, int pid) {
  write({"process_started", {{"rank", rank}, {"pid", pid}}});
}

void RunWriter::process_exited(const std::string& rank, int exit_code) {
  write({"process_exited", {{"rank", rank}, {"exit_code", exit_code}}});
}

void RunWriter::attempt_failed(const RootCause& cause) {
  write({"attempt_failed", {{"root_cause", as_json(cause)}}});
}

void RunWriter::hook_switched(const Plan& plan) {
  write({"hook_switched", {{"hook", plan.hook}, {"options", plan.options}}});
}

void RunWriter::job_ended(const RunRecord& run) {
  has_ended_ = true;
  attempt([file = node_ / kTargetsFile] { std::filesystem::remove(file); });
  write(
      {"job_ended", {{"exit_code", run.exit_code.value_or(0)}, {"stop_signal", run.stop_signal}}});
}

void RunWriter::publish_target(const Address& address) {
  const auto file = node_ / kTargetsFile;
  janitor_.add(file);
  janitor_.add(draft_of(file));
  const Json group = {{"targets", Json::array({address.text()})}, {"labels", Json::object()}};
  attempt([file, text = dump(Json::array({group}))] { write_atomically(file, text); });
}

void RunWriter::save_metrics(std::function<JobSnapshot()> snapshot) {
  attempt([node = node_, earlier = earlier_, snapshot = std::move(snapshot)] {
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
  events_.append(dump(line));
}

void RunWriter::attempt(std::function<void()> write) {
  disk_.post(Outbox::Lane::kReserved, 0, [warned = warned_, write = std::move(write)] {
    try {
      write();
    } catch (const std::system_error& error) {
      if (!std::exchange(*warned, true))
        spdlog::warn("{}; the job goes on", printable(error.what()));
    }
  });
}

}  // namespace ddpd
