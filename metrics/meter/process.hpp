#pragma once

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "metrics/meter/meter.hpp"
#include "metrics/meter/sequencer.hpp"
#include "metrics/record/region.hpp"

namespace ddpd::meter {

/// What lies behind the C ABI.
struct Process {
  Sequencer sequencer;
  std::optional<Meter> meter;  // none without a daemon
  std::map<std::string, int> names;
  pid_t owner = ::getpid();
  uint32_t models = 0;
  std::atomic<uint64_t> buckets = 0;
};

// Never destroyed, since a hook's thread may outlive the statics.
inline Process& process() {
  static Process* const only = [] {
    auto* made = new Process;
    if (auto* progress = static_cast<region::Progress*>(ddpd_progress()))
      made->meter.emplace(*progress, std::getenv(region::kPerBucketVariable) != nullptr);
    const auto unlock = [] { process().sequencer.mutex().unlock(); };
    ::pthread_atfork([] { process().sequencer.mutex().lock(); }, unlock, unlock);
    return made;
  }();
  return *only;
}

}  // namespace ddpd::meter
