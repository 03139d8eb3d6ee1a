#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "protocol/peer_error.hpp"

// The part of a region in which a worker describes its script: where it is, why it has failed, and
// what the guard and ddpd.keep() have to report.
namespace ddpd::region {

enum class ScriptState : uint8_t {
  kRunning,
  kInitializingGroup,     // it waits for the other ranks, in init_process_group() or new_group()
  kEvaluatingThroughDdp,  // DDP's latest forward pass was without gradients, or in eval() mode
  kEnded,                 // its last line has run, and the interpreter is exiting
};

/// What the daemon can ask a worker for. They are bits, so that several can be due at once.
enum Request : uint32_t {
  kLine = 1,
  kStacks = 2,
};

/// The daemon increments `wanted`. The worker writes its answer, and then copies that number.
struct RequestCounter {
  std::atomic<uint32_t> wanted;
  std::atomic<uint32_t> answered;
};

/// How far a worker is with handing over what ddpd.keep() was given. Only the daemon sets kWanted.
enum class Handover : uint8_t {
  kNone,
  kOffered,  // it has state to hand over
  kWanted,
  kStarted,
  kDone,
};

inline constexpr size_t kLineBytes = 256;  // these two include the closing NUL
inline constexpr size_t kStacksBytes = 64 << 10;

/// The reports of the guard and of ddpd.keep(), as lines of JSON in a ring buffer. `written` counts
/// only complete lines.
struct ReportRing {
  std::atomic<uint64_t> written;
  std::array<char, 512 << 10> bytes;
};

struct ScriptStatus {
  std::atomic<ScriptState> state;
  std::atomic<PeerError> peer_error;  // the first since its last step
  std::atomic<uint64_t> ended_monotonic_ns;

  RequestCounter line_request;
  std::array<char, kLineBytes> line;       // the script's file and line, on the training thread
  std::array<char, kLineBytes> exception;  // the one that this thread is handling, or has died of
  std::atomic<bool> has_other_threads;
  std::atomic<bool> has_non_daemon_threads;  // among those

  RequestCounter stacks_request;
  std::array<char, kStacksBytes> stacks;  // with a form feed after each thread's

  std::atomic<Handover> handover;
  ReportRing reports;
};

}  // namespace ddpd::region
