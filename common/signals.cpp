#include "common/signals.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "common/text.hpp"

namespace ddpd {
namespace {

struct NamedSignal {
  int number;
  std::string_view name;
};

constexpr auto kSignals = std::to_array<NamedSignal>({{SIGHUP, "SIGHUP"},
                                                      {SIGINT, "SIGINT"},
                                                      {SIGQUIT, "SIGQUIT"},
                                                      {SIGILL, "SIGILL"},
                                                      {SIGABRT, "SIGABRT"},
                                                      {SIGBUS, "SIGBUS"},
                                                      {SIGFPE, "SIGFPE"},
                                                      {SIGKILL, "SIGKILL"},
                                                      {SIGUSR1, "SIGUSR1"},
                                                      {SIGSEGV, "SIGSEGV"},
                                                      {SIGUSR2, "SIGUSR2"},
                                                      {SIGPIPE, "SIGPIPE"},
                                                      {SIGALRM, "SIGALRM"},
                                                      {SIGTERM, "SIGTERM"},
                                                      {SIGXCPU, "SIGXCPU"},
                                                      {SIGXFSZ, "SIGXFSZ"},
                                                      {SIGURG, "SIGURG"}});

}  // namespace

std::string signal_name(int signal) {
  const auto* found = std::ranges::find(kSignals, signal, &NamedSignal::number);
  return found != kSignals.end() ? std::string(found->name) : "signal " + std::to_string(signal);
}

std::optional<int> signal_named(std::string_view name) {
  const std::string wanted = lower_case(trimmed(name));
  for (const NamedSignal& known : kSignals) {
    if (wanted == lower_case(known.name) || wanted == lower_case(known.name.substr(3)))
      return known.number;
  }
  return std::nullopt;
}

}  // namespace ddpd
