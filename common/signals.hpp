#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ddpd {

/// "SIGTERM".
std::string signal_name(int signal);

/// The reverse, with or without "SIG", in any letter case.
std::optional<int> signal_named(std::string_view name);

}  // namespace ddpd
