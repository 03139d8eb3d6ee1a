// `average_cost BYTES ROUNDS REPEATS` averages float32 in place, and prints the seconds of one
// average in each round. `communicator` goes the way of a bucket in a training step, from a tensor
// to a completed future. `transport` is the part of that which works on plain memory, as MPI does.
#include <chrono>
#include <iostream>

#include "comm/c10d/communicator.hpp"
#include "ddpd/distributed.hpp"

namespace {

using namespace ddpd;

class Stopwatch {
 public:
  Stopwatch(GroupPtr group, int rounds, int repeats)
      : group_(std::move(group)), rounds_(rounds), repeats_(repeats) {}

  template <typename Work>
  void time(const char* name, const Work& work) const {
    for (int round = -1; round < rounds_; ++round) {  // the first is a warm-up
      work();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < repeats_; ++i) work();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (group_->getRank() == 0 && round >= 0)
        std::cout << name << ' ' << taken.count() / repeats_ << '\n';
    }
  }

 private:
  GroupPtr group_;
  int rounds_;
  int repeats_;
};

void run(std::span<char*> arguments) {
  const double scale = 1.0 / init_distributed().world_size;
  const GroupPtr group = default_group();
  const at::Tensor values = at::randn({std::stol(arguments[1]) / 4});
  const Stopwatch stopwatch(group, std::stoi(arguments[2]), std::stoi(arguments[3]));
  constexpr TransportKind kShm = TransportKind::kShm;

  Communicator communicator;
  const auto finish_step = [&communicator](const FuturePtr& future) {
    communicator.run_postponed();
    future->waitAndThrow();
    communicator.end_step();
  };
  const auto on_transport = [&, host = HostBuffer(values)](Connections& connections) {
    Transport& transport = connections.transport(kShm);
    stopwatch.time("transport",
                   [&] { transport.all_reduce(host.type, host.data, host.count, scale); });
  };
  finish_step(communicator.defer({.group = group, .tensor = values}, kShm, on_transport));
  stopwatch.time("communicator", [&] {
    finish_step(communicator.all_reduce(
        {.group = group, .tensor = values, .scale = scale, .is_postponed = true}, kShm));
  });
  group->barrier()->wait();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(std::span(argv, argc));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
