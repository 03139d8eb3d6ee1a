#pragma once

#include "hooks/compat/groups.hpp"

namespace ddpd::compat {

/// Why there can be no NCCL in this process; empty if there can.
std::string obstacle_to_nccl();

/// Its group must be bound to a device before it gets it.
c10::intrusive_ptr<c10d::Backend> make_nccl(const StorePtr& store, int rank, int size);

}  // namespace ddpd::compat
