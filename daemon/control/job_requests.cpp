#include "daemon/control/job_requests.hpp"

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/hook_reader.hpp"
#include "daemon/report/report.hpp"

namespace ddpd::control {
namespace {

// Totals, so that a client can take rates over any interval.
Json rank_status(const WorkerSnapshot& worker) {
  Distribution steps;
  Distribution buckets;
  for (const auto& [key, distribution] : worker.measured.histograms) {
    if (key.family == Family::kStepDuration) steps += distribution;
    if (key.family == Family::kHookDuration) buckets += distribution;
  }
  const auto seconds = [](uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; };
  const uint64_t progress = worker.measured.progress_unix_ns;
  return {{"rank", worker.rank},
          {"up", worker.up},
          {"steps", steps.count()},
          {"step_seconds", seconds(steps.sum)},
          {"buckets", buckets.count()},
          {"hook_seconds", seconds(buckets.sum)},
          {"wait_seconds", total_of(worker.measured, Family::kCommWait)},
          {"last_progress", progress != 0 ? Json(seconds(progress)) : Json()}};
}

}  // namespace

Json live_status(const Job& job, bool with_ranks) {
  const JobSpec& spec = job.spec();
  Json status = {{"name", spec.name},
                 {"state", job.activity()},
                 {"hook", spec.plan.hook},
                 {"hook_options", spec.plan.options},
                 {"workers", spec.workers_per_node},
                 {"world_size", job.record().world_size},
                 {"nodes", job.record().nodes},
                 {"node", job.share().node},
                 {"attempts", job.record().attempts},
                 {"exit_code", nullptr},
                 {"seconds", job.seconds()},
                 {"stop_grace", in_seconds(spec.stop_grace)},
                 {"run", job.folder() ? Json(job.folder().root().string()) : Json()}};
  if (const std::string stall = job.stall(); !stall.empty()) status["note"] = stall;
  if (!with_ranks) return status;
  Json& ranks = status["ranks"] = Json::array();
  const JobSnapshot snapshot = job.metrics_source()();
  for (const WorkerSnapshot& worker : snapshot.workers) ranks.push_back(rank_status(worker));
  return status;
}

Json daemon_status(std::string_view kind, const Address& metrics) {
  return {
      {"kind", kind}, {"protocol", kProtocol}, {"pid", ::getpid()}, {"metrics", metrics.text()}};
}

void stop(Job& job, const Request& request, const Reply& reply) {
  const bool kills = request.kills;
  job.when_ended([&job, reply] { reply.send({{"message", describe_end(job.record())}}); });
  job.log().info("{} on request", kills ? "killing the workers" : "stopping the workers");
  kills ? job.request_kill() : job.request_stop(SIGTERM);
}

void switch_hook(Job& job, const Request& request, const Reply& reply) {
  const Plan plan = config::parse_hook(request.hook);
  job.switch_hook(plan, request.timeout, [reply, plan](const Switcher::Outcome& outcome) {
    if (outcome.refusal.empty()) {
      reply.send({{"message", outcome.describe(plan)}});
    } else {
      reply.refuse(outcome.describe(plan));
    }
  });
}

void unknown_command(const Request& request) {
  throw UsageError("this daemon has no command " + in_quotes(request.command));
}

}  // namespace ddpd::control
