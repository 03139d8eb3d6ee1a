#pragma once

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <string_view>

namespace ddpd {

/// What a batch system may send to every process of a job, or else to the daemon alone. A keeper
/// that gets one itself knows that its worker has too, and does not pass on the daemon's.
inline constexpr std::array kOutsideSignals{SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                            SIGUSR2, SIGALRM, SIGXCPU, SIGURG};

/// "SIGTERM".
std::string signal_name(int signal);

/// The reverse, with or without "SIG", in any letter case.
std::optional<int> signal_named(std::string_view name);

}  // namespace ddpd
