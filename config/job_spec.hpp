#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/address.hpp"
#include "common/duration.hpp"
#include "common/environment.hpp"
#include "hooks/catalog/plan.hpp"

namespace ddpd {

struct RestartSpec {
  int max = 0;
  Duration backoff = std::chrono::seconds(1);
  bool standby = false;
};

struct MetricsSpec {
  Address listen{"127.0.0.1", 9477};
};

/// A job, validated and with every default filled in. docs/configuration.md explains the keys.
struct JobSpec {
  std::string name;
  std::vector<std::string> command;
  std::filesystem::path program;  // where command[0] was found
  std::filesystem::path workdir;
  Environment env;
  int workers_per_node = 1;
  std::string backend = "auto";
  Plan plan;
  RestartSpec restart;
  Duration stop_grace = std::chrono::seconds(30);
  MetricsSpec metrics;
  std::filesystem::path runs_dir;
};

}  // namespace ddpd
