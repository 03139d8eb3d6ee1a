#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// SLURM's short forms of lists. Readers give nothing for text that they cannot read, or that stands
// for more than kMostNodes items. It needs only the standard library, since workers load it too.
namespace ddpd {

inline constexpr size_t kMostNodes = 65536;

/// SLURM_STEP_ID in salloc's shell, which has a step's variables but is one process.
inline constexpr std::string_view kInteractiveStep = "4294967290";

/// "a,gpu[001-003,007]", as `scontrol show hostnames` expands it.
std::optional<std::vector<std::string>> expand_node_list(std::string_view list);

/// "2(x3),1" is 2, 2, 2 and 1.
std::optional<std::vector<int>> expand_counts(std::string_view list);
std::string abridge_counts(const std::vector<int>& counts);

}  // namespace ddpd
