#include "daemon/launch/numa.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "common/files.hpp"
#include "common/usage_error.hpp"

namespace ddpd {
namespace {

// One socket of two NUMA nodes, each with two cores of two threads. GPUs 0 and 1 are near the
// first.
class Numa : public testing::Test {
 public:
  using Cpus = std::vector<std::vector<int>>;

  Numa() {
    EXPECT_NE(::mkdtemp(root_.data()), nullptr);
    for (int gpu = 0; gpu < 3; ++gpu) {
      put(fmt::format("proc/driver/nvidia/gpus/0000:0{}/information", gpu),
          fmt::format("GPU UUID: GPU-{}{}", gpu, gpu));
      put(fmt::format("sys/bus/pci/devices/0000:0{}/numa_node", gpu), std::to_string(gpu / 2));
    }
    put("sys/devices/system/node/node0/cpulist", "0-1,4-5");
    put("sys/devices/system/node/node1/cpulist", "2-3,6-7");
    for (int cpu = 0; cpu < 8; ++cpu) {
      const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
      const std::string core = fmt::format("{},{}", cpu % 4, (cpu % 4) + 4);
      put(folder + "topology/physical_package_id", "0");
      put(folder + "topology/thread_siblings_list", core);
      put(folder + "cache/index3/shared_cpu_list", core);
    }
  }
  ~Numa() override { std::filesystem::remove_all(root_); }

  Cpus bind(const char* mode, int workers, const std::optional<std::string>& visible = {},
            const std::set<int>& allowed = {0, 1, 2, 3, 4, 5, 6, 7}) const {
    return cpus_near_gpus({.workers_per_node = workers, .numa_binding = mode}, visible, allowed,
                          root_);
  }

 private:
  void put(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root_ + "/" + name;
    create_directories(path.parent_path());
    write_atomically(path, text + "\n");
  }

  std::string root_ = testing::TempDir() + "ddpd-numa-XXXXXX";
};

TEST_F(Numa, EachModeGivesCpusNearTheWorkersGpu) {
  EXPECT_EQ(bind("node", 3), (Cpus{{0, 1, 4, 5}, {0, 1, 4, 5}, {2, 3, 6, 7}}));
  EXPECT_EQ(bind("socket", 1), (Cpus{{0, 1, 2, 3, 4, 5, 6, 7}}));
  EXPECT_EQ(bind("exclusive", 3), (Cpus{{0, 4}, {1, 5}, {2, 6, 3, 7}}));
  EXPECT_EQ(bind("core-complex", 3), (Cpus{{0, 4}, {1, 5}, {2, 6}}));
}

TEST_F(Numa, KeepsToTheGpusAndCpusThatTheJobWasGiven) {
  EXPECT_EQ(bind("node", 2, "2,GPU-00", {0, 7}), (Cpus{{7}, {0}}));
  EXPECT_THROW(bind("node", 2, "1"), UsageError);
  EXPECT_THROW(bind("node", 1, "2", {0}), UsageError);
}

}  // namespace
}  // namespace ddpd
