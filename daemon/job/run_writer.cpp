#include "daemon/job/run_writer.hpp"

#include <spdlog/spdlog.h>

#include "common/files.hpp"
#include "common/text.hpp"
#include "daemon/report/json_forms.hpp"
#include "metrics/export/scrape.hpp"

namespace ddpd {
namespace {

constexpr const char* kTargetsFile = "targets.json";

}  // namespace

struct RunWriter::Event {
  const char* name;
  Json details;
};

RunWriter::RunWriter(const RunFolder& folder, const OutputSinks& sinks, Janitor& janitor)
    : node_(folder.node()),
      disk_(sinks.disk),
      janitor_(janitor),
      events_(sinks.disk, Outbox::Lane::kReserved, node_ / kEventsFile, sinks.disk_dropped) {}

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

void RunWriter::job_ended(const RunRecord& run) {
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
  attempt([node = node_, snapshot = std::move(snapshot)] {
    const JobSnapshot job = snapshot();
    write_atomically(node / kMeasurementsFile,
                     dump({{"format", kRunFormat}, {"workers", as_json(job.workers)}}));
    write_atomically(node / "metrics.prom", render_metrics({&job, 1}));
  });
}

void RunWriter::write(const Event& event) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Json line = {{"format", kRunFormat},
               {"time", in_seconds(now)},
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
