#include "ddpd/distributed.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <csignal>

#include "comm/compat/nccl.hpp"
#include "common/unique_fd.hpp"
#include "common/warn.hpp"
#include "protocol/variables.hpp"
#include "worker/attach/collective_observer.hpp"
#include "worker/bootstrap/placement.hpp"
#include "worker/bootstrap/store_host.hpp"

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

// Forks the store host of protocol/store_host.hpp. Returns a socket to it, if its store listens.
std::optional<int> fork_store_host(const std::string& address, c10d::TCPStoreOptions options) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  const pid_t child = checked(::fork(), "cannot start the store's process");
  if (child == 0) {
    try {
      ddpd_become_store_host(ends[1]);
      options.isServer = true;
      const auto store = c10::make_intrusive<c10d::TCPStore>(address, options);
      ::send(ends[1], "+", 1, 0);
      ddpd_keep_store(ends[1], options.port);
    } catch (...) {
      ::_exit(1);
    }
  }
  ::close(ends[1]);
  ::waitpid(child, nullptr, 0);
  char answer = 0;
  if (TEMP_FAILURE_RETRY(::read(ends[0], &answer, 1)) != 1) return std::nullopt;
  return ends[0];  // it stays open until we exit
}

StorePtr open_store(Environment& env, World world) {
  if (world.world_size == 1) return c10::make_intrusive<c10d::HashStore>();
  const bool launcher_hosts_it = env["TORCHELASTIC_USE_AGENT_STORE"] == "True";
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(std::stoi(env["MASTER_PORT"])),
                                .waitWorkers = false,
                                .timeout = kBackendDefaultTimeout};
  std::optional<int> host;
  if (world.rank == 0 && !launcher_hosts_it) {
    const bool is_under_ddpd = env.contains(variable::kHook);
    if (is_under_ddpd) host = fork_store_host(env["MASTER_ADDR"], options);
    options.isServer = !host;
  }
  const std::unique_ptr<void, void (*)(void*)> watch(host ? ddpd_watch_store_host(*host) : nullptr,
                                                     ddpd_unwatch_store_host);
  // Each attempt has its own prefix, since torchrun's store outlives an attempt.
  return c10::make_intrusive<c10d::PrefixStore>(
      "attempt-" + env["TORCHELASTIC_RESTART_COUNT"],
      c10::make_intrusive<c10d::TCPStore>(env["MASTER_ADDR"], options));
}

// Gloo's write to a dead peer would otherwise end the process, with no exception and no message.
void ignore_sigpipe_unless_handled() {
  struct sigaction action{};
  if (::sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL)
    std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

World init_distributed(std::optional<int> port,
                       std::optional<RankAndWorldSize> rank_and_world_size) {
  if (const GroupPtr group = default_group()) return {group->getSize(), group->getRank()};

  ignore_sigpipe_unless_handled();
  for (const auto& [name, value] : place(current_environment(), port, rank_and_world_size)) {
    ::setenv(name.c_str(), value.c_str(), /*overwrite=*/1);
  }
  Environment env = current_environment();
  const World world{std::stoi(env["WORLD_SIZE"]), std::stoi(env["RANK"])};
  const StorePtr store = open_store(env, world);  // it may fork, so before CUDA is asked
  const std::string obstacle =
      env[variable::kBackend] == "gloo" ? "unwanted" : compat::obstacle_to_nccl();
  if (env[variable::kBackend] == "nccl" && !obstacle.empty())
    throw std::runtime_error("ddpd.init_distributed: the job's backend is nccl, but " + obstacle);
  const GlooPtr gloo =
      compat::connect_gloo(store, "gloo", world.rank, world.world_size, compat::default_devices(),
                           kBackendDefaultTimeout, kGlooThreads);
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(store, world.rank, world.world_size);
  group->setDefaultBackend(c10d::ProcessGroup::BackendType::GLOO);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::BackendType::GLOO, gloo);
  // This is also a barrier: rank 0 may host the store, and must not exit while another rank needs
  // it.
  std::vector shares_gpu{
      at::full({1}, obstacle.empty() && local_rank() != local_device().index() ? 1 : 0)};
  gloo->allreduce(shares_gpu)->wait();
  if (shares_gpu.front().is_nonzero()) {
    const std::string why = "some ranks share a GPU, which NCCL does not allow";
    if (env[variable::kBackend] == "nccl")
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

void set_default_group(GroupPtr group) {
  the_group() = std::move(group);
  observe_collectives();
}

}  // namespace ddpd
