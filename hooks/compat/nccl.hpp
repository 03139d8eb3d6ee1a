#pragma once

#include "hooks/compat/groups.hpp"

namespace ddpd::compat {

/// Why there can be no NCCL in this process; empty if there can.
std::string obstacle_to_nccl();

/// It connects when it is first used.
c10::intrusive_ptr<c10d::Backend> make_nccl(const StorePtr& store, int rank, int size);

}  // namespace ddpd::compat
