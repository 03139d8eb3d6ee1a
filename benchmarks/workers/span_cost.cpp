#include <benchmark/benchmark.h>

#include <chrono>

#include "ddpd/record.hpp"

namespace {

void peer(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    const auto start = std::chrono::steady_clock::now();
    benchmark::DoNotOptimize(std::chrono::steady_clock::now() - start);
  }
}

void ours(benchmark::State& state) {
  if (ddpd_attached() == 0) state.SkipWithError("there is no daemon, so nothing would be recorded");
  for ([[maybe_unused]] auto _ : state) {
    ddpd::record_start("hook", "1207,3", "gloo_dense_allreduce");
    ddpd::record_end("hook", "1207,3");
  }
}

BENCHMARK(peer);
BENCHMARK(ours);

}  // namespace
