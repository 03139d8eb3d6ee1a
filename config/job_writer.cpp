#include "config/job_writer.hpp"

#include <nlohmann/json.hpp>
#include <yaml-cpp/emitter.h>

#include "common/signals.hpp"
#include "config/auto_hook.hpp"
#include "config/job_reader.hpp"
#include "protocol/hook_catalog.hpp"

namespace ddpd::config {
namespace {

// Every string is quoted, so that other YAML readers also read 007 as text.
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

std::string text_of(const StreamChoice& choice) {
  std::string text;
  for (const auto& [rank, streams] : choice.by_local_rank)
    text += (text.empty() ? "" : ",") + std::to_string(rank) + ":" + std::to_string(streams);
  return text.empty() ? std::to_string(choice.for_all) : text;
}

void put_concrete_hook(YAML::Emitter& out, const HookSpec& hook_spec) {
  out << YAML::BeginMap << "name" << hook_spec.name;
  for (const catalog::Option& option : catalog::entry_of(hook_spec.name).options) {
    const auto found = hook_spec.options.find(std::string(option.name));
    if (found == hook_spec.options.end()) continue;
    if (option.type == catalog::Type::kArguments) {
      put_json(out, found->first, found->second);
    } else {
      put(out, found->first, found->second);
    }
  }
  out << YAML::EndMap;
}

void put_hook(YAML::Emitter& out, const HookSpec& hook_spec) {
  if (!is_auto(hook_spec)) return put_concrete_hook(out, hook_spec);
  const AutoHook options = AutoHook::of(hook_spec);
  out << YAML::BeginMap << "name" << hook_spec.name << "allow" << YAML::Flow << YAML::BeginSeq;
  for (const HookSpec& allowed : options.allow) put_concrete_hook(out, allowed);
  out << YAML::EndSeq;
  if (options.max_error) put(out, "max_error", hook_spec.options.at("max_error"));
  out << YAML::EndMap;
}

void put_rendezvous(YAML::Emitter& out, const RendezvousSpec& rendezvous) {
  out << "rendezvous" << YAML::BeginMap;
  if (rendezvous.port) {
    put(out, "endpoint", Address{rendezvous.host, *rendezvous.port}.text());
  } else if (!rendezvous.host.empty()) {
    put(out, "endpoint", rendezvous.host);
  }
  if (rendezvous.node_rank) out << "node_rank" << *rendezvous.node_rank;
  if (!rendezvous.id.empty()) put(out, "id", rendezvous.id);
  if (!rendezvous.local_address.empty()) put(out, "local_address", rendezvous.local_address);
  out << "timeout" << format_duration(rendezvous.timeout) << "lost_after"
      << format_duration(rendezvous.lost_after);
  if (rendezvous.last_call != RendezvousSpec().last_call)
    out << "last_call" << format_duration(rendezvous.last_call);
  if (!rendezvous.secret_file.empty()) put(out, "secret_file", rendezvous.secret_file);
  out << "standalone" << rendezvous.standalone << YAML::EndMap;
}

void put_stall(YAML::Emitter& out, const StallSpec& stall) {
  const auto put_limits = [&out](const auto& limits) {
    out << "warn_after" << format_duration_or_never(limits.warn_after);
    out << "fail_after" << format_duration_or_never(limits.fail_after);
  };
  out << "stall" << YAML::BeginMap;
  put_limits(stall);
  out << "include_script" << stall.include_script << "fail_on_mismatch" << stall.fail_on_mismatch;
  out << "no_progress" << YAML::BeginMap;
  put_limits(stall.no_progress);
  out << YAML::EndMap << YAML::EndMap;
}

void put_console(YAML::Emitter& out, const ConsoleSpec& console) {
  out << "console" << YAML::BeginMap << "local_ranks" << YAML::Flow << YAML::BeginSeq;
  for (const int rank : console.local_ranks) out << rank;
  out << YAML::EndSeq;
  put(out, "redirects", text_of(console.redirects));
  put(out, "tee", text_of(console.tee));
  put(out, "prefix", console.prefix);
  put(out, "terminal", console.terminal);
  out << YAML::EndMap;
}

// Unset keys stay unset, so that a service's own `logs` applies to them.
void put_logs(YAML::Emitter& out, const LogsSpec& logs) {
  if (!logs.max_bytes && !logs.max_files) return;
  out << "logs" << YAML::BeginMap;
  if (logs.max_bytes) out << "max_size" << *logs.max_bytes;
  if (logs.max_files) out << "max_files" << *logs.max_files;
  out << YAML::EndMap;
}

void put_metrics(YAML::Emitter& out, const MetricsSpec& metrics) {
  out << "metrics" << YAML::BeginMap;
  put(out, "listen", metrics.listen.text());
  out << "per_bucket" << metrics.per_bucket << "linger" << format_duration(metrics.linger);
  if (!metrics.device_timing) put(out, "device_timing", "off");
  if (!metrics.discovery_dir.empty()) put(out, "discovery_dir", metrics.discovery_dir);
  if (!metrics.push.empty()) put(out, "push", metrics.push);
  out << YAML::EndMap;
}

}  // namespace

std::string to_yaml(const HookSpec& hook_spec) {
  YAML::Emitter out;
  put_hook(out << YAML::Flow, hook_spec);
  return out.c_str();
}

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
  out << "workers_per_node" << job.workers_per_node;
  if (job.nodes && job.min_nodes) {
    put(out, "nodes", describe_node_range(job.min_nodes, *job.nodes));
  } else if (job.nodes) {
    out << "nodes" << *job.nodes;
  }
  put_rendezvous(out, job.rendezvous);
  put(out, "role", job.role);
  out << "numa_binding" << job.numa_binding << "virtual_local_rank" << job.virtual_local_rank;
  out << "backend" << job.backend;
  put_hook(out << "hook", job.hook_spec);
  out << "script_hook" << job.hook_spec.script_hook;

  out << "restart" << YAML::BeginMap << "max" << job.restart.max;
  out << "backoff" << format_duration(job.restart.backoff) << "standby" << job.restart.standby
      << YAML::EndMap;
  if (!job.keep.dir.empty()) {
    put(out << "keep" << YAML::BeginMap, "dir", job.keep.dir);
    out << "every" << format_duration_or_never(job.keep.every) << YAML::EndMap;
  }
  out << "stop_grace" << format_duration(job.stop_grace);
  out << "stop_signals" << YAML::Flow << YAML::BeginSeq;
  for (const int signal : job.stop_signals) out << signal_name(signal);
  out << YAML::EndSeq;
  put_stall(out, job.stall);
  out << "guard" << YAML::BeginMap;
  put(out, "non_finite", job.guard.non_finite);
  put(out, "replicas", job.guard.replicas);
  out << YAML::EndMap;
  put_console(out, job.console);
  put_logs(out, job.logs);
  put_metrics(out, job.metrics);
  put(out, "runs_dir", job.runs_dir);
  out << YAML::EndMap << YAML::Newline;
  return out.c_str();
}

}  // namespace ddpd::config
