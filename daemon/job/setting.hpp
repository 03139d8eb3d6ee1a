#pragma once

#include <spdlog/logger.h>

#include "daemon/job/run_folder.hpp"
#include "daemon/output/line_file.hpp"
#include "daemon/report/run_record.hpp"

namespace ddpd {

/// A job, and what the daemon that runs it adds.
struct JobSetting {
  JobSpec spec;
  RunFolder folder;
  Environment inherited;  // under the job's `env`
  std::shared_ptr<spdlog::logger> log;
  bool shows_output = true;  // on the daemon's console
  LogRotation rotation;

  /// What the folder holds of earlier attempts, if the job is being resumed.
  RunRecord earlier;
};

}  // namespace ddpd
