#pragma once

#include "hooks/compat/groups.hpp"

namespace ddpd {

/// What the ranks of a model know about each other.
struct Company {
  std::string token;     // names this model's keys in stores; never the same twice
  bool on_one_host;      // and in the same namespaces, under one user
  bool crowded;          // there are more ranks than cores
  bool has_spare_cores;  // every rank can have one beside its compute threads
};

/// The one collective that ddpd adds to a model's group. It is started at the first bucket, where
/// every rank is at the same place in the group's order, and nobody waits for it but the lane.
class Introduction {
 public:
  Introduction(c10d::ProcessGroup& group, c10::Device device);

  /// Blocks until all ranks have started theirs. Call it once.
  Company finish();

 private:
  std::vector<at::Tensor> mine_;  // NCCL lets go of it at wait(), when it may not have read it yet
  std::vector<std::vector<at::Tensor>> cards_;
  c10::intrusive_ptr<c10d::Work> work_;
};

}  // namespace ddpd
