#pragma once

#include <functional>
#include <map>

#include "daemon/coordinator/messages.hpp"

namespace ddpd {

/// The nodes that the Coordinator has admitted: their numbers, their ranks and their connections.
class NodeTable {
 public:
  struct Node {
    message::Hello hello;  // `node` is filled in by assign_ranks()
    Time heard_at;
    uint64_t sent = 0;
    uint64_t received = 0;
    RankAssignment ranks;
    bool is_in_attempt = false;  // it was sent StartAttempt, and has not sent AttemptDone
    message::Vote::Kind vote = message::Vote::Kind::kPending;

    /// "node 1 (gpu007)"
    std::string name() const;
  };
  using Transport = std::function<void(const message::Envelope<message::ToNode>&)>;

  /// `hosts` are the nodes' names, if those are known beforehand.
  NodeTable(int size, std::vector<std::string> hosts, Transport transport);

  /// Throws std::runtime_error if the numbers in `hello` are out of range.
  void add(const std::string& inbox, const message::Hello& hello, Time now);

  /// The inbox need not be that of an admitted node.
  void send(const std::string& inbox, const message::ToNode& message);
  void broadcast(const message::ToNode& message);

  /// The host of a node that has this number and was heard from since then, or null.
  const std::string* host_of(std::optional<int> number, Time heard_since) const;
  /// Whether the job has all its nodes, counting those that were heard from since then.
  bool is_complete(Time heard_since = Time::min()) const;

  /// Numbers the nodes that have no number, in the order of their host names, and assigns ranks.
  void assign_ranks();

  /// "node 1 (n2), node 3"; or the nodes that have come, while the others' numbers are unknown.
  std::string describe_missing() const;
  /// The names of those that match, shortened if they are many.
  std::string names_of(const std::function<bool(const Node&)>& matches) const;

  std::map<std::string, Node> by_inbox;

 private:
  int size_;
  std::vector<std::string> hosts_;  // by number
  Transport transport_;
};

/// Why a node with `theirs` cannot be in the job of node 0, which has `ours`; empty if it can.
std::string disagreement(const message::Hello& theirs, const message::Hello& ours);

}  // namespace ddpd
