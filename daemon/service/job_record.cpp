#include "daemon/service/job_record.hpp"

#include "config/auto_hook.hpp"
#include "config/gpus.hpp"
#include "config/job_reader.hpp"
#include "config/job_writer.hpp"
#include "daemon/placement/preflight.hpp"

namespace ddpd {

std::string JobFile::hook_of(HookSpec hook_spec) {
  if (config::is_auto(hook_spec)) return hook_spec.describe();  // it has no defaults filled in
  const HookSpec plain{hook_spec.name};
  std::erase_if(hook_spec.options,
                [&plain](const auto& option) { return option.second == plain.text(option.first); });
  return hook_spec.describe();
}

JobRecord JobRecord::of(const JobSpec& job, std::optional<Environment> environment) {
  JobSpec placed = job;
  // These calls throw for a job that could never start.
  require_usable_addresses(job.rendezvous, read_placement(placed, {}));
  JobRecord record{.name = job.name,
                   .resources = {job.workers_per_node},
                   .hook = job.hook_spec.name,
                   .max_restarts = job.min_nodes ? kUnlimitedRestarts : job.restart.max,
                   .yaml = config::to_yaml(job),
                   .environment = std::move(environment)};
  // This throws if the stored job would be too large to read back.
  config::parse_document(record.yaml, {"the job, with its defaults filled in", "/", false});
  Environment variables = job.env;
  if (record.environment) variables.insert(record.environment->begin(), record.environment->end());
  if (variables.contains("CUDA_VISIBLE_DEVICES"))
    record.resources.gpus = config::listed_gpus(variables["CUDA_VISIBLE_DEVICES"]);
  return record;
}

void JobRecord::update_from(const JobRecord& other) {
  file = other.file;
  resources = other.resources;
  hook = other.hook;
  max_restarts = other.max_restarts;
  yaml = other.yaml;
}

void JobRecord::end(JobState how, std::string why) {
  state = how;
  note = std::move(why);
  ended_at = unix_seconds();
  std::string().swap(yaml);
  environment.reset();
}

JobSpec JobRecord::read_spec() const {
  return config::read_job(config::parse_document(yaml, {"the job", "/", false}),
                          {.inherited = environment.value_or(current_environment())});
}

// These members are stored under their own names, so renaming one would change the stored format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobFile, name, digest, hook, refused_digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobRecord, id, name, file, hook, max_restarts, yaml, attempts,
                                   run, note, seconds, accepted_at, ended_at)

Json JobRecord::stored_form() const {
  Json json = nlohmann::json(*this);
  json.update({{"format", kFormat},
               {"workers", resources.workers},
               {"gpus", resources.gpus},
               {"environment", environment},
               {"state", state_name()},
               {"told_to_stop", is_stop_requested},
               {"node", node},
               {"exit_code", exit_code}});
  return json;
}

JobRecord JobRecord::from_stored(const Json& json) {
  const auto* state = std::ranges::find(kJobStates, json.at("state").get<std::string>());
  if (state == kJobStates.end()) throw std::runtime_error("its state is unknown");
  auto record = nlohmann::json(json).get<JobRecord>();
  record.state = static_cast<JobState>(state - kJobStates.begin());
  record.resources = {json.at("workers").get<int>(),
                      json.at("gpus").get<decltype(ResourceRequest::gpus)>()};
  json.at("environment").get_to(record.environment);
  record.is_stop_requested = json.at("told_to_stop");
  record.node = json.value("node", 0);
  json.at("exit_code").get_to(record.exit_code);
  return record;
}

Json JobRecord::status() const {
  return {{"id", id},
          {"name", name},
          {"state", state_name()},
          {"hook", hook},
          {"workers", resources.workers},
          {"attempts", attempts},
          {"exit_code", exit_code},
          {"seconds", seconds},
          {"accepted_at", accepted_at},
          {"run", null_if_none(run)},
          {"note", note}};
}

}  // namespace ddpd
