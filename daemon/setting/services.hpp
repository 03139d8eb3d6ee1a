#pragma once

#include "daemon/launch/janitor.hpp"
#include "daemon/output/console.hpp"

namespace ddpd {

/// What all jobs of one daemon share. It outlives them.
struct Services {
  /// Every keeper holds `lock` open, so it is free only once all that this daemon started is gone.
  explicit Services(int lock = -1) : children(loop, layout, lock) {}

  Console console;
  EventLoop loop;
  Layout layout;
  Children children;
  Janitor janitor{children};
};

}  // namespace ddpd
