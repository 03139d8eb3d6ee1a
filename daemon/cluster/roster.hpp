#pragma once

#include <map>

#include "daemon/cluster/protocol.hpp"
#include "daemon/stalls/standing.hpp"

namespace ddpd::cluster {

/// The nodes that the Leader has let in, and their numbers.
class Roster {
 public:
  struct Node {
    Json hello;
    std::optional<int> number;
    Time heard_at;
    Share share;
    bool is_working = false;  // on an attempt, of which it has not reported the end

    std::vector<Standing> standings;  // of its processes that make no steps

    std::string host() const { return hello.at("host"); }

    /// "node 1 (gpu007)"
    std::string name() const;
  };

  /// Why a node may not come in.
  struct Refusal {
    enum class Kind { kOtherJob, kMismatch, kNoRoom };
    Kind kind;
    std::string text;
  };

  /// `names` are the nodes' own, if they are known beforehand.
  Roster(int size, std::vector<std::string> names) : size_(size), names_(std::move(names)) {
    names_.resize(size);
  }

  /// Whether the hello fits `ours`, which is node 0's.
  static std::optional<Refusal> mismatch(const Json& hello, const Json& ours);

  /// Whether another node, which has been heard since `alive_since`, has the place that it wants.
  std::optional<Refusal> rival_of(const Json& hello, Time alive_since) const;

  void add(const Json& hello, Time now);

  /// Gives numbers to those that have none, in the order of their hosts' names, and shares to all.
  void share_out();

  bool is_complete() const { return std::ssize(nodes) == size_; }

  /// "node 1 (n2), node 3"; or who has come, while the others' numbers are not known.
  std::string describe_missing() const;

  std::map<std::string, Node> nodes;  // by inbox

 private:
  int size_;
  std::vector<std::string> names_;
};

}  // namespace ddpd::cluster
