#include "daemon/coordinator/stall_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"

namespace ddpd {

std::string names_of(std::span<const RankStatus* const> ranks) {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const RankStatus* one : ranks) names.push_back(one->id.name());
  return join_truncated(names);
}

std::string name_with_host(const RankStatus& rank) {
  return fmt::format("{} on {}", rank.id.name(), printable(rank.host));
}

std::string describe_wait(const RankStatus& waiter) {
  using region::Source;
  if (waiter.waits_in == Source::kGradients) return "the reduction of gradients";
  if (waiter.waits_in == Source::kBuffers) return "DDP's broadcast";
  if (waiter.is_initializing())
    return waiter.script.is_rank ? "init_process_group or new_group" : "init_process_group";
  const char* whose = waiter.waits_in == Source::kModel ? "a collective of the step"
                                                        : "a collective outside the step";
  if (waiter.collective.op == region::Op::kNone) return whose;
  return fmt::format("{} ({})", whose, region::name_of(waiter.collective.op));
}

std::string describe_state(const RankStatus& rank) {
  if (rank.state == RankStatus::State::kGone) return ": it has exited";
  if (rank.script.state == region::ScriptState::kEnded) return ": its script has ended";
  return rank.state == RankStatus::State::kFrozen ? ": it is stopped or frozen" : "";
}

std::string describe_groups(const RankStatuses& ranks, const char* separator,
                            const std::function<std::string(const RankStatus&)>& describe) {
  constexpr size_t kMaxGroups = 6;
  std::map<std::string, RankStatuses> groups;
  for (const RankStatus* one : ranks) groups[describe(*one)].push_back(one);
  groups.erase("");
  std::string text;
  for (size_t count = 0; const auto& [description, members] : groups) {
    if (++count > kMaxGroups)
      return fmt::format("{}; and {} more", text, groups.size() - kMaxGroups);
    text += fmt::format("{}{}{}{}", text.empty() ? "" : "; ", description, separator,
                        names_of(members));
  }
  return text;
}

std::string describe_scripts(const RankStatuses& ranks) {
  const std::string lines = describe_groups(ranks, " on ", [](const RankStatus& one) {
    return one.script.line.empty() ? "" : "at " + printable(one.script.line);
  });
  std::string text = lines.empty() ? "" : ". The script is " + lines;
  const auto raised = std::ranges::find_if(
      ranks, [](const RankStatus* one) { return !one->script.exception.empty(); });
  if (raised != ranks.end())
    text += fmt::format(". On {} it has raised {}", (*raised)->id.name(),
                        printable((*raised)->script.exception));
  return text;
}

}  // namespace ddpd
