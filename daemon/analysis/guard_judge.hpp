#pragma once

#include <map>
#include <set>

#include "common/duration.hpp"
#include "daemon/runs/verdicts.hpp"

namespace ddpd {

/// What the guard in one rank has seen of one model. worker/python/ddpd/_guard.py writes these.
struct GuardReport {
  /// The name of a Finding::Kind, but "checksums" for kDiverged.
  std::string kind;
  int rank = 0;  // the node fills it in
  std::string model;
  std::string group;  // the same on the ranks that have replicas of the model
  int group_size = 0;
  uint64_t step = 0;

  std::string parameter;
  uint64_t count = 0;  // of parameters that are not finite, or of steps without a reduction

  std::vector<uint32_t> checksums;  // one for each parameter
  std::vector<std::string> names;   // of those; only from the group's first rank, if some are new
};

/// Compares the ranks' GuardReports of one attempt. A model gets at most one Finding of each kind,
/// since what follows the first fault may be its consequence.
class GuardJudge {
 public:
  /// `steps` is any count of the job's steps so far.
  void add(const GuardReport& report, Time now, uint64_t steps);

  /// Returns the new findings. Unless it `flushes`, it gives the other ranks time to report.
  std::vector<Finding> take(Time now, uint64_t steps, bool flushes);

 private:
  /// The earliest reports of one kind.
  struct Suspicion {
    GuardReport first;
    std::set<int> ranks;
    Time since;
    uint64_t steps = 0;
    bool is_confirmed = false;  // a report with checksums is only if another has different ones
  };

  struct Comparison {
    Time since;
    size_t count = 0;
    std::map<std::vector<uint32_t>, std::vector<int>> ranks;  // by their checksums
  };

  struct Model {
    std::string label;
    size_t group_size = 0;
    std::vector<std::string> names;
    std::map<Finding::Kind, Suspicion> suspicions;
    std::map<uint64_t, Comparison> comparisons;  // by step
    std::optional<uint64_t> equal_at;
    std::set<Finding::Kind> found;  // of the suspicions
  };

  static Finding finding_of(const Model& model, Finding::Kind kind, const Suspicion& suspicion);
  static Finding finding_of(const Model& model, uint64_t step, const Comparison& comparison);

  std::map<std::pair<std::string, std::string>, Model> models_;  // by group and label
  std::set<std::string> diverged_;  // labels; a sharded model has a group for each shard
};

}  // namespace ddpd
