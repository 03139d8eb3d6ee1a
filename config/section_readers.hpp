#pragma once

#include "config/field.hpp"
#include "config/job_spec.hpp"

// Readers for the maps and lists within a job's file. Every function here throws UsageError.
namespace ddpd::config {

RestartSpec read_restart(const Field& field, const std::vector<std::string>& command);
RendezvousSpec read_rendezvous(const Field& field, std::optional<int> nodes);
KeepSpec read_keep(const Field& field);
StallSpec read_stall(const Field& field);
GuardSpec read_guard(const Field& field);
ConsoleSpec read_console(const Field& field);
LogsSpec read_logs(const Field& field);  // also for a service's file
MetricsSpec read_metrics(const Field& field);
std::set<int> read_stop_signals(const Field& field);

}  // namespace ddpd::config
