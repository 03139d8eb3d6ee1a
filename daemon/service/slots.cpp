#include "daemon/service/slots.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "common/text.hpp"

namespace ddpd {
namespace {

bool has_gpu(const std::vector<std::string>& gpus, const std::string& gpu) {
  return std::ranges::find(gpus, gpu) != gpus.end();
}

}  // namespace

std::string Slots::why_never(const Need& need) const {
  if (need.workers > spec_.workers)
    return fmt::format("it has {} workers, and slots.workers is {}", need.workers, spec_.workers);
  if (spec_.gpus.empty()) return "";
  if (!need.gpus && need.workers > std::ssize(spec_.gpus)) {
    return fmt::format(
        "its {} workers take a GPU each, and slots.gpus has {}; to share GPUs or use none, set "
        "CUDA_VISIBLE_DEVICES in its env",
        need.workers, spec_.gpus.size());
  }
  for (const std::string& gpu : need.gpus.value_or(std::vector<std::string>())) {
    if (!has_gpu(spec_.gpus, gpu))
      return fmt::format("its CUDA_VISIBLE_DEVICES has {}, which is not in slots.gpus",
                         in_quotes(gpu));
  }
  return "";
}

bool Slots::take(uint64_t job, const Need& need) {
  int free_workers = spec_.workers;
  std::vector<std::string> free = spec_.gpus;
  for (const Need& held : std::views::values(held_)) {
    free_workers -= held.workers;
    if (held.gpus)
      std::erase_if(free, [&](const std::string& gpu) { return has_gpu(*held.gpus, gpu); });
  }
  if (need.workers > free_workers) return false;

  Need taken = need;
  if (!spec_.gpus.empty() && need.gpus) {
    if (!std::ranges::all_of(*need.gpus,
                             [&](const std::string& gpu) { return has_gpu(free, gpu); }))
      return false;
  } else if (!spec_.gpus.empty()) {
    if (need.workers > std::ssize(free)) return false;
    taken.gpus.emplace(free.begin(), free.begin() + need.workers);
  }
  held_[job] = std::move(taken);
  return true;
}

std::optional<std::string> Slots::devices_of(uint64_t job) const {
  const auto& gpus = held_.at(job).gpus;
  return gpus ? std::optional(fmt::to_string(fmt::join(*gpus, ","))) : std::nullopt;
}

}  // namespace ddpd
