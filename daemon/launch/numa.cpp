#include "daemon/launch/numa.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/host.hpp"
#include "config/values.hpp"

namespace ddpd {
namespace {

namespace fs = std::filesystem;

std::string system_file(const fs::path& path) {
  return std::string(trimmed(read_file(path, 1 << 20)));
}

// "0-3,8"
std::set<int> cpu_list(const std::string& text) {
  std::set<int> cpus;
  for (const std::string& range : split(text, ',')) {
    const std::vector<std::string> ends = split(range, '-');
    for (int cpu = std::stoi(ends.at(0)); cpu <= std::stoi(ends.back()); ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

// The NUMA node of each visible GPU. The driver has a folder for each, named for its place on the
// bus.
std::vector<int> homes_of_gpus(const fs::path& root,
                               const std::optional<std::string>& visible_devices) {
  std::error_code none;
  std::set<fs::path> sorted;
  for (const auto& entry : fs::directory_iterator(root / "proc/driver/nvidia/gpus", none))
    sorted.insert(entry.path());
  const std::vector<fs::path> present(sorted.begin(), sorted.end());
  std::vector<fs::path> visible = visible_devices ? std::vector<fs::path>() : present;
  for (const std::string& name : config::listed_gpus(visible_devices.value_or(""))) {
    const int64_t index = config::parse_integer(name).value_or(-1);
    const auto gpu =
        index >= 0 ? present.begin() + std::min(index, std::ssize(present))
                   : std::ranges::find_if(present, [&name](const fs::path& folder) {
                       return system_file(folder / "information").find(name) != std::string::npos;
                     });
    if (gpu == present.end()) break;
    visible.push_back(*gpu);
  }
  std::vector<int> homes;
  homes.reserve(visible.size());
  for (const fs::path& gpu : visible)  // -1 on a machine with one node
    homes.push_back(std::max(
        0, std::stoi(system_file(root / "sys/bus/pci/devices" / gpu.filename() / "numa_node"))));
  return homes;
}

// Those that have the same text in their file `topic`, by their lowest.
std::vector<std::vector<int>> grouped(const fs::path& root, const std::set<int>& cpus,
                                      const char* topic) {
  std::map<std::string, std::vector<int>> by_text;
  for (const int cpu : cpus)
    by_text[system_file(root / fmt::format("sys/devices/system/cpu/cpu{}", cpu) / topic)].push_back(
        cpu);
  std::vector<std::vector<int>> groups;
  groups.reserve(by_text.size());
  for (auto& [text, group] : by_text) groups.push_back(std::move(group));
  std::ranges::sort(groups);
  return groups;
}

// For the GPU that is number `place` of the `gpus` whose NUMA node has the CPUs `near`.
std::vector<int> choose_cpus(const std::string& mode, const fs::path& root,
                             const std::set<int>& allowed, const std::set<int>& near, size_t place,
                             size_t gpus) {
  if (mode == "socket") {
    for (const auto& socket : grouped(root, allowed, "topology/physical_package_id")) {
      if (std::ranges::find(socket, *near.begin()) != socket.end()) return socket;
    }
  }
  if (mode == "core-complex") {
    const auto complexes = grouped(root, near, "cache/index3/shared_cpu_list");
    return complexes[place % complexes.size()];
  }
  if (mode != "exclusive") return {near.begin(), near.end()};
  const auto cores = grouped(root, near, "topology/thread_siblings_list");
  if (cores.size() < gpus)
    throw std::runtime_error(fmt::format("{} GPUs are near {} cores", gpus, cores.size()));
  std::vector<int> cpus;
  for (size_t core = cores.size() * place / gpus; core < cores.size() * (place + 1) / gpus; ++core)
    cpus.insert(cpus.end(), cores[core].begin(), cores[core].end());
  return cpus;
}

}  // namespace

std::vector<std::vector<int>> cpus_near_gpus(const JobSpec& job,
                                             const std::optional<std::string>& visible_devices,
                                             const std::set<int>& allowed,
                                             const fs::path& root) try {
  const std::vector<int> homes = homes_of_gpus(root, visible_devices);
  if (std::ssize(homes) < job.workers_per_node)
    throw std::runtime_error(
        fmt::format("it puts each worker near its own NVIDIA GPU, but {} workers see {}",
                    job.workers_per_node, homes.size()));
  std::vector<std::vector<int>> chosen;
  for (auto home = homes.begin(); home != homes.begin() + job.workers_per_node; ++home) {
    std::set<int> near =
        cpu_list(system_file(root / fmt::format("sys/devices/system/node/node{}/cpulist", *home)));
    std::erase_if(near, [&allowed](int cpu) { return !allowed.contains(cpu); });
    if (near.empty())
      throw std::runtime_error(fmt::format("the job may use no CPU of NUMA node {}", *home));
    chosen.push_back(choose_cpus(job.numa_binding, root, allowed, near,
                                 std::count(homes.begin(), home, *home),
                                 std::ranges::count(homes, *home)));
  }
  return chosen;
} catch (const std::exception& error) {
  throw UsageError("numa_binding: " + printable(error.what()));
}

std::set<int> allowed_cpus() {
  const std::string status = system_file("/proc/self/status");
  const std::string line = status.substr(status.find(':', status.find("Cpus_allowed_list")) + 1);
  return cpu_list(line.substr(0, line.find('\n')));
}

}  // namespace ddpd
