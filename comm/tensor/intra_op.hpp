#pragma once

#include <cstddef>
#include <functional>

namespace ddpd {

/// Calls `task` for each index below `count`, on the calling thread's pool of intra-op threads.
/// Each thread takes its indices in rising order. It rethrows the first exception.
void on_intra_op_threads(size_t count, const std::function<void(size_t)>& task);

}  // namespace ddpd
