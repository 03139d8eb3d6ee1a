#include "daemon/service/entry.hpp"

#include "config/host.hpp"
#include "config/job_reader.hpp"
#include "config/job_writer.hpp"
#include "daemon/cluster/site.hpp"

namespace ddpd {
namespace {

template <typename Value>
void read_optional(const Json& json, std::optional<Value>& value) {
  if (!json.is_null()) value = json.get<Value>();
}

}  // namespace

std::string JobFile::hook_of(Plan plan) {
  const Plan plain{plan.hook};
  std::erase_if(plan.options,
                [&plain](const auto& option) { return option.second == plain.text(option.first); });
  return plan.describe();
}

Entry Entry::of(const JobSpec& job, std::optional<Environment> environment) {
  JobSpec placed = job;
  site_of(placed, {});  // refuses a shape that could never start
  Entry entry{.name = job.name,
              .need = {job.workers_per_node},
              .hook = job.plan.hook,
              .max_restarts = job.restart.max,
              .yaml = config::to_yaml(job),
              .environment = std::move(environment)};
  config::parse_document(entry.yaml, {"the job, with its defaults filled in", "/", false});
  Environment variables = job.env;
  if (entry.environment) variables.insert(entry.environment->begin(), entry.environment->end());
  if (variables.contains("CUDA_VISIBLE_DEVICES"))
    entry.need.gpus = config::listed_gpus(variables["CUDA_VISIBLE_DEVICES"]);
  return entry;
}

void Entry::take_job_of(const Entry& other) {
  file = other.file;
  need = other.need;
  hook = other.hook;
  max_restarts = other.max_restarts;
  yaml = other.yaml;
}

void Entry::end(JobState how, std::string why) {
  state = how;
  note = std::move(why);
  ended_at = unix_seconds();
  std::string().swap(yaml);
  environment.reset();
}

JobSpec Entry::read_spec() const {
  return config::read_job(config::parse_document(yaml, {"the job", "/", false}),
                          {.inherited = environment.value_or(current_environment())});
}

Json Entry::stored_form() const {
  return {{"format", kFormat},
          {"id", id},
          {"name", name},
          {"file",
           {{"name", file.name},
            {"digest", file.digest},
            {"hook", file.hook},
            {"refused_digest", file.refused_digest}}},
          {"workers", need.workers},
          {"gpus", or_null(need.gpus)},
          {"hook", hook},
          {"max_restarts", max_restarts},
          {"yaml", yaml},
          {"environment", or_null(environment)},
          {"state", kJobStates[static_cast<size_t>(state)]},
          {"told_to_stop", is_told_to_stop},
          {"attempts", attempts},
          {"run", run},
          {"node", node},
          {"exit_code", or_null(exit_code)},
          {"note", note},
          {"seconds", seconds},
          {"accepted_at", accepted_at},
          {"ended_at", ended_at}};
}

Entry Entry::from_stored(const Json& json) {
  const auto* state = std::ranges::find(kJobStates, json.at("state").get<std::string>());
  if (state == kJobStates.end()) throw std::runtime_error("its state is unknown");
  const Json& file = json.at("file");
  Entry entry{
      .id = json.at("id"),
      .name = json.at("name"),
      .file = {file.at("name"), file.at("digest"), file.at("hook"), file.at("refused_digest")},
      .need = {json.at("workers").get<int>()},
      .hook = json.at("hook"),
      .max_restarts = json.at("max_restarts"),
      .yaml = json.at("yaml"),
      .state = static_cast<JobState>(state - kJobStates.begin()),
      .is_told_to_stop = json.at("told_to_stop"),
      .attempts = json.at("attempts"),
      .run = json.at("run"),
      .node = json.value("node", 0),
      .note = json.at("note"),
      .seconds = json.at("seconds"),
      .accepted_at = json.at("accepted_at"),
      .ended_at = json.at("ended_at")};
  read_optional(json.at("gpus"), entry.need.gpus);
  read_optional(json.at("environment"), entry.environment);
  read_optional(json.at("exit_code"), entry.exit_code);
  return entry;
}

Json Entry::status() const {
  return {{"id", id},
          {"name", name},
          {"state", kJobStates[static_cast<size_t>(state)]},
          {"hook", hook},
          {"workers", need.workers},
          {"attempts", attempts},
          {"exit_code", or_null(exit_code)},
          {"seconds", seconds},
          {"accepted_at", accepted_at},
          {"run", null_if_none(run)},
          {"note", note}};
}

}  // namespace ddpd
