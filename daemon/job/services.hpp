#pragma once

#include "daemon/launch/janitor.hpp"
#include "daemon/output/console.hpp"

namespace ddpd {

/// What all jobs of one daemon share. It outlives them.
struct Services {
  Services() = default;
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() { disk.flush(std::chrono::seconds(10)); }

  Console console;
  Outbox disk;
  EventLoop loop;
  Layout layout;
  Children children{loop, layout};
  Janitor janitor{children};
};

}  // namespace ddpd
