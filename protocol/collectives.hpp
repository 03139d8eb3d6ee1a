#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// The part of a region that says how far a worker has come in each process group.
namespace ddpd::region {

/// The kinds of c10d's operations. The names are the values of a collective's `op` label.
enum class Op : uint8_t {
  kNone,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kAllToAll,
  kBarrier,
  kSend,
  kRecv,
  kOther,
};
inline constexpr std::array kOpNames{
    "",        "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "gather",
    "scatter", "all_to_all", "barrier",    "send",           "recv",      "other"};

/// `op` may be any value, as one from a damaged region.
constexpr const char* name_of(Op op) {
  return static_cast<size_t>(op) < kOpNames.size() ? kOpNames[static_cast<size_t>(op)] : "other";
}

/// These involve only two ranks, so they take no place in their group's sequence.
constexpr bool is_point_to_point(Op op) { return op == Op::kSend || op == Op::kRecv; }

inline constexpr size_t kMaxGroupSlots = 64;
inline constexpr size_t kGroupLabelBytes = 64;  // with the closing NUL

/// What all ranks must agree on for one collective. `bytes` is 0 if their sizes may differ.
struct Signature {
  uint64_t op : 8 = 0;
  uint64_t bytes : 56 = 0;

  bool operator==(const Signature&) const = default;
};
inline constexpr size_t kKeptSignatures = 32;

struct GroupSlot {
  std::atomic<uint64_t> group;  // a key that all its ranks share; 0 if the slot is free
  std::atomic<int32_t> rank;    // this worker's, within the group
  std::atomic<int32_t> size;
  std::atomic<uint64_t> sequence;  // the number of its collectives that this worker has started
  std::atomic<uint64_t> launched;  // the same for its host, which may be ahead of its device
  std::array<std::atomic<Signature>, kKeptSignatures> signatures;  // a ring buffer, by `launched`
  std::array<char, kGroupLabelBytes> label;
};

/// The collective that a worker waits for. It is valid while `op` is not kNone.
struct AwaitedCollective {
  std::atomic<Op> op;
  std::atomic<int32_t> peer;  // of a send or a receive, within the group; -1 for any
  std::atomic<uint64_t> group;
  std::atomic<uint64_t> sequence;  // counted from 1
};

struct Collectives {
  AwaitedCollective awaited;
  std::atomic<int32_t> open_sends;  // launched in any group, and not known to be complete
  std::atomic<int32_t> open_receives;
  std::atomic<bool> has_uncounted;  // some were captured into a graph, whose replays are not seen
  std::atomic<bool> is_used_in_background;  // by another thread than the training thread
  std::array<GroupSlot, kMaxGroupSlots> group_slots;
};

}  // namespace ddpd::region
