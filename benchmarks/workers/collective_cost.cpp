// The cost of timing a collective: an allreduce and its wait, on a backend that does nothing.
#include <benchmark/benchmark.h>

#include "worker/attach/collective_observer.hpp"

namespace {

class Finished final : public c10d::Work {
 public:
  bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
};

class IdleBackend final : public c10d::Backend {
 public:
  IdleBackend() : Backend(0, 1) {}

  // NOLINTNEXTLINE(readability-const-return-type): as torch declares it
  const std::string getBackendName() const override { return "idle"; }
  ddpd::WorkPtr allreduce(std::vector<at::Tensor>& /*tensors*/,
                          const c10d::AllreduceOptions& /*options*/) override {
    return c10::make_intrusive<Finished>();
  }
};

void all_reduce(benchmark::State& state, bool is_observed) {
  ddpd::observe_collectives();
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(0, 1);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, c10::make_intrusive<IdleBackend>());
  std::vector tensors{at::ones({16})};
  const c10::impl::ExcludeDispatchKeyGuard guard(
      is_observed ? c10::DispatchKeySet() : c10::DispatchKeySet(c10::DispatchKey::BackendSelect));
  for ([[maybe_unused]] auto iteration : state) group->allreduce(tensors)->wait();
}

void peer(benchmark::State& state) { all_reduce(state, /*is_observed=*/false); }
void ours(benchmark::State& state) { all_reduce(state, /*is_observed=*/true); }

}  // namespace

BENCHMARK(peer);
BENCHMARK(ours);
