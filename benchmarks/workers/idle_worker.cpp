// Records the series of a typical worker, says when it started, and waits to be stopped.
#include <unistd.h>

#include <cstdio>

#include "metrics/record/series.hpp"

int main() {
  using ddpd::Family;
  using ddpd::Series;
  const uint64_t started = ddpd::monotonic_ns();
  const auto hook = {"ResNet", "allreduce", "gloo_dense_allreduce"};
  for (uint64_t nanoseconds = 50'000; nanoseconds < 1'000'000'000;
       nanoseconds += nanoseconds / 100) {
    Series(Family::kHookDuration, hook).observe(nanoseconds);
    Series(Family::kStepDuration, {"ResNet"}).observe(nanoseconds);
    for (const char* phase : {"forward", "backward"})
      Series(Family::kPhaseDuration, {"ResNet", phase}).observe(nanoseconds);
    for (const Family bytes : {Family::kHookGradientBytes, Family::kHookSentBytes})
      Series(bytes, hook).add(nanoseconds);
    for (const char* source : {"gradients", "buffers"})
      Series(Family::kCommWait, {source}).add(nanoseconds);
  }
  Series(Family::kHookErrors, hook).add(0);
  ddpd_note_progress();
  std::printf("started %lu\n", started);
  std::fflush(stdout);
  ::pause();
}
