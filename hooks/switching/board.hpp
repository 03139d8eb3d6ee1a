#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

// The memory in which one attempt's workers agree to switch hooks. It takes two decisions, each one
// compare-and-swap, and nobody ever waits for anybody: a frozen daemon holds up no step.
//
// Whether. The daemon opens a proposal, under a new generation. At its next step each worker that
// has a model votes. The last to agree commits the proposal; an objection, or the daemon, withdraws
// it.
//
// When. Each model has a Track, which counts the steps that any rank has begun. The first rank to
// begin a step raises that count, and in the same word says which generation the step uses. The
// others find the step begun, and follow.
//
// A job on several nodes has a Board on each. There the daemons commit or withdraw, once they have
// all nodes' votes, and a word in the group's store takes the Track's place: see far_follower.hpp.
namespace ddpd::switching {

inline constexpr const char* kBoardVariable = "DDPD_BOARD";  // as map_inherited() takes it
inline constexpr const char* kSeatVariable = "DDPD_BOARD_SEAT";
inline constexpr uint64_t kMagic = 0x64647062'00000001;

inline constexpr size_t kMostSeats = 4096;
inline constexpr size_t kMostTracks = 4096;
inline constexpr size_t kMostPlanBytes = 64 << 10;

/// Numbers a proposal. Generation 0 is the hook that the workers were started with.
using Generation = uint32_t;

template <size_t Capacity>
struct SharedText {
  std::atomic<uint32_t> size;
  std::array<std::atomic<char>, Capacity> bytes;

  /// Cuts what does not fit.
  void store(std::string_view text) {
    text = text.substr(0, Capacity);
    for (size_t i = 0; i < text.size(); ++i) bytes[i] = text[i];
    size = text.size();
  }

  std::string load() const {
    std::string text(std::min<size_t>(size, Capacity), '\0');
    for (size_t i = 0; i < text.size(); ++i) text[i] = bytes[i];
    return text;
  }
};

struct alignas(8) Agenda {
  Generation committed;
  Generation open;  // 0 if no proposal is

  bool operator==(const Agenda&) const = default;
};

struct PostedPlan {
  std::atomic<Generation> generation;  // 0 while the text is being written
  SharedText<kMostPlanBytes> text;
};

struct Seat {
  std::atomic<uint32_t> processes;  // that have built a model, one after the other
  std::atomic<Generation> agreed;
  std::atomic<Generation> objected;
  std::atomic<Generation> adopted;
  std::atomic<uint64_t> adopted_at_step;
  SharedText<488> objection;
};

struct alignas(64) Track {
  std::atomic<uint64_t> key;
  std::atomic<uint64_t> progress;     // see follower.cpp
  std::atomic<uint64_t> last_switch;  // `progress` as the last switch left it
  std::atomic<uint32_t> members;
  std::atomic<uint32_t> adoptions;  // of all switches by all members
};

struct Board {
  std::atomic<uint64_t> magic;
  std::atomic<uint32_t> seats_used;
  std::atomic<uint32_t> is_one_of_many;
  std::atomic<Agenda> agenda;
  std::array<PostedPlan, 2> plans;  // the committed one, and the open one
  std::array<Seat, kMostSeats> seats;
  std::array<Track, kMostTracks> tracks;
};

static_assert(std::atomic<Agenda>::is_always_lock_free);

}  // namespace ddpd::switching
