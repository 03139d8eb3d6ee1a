#pragma once

#include "config/field.hpp"
#include "protocol/hook_catalog.hpp"
#include "protocol/hook_spec.hpp"

namespace ddpd::config {

/// Reads `hook`, a name or a map of name and options, and fills in the defaults. The name may be
/// `auto`, which the catalogue does not have.
HookSpec read_hook(const Field& hook);

/// As read_hook(), for a hook that is given on the command line.
HookSpec parse_hook(std::string_view text);

/// Describes the values that an option takes: "1 to 64", "auto | shm".
std::string range_of(const catalog::Option& option);

}  // namespace ddpd::config
