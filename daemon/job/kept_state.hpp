#pragma once

#include "daemon/job/attempt.hpp"
#include "protocol/keep_memory.hpp"

namespace ddpd {

/// The daemon's part of ddpd.keep(). It holds the memory that outlives this node's workers, asks
/// them to hand their state over, and records what they have restored and saved.
///
/// worker/python/ddpd/_keep/memory.py has the memory's layout. The daemon never reads it.
class KeptState {
 public:
  /// A worker that has not begun to hand over by then is frozen, or holds Python's GIL.
  static constexpr std::chrono::seconds kAnswerTimeout{2};

  /// Throws std::system_error.
  KeptState(const JobContext& context, std::function<void(size_t worker)> on_handed_over);

  const SealedMemory& memory() const { return memory_; }

  /// Gives the workers their key. Call it before the first attempt that is authenticated.
  void on_authenticated();

  /// Warns once if the job has keep.dir, but a worker that has made so many steps keeps nothing.
  void check_use(uint64_t steps, const RegionReader& reader);

  /// Returns false if the worker has nothing to hand over.
  bool ask_for_handover(size_t worker);
  void on_attempt_over();

  /// Has later attempts refuse the state of an attempt in which the replicas differed. The workers
  /// check for themselves that it is finite.
  void on_finding(const Finding& finding);

  /// `hook` is the one in force.
  void record(Resume resume, const HookSpec& hook);
  void record(const SavedCheckpoint& checkpoint);

 private:
  void poll();

  const JobContext& context_;
  std::function<void(size_t)> on_handed_over_;
  SealedMemory memory_{"ddpd-keep", keep::kVerdictBytes + keep::kKeyBytes};
  std::map<size_t, Time> asked_at_;  // by worker
  bool has_warned_of_use_ = false;
  Timer timer_;
};

}  // namespace ddpd
