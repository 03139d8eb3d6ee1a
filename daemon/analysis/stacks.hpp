#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ddpd {

struct ThreadStack {
  std::string text;  // begins with the thread's name
  std::vector<int> ranks;
};

/// The stacks of several ranks, with equal ones merged.
struct MergedStacks {
  /// Takes a rank's answer, which has a form feed after each thread.
  void add(int rank, std::string_view answer);
  void add(const MergedStacks& more);

  /// Lists the main threads first, and of those the rarest. The result is safe for a terminal.
  std::string text() const;

  std::vector<ThreadStack> threads;
  std::vector<int> silent_ranks;  // that have not answered
};

}  // namespace ddpd
