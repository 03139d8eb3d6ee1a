#pragma once

#include <map>
#include <string>
#include <vector>

#include "protocol/progress.hpp"
#include "protocol/script_status.hpp"

namespace ddpd {

/// How far a worker has come in one process group. See region::GroupSlot.
struct GroupPosition {
  int rank = 0;
  int size = 0;
  uint64_t sequence = 0;
  uint64_t launched = 0;
  std::vector<region::Signature> signatures;  // of the last that it has launched, the latest first

  /// Returns that of a collective, counted from 1; an empty one if it is unknown.
  region::Signature signature_of(uint64_t number) const {
    return number <= launched && launched - number < signatures.size()
               ? signatures[launched - number]
               : region::Signature();
  }
};

/// The collective that a worker waits for. See region::AwaitedCollective.
struct Awaited {
  region::Op op = region::Op::kNone;
  uint64_t group = 0;
  std::string group_label;
  uint64_t sequence = 0;
  int peer = -1;
};

/// What a worker's script is doing. See region::ScriptStatus and region::Collectives.
struct ScriptSample {
  region::ScriptState state = region::ScriptState::kRunning;
  PeerError peer_error = PeerError::kNone;
  bool is_rank = true;  // false until it has made a process group
  std::string line;     // empty unless the latest request for it has been answered
  std::string exception;
  bool has_other_threads = true;  // as of its latest answer
  bool has_uncounted_collectives = false;
  bool may_communicate_in_background = false;  // it has, or has a thread that is no daemon
  bool has_open_sends = false;
  bool has_open_receives = false;
};

/// A sample of a worker's heartbeat, current wait, and position in each model and group.
struct ProgressSample {
  uint64_t beats = 0;
  uint64_t progress = 0;  // changes whenever the worker finishes a step
  region::Wait wait;
  uint64_t awaited_model = 0;
  std::map<uint64_t, region::StepPosition> positions;  // by model
  Awaited collective;
  std::map<uint64_t, GroupPosition> groups;  // by key
  ScriptSample script;
};

}  // namespace ddpd
