#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "ddpd/world.hpp"

namespace ddpd {

/// Makes the default process group, with NCCL for GPUs if it can be had and the job's `backend` is
/// not gloo; or reuses the one that there is. It takes the explicit arguments, else RANK and
/// WORLD_SIZE, else the SLURM step, and with none of them is one process.
/// It sets environment variables, so call it before starting threads. A failed start throws.
World init_distributed(std::optional<int> port = std::nullopt,
                       std::optional<RankAndWorldSize> rank_and_world_size = std::nullopt);

/// The GPU that LOCAL_RANK stands for, or the CPU if there is none.
c10::Device local_device();

/// Null before init_distributed().
c10::intrusive_ptr<c10d::ProcessGroup> default_group();

/// For a program that makes its own group.
void set_default_group(c10::intrusive_ptr<c10d::ProcessGroup> group);

}  // namespace ddpd
