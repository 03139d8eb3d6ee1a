#pragma once

#include "config/daemon_spec.hpp"
#include "config/document.hpp"

namespace ddpd::config {

/// Whether it has no command, and a key that only a service's file has.
bool describes_daemon(const Node& document);

/// Throws UsageError.
DaemonSpec read_daemon(const NodePtr& document);

}  // namespace ddpd::config
