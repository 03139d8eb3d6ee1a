#include "daemon/cluster/roster.hpp"

#include <fmt/format.h>

#include <set>

#include "common/node_list.hpp"
#include "common/text.hpp"

namespace ddpd::cluster {
namespace {

std::string node_name(int number, const std::string& host) {
  return fmt::format("node {}{}", number, host.empty() ? "" : " (" + printable(host) + ")");
}

std::optional<int> number_in(const Json& hello) {
  return hello.at("node").is_null() ? std::nullopt : std::optional(hello.at("node").get<int>());
}

}  // namespace

std::string Roster::Node::name() const {
  return number ? node_name(*number, host()) : printable(host());
}

std::optional<Roster::Refusal> Roster::mismatch(const Json& hello, const Json& ours) {
  const auto both = [&](const char* what, const Json& theirs, const Json& own) {
    return printable(fmt::format("{} has {} {}, but node 0 ({}) has {}",
                                 hello.at("host").get<std::string>(), what, trimmed(dump(theirs)),
                                 ours.at("host").get<std::string>(), trimmed(dump(own))));
  };
  if (hello.at("id") != ours.at("id"))
    return Refusal{Refusal::Kind::kOtherJob,
                   "two jobs meet at one endpoint: " + both("job", hello.at("id"), ours.at("id"))};
  const auto differs = [&](const char* what, const Json& theirs, const Json& own) {
    return Refusal{Refusal::Kind::kMismatch, "the nodes disagree: " + both(what, theirs, own)};
  };
  for (const char* key : {"protocol", "nodes", "restart.max", "rendezvous.lost_after"}) {
    if (hello.at(key) != ours.at(key)) return differs(key, hello.at(key), ours.at(key));
  }
  // Each lists the hook that it started with, and that after live switches.
  const Json& hooks = hello.at("hooks");
  if (std::ranges::find_first_of(hooks, ours.at("hooks")) == hooks.end())
    return differs("hook", hooks.back(), ours.at("hooks").back());
  if (hello.at("script_hook") != ours.at("script_hook"))
    return differs("script_hook", hello.at("script_hook"), ours.at("script_hook"));
  return std::nullopt;
}

std::optional<Roster::Refusal> Roster::rival_of(const Json& hello, Time alive_since) const {
  const std::optional<int> wanted = number_in(hello);
  const std::string host = printable(hello.at("host").get<std::string>());
  int alive = 0;
  for (const auto& [inbox, node] : nodes) {
    if (node.heard_at < alive_since) continue;
    ++alive;
    if (wanted && node.number == wanted)
      return Refusal{Refusal::Kind::kMismatch, fmt::format("both {} and {} have node rank {}",
                                                           printable(node.host()), host, *wanted)};
  }
  if (alive < size_) return std::nullopt;
  return Refusal{Refusal::Kind::kNoRoom,
                 fmt::format("{} is one too many: the job has its {} nodes", host, size_)};
}

void Roster::add(const Json& hello, Time now) {
  const std::optional<int> number = number_in(hello);
  const int workers = hello.at("workers");
  if (number >= size_ || (number && *number < 0) || workers < 1 || workers > kMostWorkers ||
      hello.at("attempts").get<uint32_t>() > 1U << 30U)
    throw std::runtime_error("its numbers are out of range");
  for (const char* key : {"host", "address", "role", "run", "daemon"})
    hello.at(key).get<std::string>();
  nodes[hello.at("from")] = {hello, number, now};
}

void Roster::share_out() {
  std::vector<Node*> ordered(size_);
  std::multimap<std::string, Node*> unnumbered;
  for (auto& [inbox, node] : nodes) {
    if (node.number) {
      ordered[*node.number] = &node;
    } else {
      unnumbered.emplace(node.host(), &node);
    }
  }
  std::vector<int> counts;
  std::map<std::string, int> role_sizes;
  int ranks = 0;
  for (int number = 0; number < size_; ++number) {
    if (ordered[number] == nullptr)
      ordered[number] = unnumbered.extract(unnumbered.begin()).mapped();
    Node& node = *ordered[number];
    int& role_size = role_sizes[node.hello.at("role")];
    node.number = number;
    node.share = {
        .node = number, .nodes = size_, .first_rank = ranks, .first_role_rank = role_size};
    names_[number] = node.host();
    ranks += counts.emplace_back(node.hello.at("workers"));
    role_size += counts.back();
  }
  const std::string abridged = abridge_counts(counts);
  for (Node* node : ordered) {
    node->share.world_size = ranks;
    node->share.role_size = role_sizes[node->hello.at("role")];
    node->share.counts = abridged;
  }
}

std::string Roster::describe_missing() const {
  std::set<std::optional<int>> numbers;
  std::vector<std::string> names;
  for (const auto& [inbox, node] : nodes) {
    numbers.insert(node.number);
    names.push_back(printable(node.host()));
  }
  if (numbers.contains(std::nullopt))
    return fmt::format("{} of {} nodes; there are only {}", size_ - std::ssize(nodes), size_,
                       some_of(names));
  names.clear();
  for (int number = 0; number < size_; ++number) {
    if (!numbers.contains(number)) names.push_back(node_name(number, names_[number]));
  }
  return some_of(names);
}

}  // namespace ddpd::cluster
