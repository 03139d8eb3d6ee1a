#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "metrics/export/scrape.hpp"
#include "metrics/record/internal.hpp"

namespace ddpd {

/// The recorder and its reader, in one process.
class Recorder : public testing::Test {
 protected:
  Recorder() {
    job.add(0, "0");
    start_attempt();
  }
  ~Recorder() override { detach(); }

  void start_attempt() {
    detach();
    auto region = std::make_unique<WorkerRegions>();
    recorder::attached =
        static_cast<region::Region*>(::mmap(nullptr, sizeof(region::Region), PROT_READ | PROT_WRITE,
                                            MAP_SHARED, region->memory().fd(), 0));
    job.set_region(0, std::move(region));
  }

  static void detach() {
    if (recorder::attached != nullptr)
      ::munmap(std::exchange(recorder::attached, nullptr), sizeof(region::Region));
  }

  Measurements read() { return job.snapshot().workers.at(0).measured; }
  Distribution span(const std::string& type, const std::string& name) {
    return read().histograms[{Family::kSpanDuration, {type, name}}];
  }
  uint64_t misuse(const std::string& reason) {
    return read().scalars[{Family::kSpanMisuse, {reason}}];
  }
  std::string page() { return render_metrics(std::array{job.snapshot()}); }

  JobMetrics job{JobInfo{"job"}};
};

}  // namespace ddpd
