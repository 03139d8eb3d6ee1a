#pragma once

#include "config/field.hpp"
#include "hooks/catalog/catalog.hpp"
#include "hooks/catalog/plan.hpp"

namespace ddpd::config {

/// Reads `hook`, a name or a map of name and options, and fills in the defaults.
Plan read_hook(const Field& hook);

/// The same for a hook on the command line.
Plan parse_hook(std::string_view text);

/// The values that an option takes, for people: "1 to 64", "auto | shm".
std::string range_of(const catalog::Option& option);

}  // namespace ddpd::config
