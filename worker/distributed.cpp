#include "ddpd/distributed.hpp"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "hooks/compat/nccl.hpp"
#include "hooks/warn.hpp"
#include "worker/placement.hpp"

namespace ddpd {
namespace {

constexpr int kGlooThreads = 2;  // as in Python

// Never destroyed: Gloo's threads cannot be joined safely while the statics are being torn down.
GroupPtr& the_group() {
  static auto* const group = new GroupPtr;
  return *group;
}

int local_rank() {
  const char* text = std::getenv("LOCAL_RANK");
  return text != nullptr ? std::stoi(text) : 0;
}

StorePtr open_store(Environment& env, World world) {
  if (world.world_size == 1) return c10::make_intrusive<c10d::HashStore>();
  const bool launcher_hosts_it = env["TORCHELASTIC_USE_AGENT_STORE"] == "True";
  const c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(std::stoi(env["MASTER_PORT"])),
                                      .isServer = world.rank == 0 && !launcher_hosts_it,
                                      .waitWorkers = false,
                                      .timeout = kBackendDefaultTimeout};
  // torchrun's store outlives an attempt.
  return c10::make_intrusive<c10d::PrefixStore>(
      "attempt-" + env["TORCHELASTIC_RESTART_COUNT"],
      c10::make_intrusive<c10d::TCPStore>(env["MASTER_ADDR"], options));
}

}  // namespace

World init_distributed(std::optional<int> port,
                       std::optional<RankAndWorldSize> rank_and_world_size) {
  if (const GroupPtr group = default_group()) return {group->getSize(), group->getRank()};

  for (const auto& [name, value] : place(current_environment(), port, rank_and_world_size)) {
    ::setenv(name.c_str(), value.c_str(), /*overwrite=*/1);
  }
  Environment env = current_environment();
  const std::string obstacle =
      env["DDPD_BACKEND"] == "gloo" ? "unwanted" : compat::obstacle_to_nccl();
  if (env["DDPD_BACKEND"] == "nccl" && !obstacle.empty())
    throw std::runtime_error("ddpd.init_distributed: the job's backend is nccl, but " + obstacle);
  const World world{std::stoi(env["WORLD_SIZE"]), std::stoi(env["RANK"])};
  const StorePtr store = open_store(env, world);
  const GlooPtr gloo =
      compat::connect_gloo(store, "gloo", world.rank, world.world_size, compat::default_devices(),
                           kBackendDefaultTimeout, kGlooThreads);
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(store, world.rank, world.world_size);
  group->setDefaultBackend(c10d::ProcessGroup::BackendType::GLOO);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::BackendType::GLOO, gloo);
  // As a barrier too: rank 0 hosts the store, and must not end while another still needs it.
  std::vector shares_gpu{
      at::full({1}, obstacle.empty() && local_rank() != local_device().index() ? 1 : 0)};
  gloo->allreduce(shares_gpu)->wait();
  if (shares_gpu.front().is_nonzero()) {
    const std::string why = "some ranks share a GPU, which NCCL does not allow";
    if (env["DDPD_BACKEND"] == "nccl")
      throw std::runtime_error("ddpd.init_distributed: the job's backend is nccl, but " + why);
    warn_once("CUDA tensors go through Gloo, since " + why);
  }
  if (obstacle.empty() && !shares_gpu.front().is_nonzero()) {
    group->setBoundDeviceId(local_device());
    group->setBackend(c10::kCUDA, c10d::ProcessGroup::BackendType::NCCL,
                      compat::make_nccl(store, world.rank, world.world_size));
  } else {
    group->setBackend(c10::kCUDA, c10d::ProcessGroup::BackendType::GLOO, gloo);
  }
  set_default_group(group);
  return world;
}

c10::Device local_device() {
  if (!at::hasCUDA()) return c10::kCPU;
  const auto count = at::detail::getCUDAHooks().deviceCount();
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(local_rank() % count)};
}

GroupPtr default_group() { return the_group(); }

void set_default_group(GroupPtr group) { the_group() = std::move(group); }

}  // namespace ddpd
