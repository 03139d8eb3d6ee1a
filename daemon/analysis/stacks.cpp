#include "daemon/analysis/stacks.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/text.hpp"

namespace ddpd {
namespace {

void merge_thread(std::vector<ThreadStack>& threads, const ThreadStack& thread) {
  const auto known = std::ranges::find(threads, thread.text, &ThreadStack::text);
  if (known == threads.end()) return threads.push_back(thread);
  std::ranges::copy(thread.ranks, std::back_inserter(known->ranks));
}

// "rank 2", or "ranks 0-3, 7".
std::string ranges_of(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    ranges.push_back(last == first ? std::to_string(ranks[first])
                                   : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(ranges, ", "));
}

}  // namespace

void MergedStacks::add(int rank, std::string_view answer) {
  for (const std::string& thread : split(answer, '\f')) {
    if (!thread.empty()) merge_thread(threads, {thread, {rank}});
  }
}

void MergedStacks::add(const MergedStacks& more) {
  for (const ThreadStack& thread : more.threads) merge_thread(threads, thread);
  std::ranges::copy(more.silent_ranks, std::back_inserter(silent_ranks));
}

std::string MergedStacks::text() const {
  std::vector<ThreadStack> sorted = threads;
  std::ranges::stable_sort(sorted, {}, [](const ThreadStack& thread) {
    return std::pair(!thread.text.starts_with("MainThread"), thread.ranks.size());
  });
  std::string text;
  for (const ThreadStack& thread : sorted) {
    text += (text.empty() ? "" : "\n") + ranges_of(thread.ranks) + ": ";
    for (const std::string& line : split(trimmed(thread.text), '\n'))
      text += printable(line) + "\n";
  }
  if (silent_ranks.empty()) return text;
  return fmt::format(
      "{}{}No answer from {}. A rank cannot answer if it is stopped, has not imported torch, or is "
      "no Python program. If a native call holds the GIL, its stacks go to its log instead.\n",
      text, text.empty() ? "" : "\n", ranges_of(silent_ranks));
}

}  // namespace ddpd
