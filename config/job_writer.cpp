#include "config/job_writer.hpp"

#include <nlohmann/json.hpp>
#include <yaml-cpp/emitter.h>

#include "config/job_reader.hpp"
#include "hooks/catalog/catalog.hpp"

namespace ddpd::config {
namespace {

// Quoted throughout, so that other YAML readers also take 007 for text.
void put(YAML::Emitter& out, const std::string& key, const std::string& text) {
  out << key << YAML::DoubleQuoted << text;
}

void put_json(YAML::Emitter& out, const std::string& key, const std::string& object) {
  out << key << YAML::Flow << YAML::BeginMap;
  const auto values = nlohmann::json::parse(object);
  for (const auto& [name, value] : values.items()) {
    if (value.is_string()) {
      put(out, name, value.get<std::string>());
    } else if (value.is_null()) {
      out << name << YAML::Null;
    } else {
      out << name << value.dump();
    }
  }
  out << YAML::EndMap;
}

}  // namespace

std::string to_yaml(const JobSpec& job) {
  YAML::Emitter out;
  out << YAML::BeginMap << "version" << kJobFormat;
  put(out, "name", job.name);
  out << "command" << YAML::Flow << YAML::BeginSeq;
  for (const std::string& word : job.command) out << YAML::DoubleQuoted << word;
  out << YAML::EndSeq;
  put(out, "workdir", job.workdir);
  out << "env" << YAML::BeginMap;
  for (const auto& [name, value] : job.env) put(out, name, value);
  out << YAML::EndMap;
  out << "workers_per_node" << job.workers_per_node << "backend" << job.backend;

  out << "hook" << YAML::BeginMap << "name" << job.plan.hook;
  for (const catalog::Option& option : catalog::entry_of(job.plan.hook).options) {
    const auto found = job.plan.options.find(std::string(option.name));
    if (found == job.plan.options.end()) continue;
    if (option.type == catalog::Type::kArguments) {
      put_json(out, found->first, found->second);
    } else {
      put(out, found->first, found->second);
    }
  }
  out << YAML::EndMap << "script_hook" << job.plan.script_hook;

  out << "restart" << YAML::BeginMap << "max" << job.restart.max;
  out << "backoff" << exact(job.restart.backoff) << "standby" << job.restart.standby
      << YAML::EndMap;
  out << "stop_grace" << exact(job.stop_grace);
  out << "metrics" << YAML::BeginMap;
  put(out, "listen", job.metrics.listen.text());
  out << YAML::EndMap;
  put(out, "runs_dir", job.runs_dir);
  out << YAML::EndMap << YAML::Newline;
  return out.c_str();
}

}  // namespace ddpd::config
