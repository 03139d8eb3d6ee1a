#include "daemon/control/frontage.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "common/signals.hpp"
#include "daemon/setting/this_host.hpp"

namespace ddpd {
namespace {

// A wrapper may pass on a Ctrl-C that the terminal has sent to us as well.
constexpr std::chrono::milliseconds kSamePress{500};

// For workers that SIGKILL does not end at once, and for a slow disk.
constexpr std::chrono::seconds kStopMargin{45};

constexpr std::chrono::seconds kReadingPatience{30};
constexpr const char* kStays = "; the running configuration stays in force";

bool is_ignored(int signal) {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  return current.sa_handler == SIG_IGN;
}

bool has_terminal() {
  return static_cast<bool>(UniqueFd(::open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
}

}  // namespace

Frontage::Frontage(Services& services, const Address& listen, Actions actions,
                   std::set<int> stop_signals)
    : actions_(std::move(actions)),
      heartbeat_(services.loop),
      endpoint_(listen, {[metrics = metrics_] { return metrics->scrape(); }, heartbeat_.probe()}),
      systemd_(services.loop),
      errands_(services.loop),
      reading_patience_(services.loop,
                        [this] {
                          finish_reload({"the files could not be read within " +
                                         exact(kReadingPatience) + kStays});
                        }),
      had_terminal_(!is_ignored(SIGHUP) && has_terminal()) {  // nohup ignores it
  if (!endpoint_.refusal().empty())
    spdlog::warn("cannot listen on {}: {}; using port {} instead", listen.text(),
                 endpoint_.refusal(), endpoint_.address().port);
  stop_signals.insert({SIGINT, SIGTERM, SIGQUIT});
  for (const int signal : stop_signals)
    handlers_.emplace_back(services.loop, signal, [this, signal] { on_stop_signal(signal); });
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    if (!stop_signals.contains(signal))
      handlers_.emplace_back(services.loop, signal, [this, signal] { actions_.notify(signal); });
  }
  if (!stop_signals.contains(SIGHUP))
    handlers_.emplace_back(services.loop, SIGHUP, [this] { on_hangup(); });
}

Address Frontage::metrics_address() const { return reachable(endpoint_.address()); }

void Frontage::on_stop_signal(int signal) {
  if (!first_stop_) {
    first_stop_ = Clock::now();
    const Duration grace = actions_.stop(signal);
    spdlog::info("got {}; stopping the workers within {}{}", signal_name(signal), exact(grace),
                 signal == SIGINT ? " (Ctrl-C again kills them)" : "");
    systemd_.stopping(grace + kStopMargin);
  } else if (signal == SIGINT && Clock::now() > *first_stop_ + kSamePress) {
    spdlog::info("got a second SIGINT; killing the workers");
    actions_.kill();
  }
}

// The signal has two meanings, and only a real hang-up takes the terminal away.
void Frontage::on_hangup() {
  if (had_terminal_ && !has_terminal()) {
    on_stop_signal(SIGHUP);
  } else {
    reload();
  }
}

// A request during a read gets a read of its own, since the file may have changed in between.
void Frontage::reload(control::Reply reply) {
  if (reply.send || next_reload_.empty()) next_reload_.push_back(std::move(reply));
  if (!reading_patience_.is_set()) start_reload();
}

void Frontage::start_reload() {
  systemd_.reloading();
  reading_patience_.once(kReadingPatience);
  this_reload_ = std::exchange(next_reload_, {});
  const auto apply = std::make_shared<Apply>();
  errands_.run([apply, read = actions_.read] { *apply = read(); },
               [this, apply, number = reloads_](const std::string& error) {
                 if (number == reloads_)
                   finish_reload(error.empty() ? (*apply)() : std::vector{error + kStays});
               });
}

void Frontage::finish_reload(const std::vector<std::string>& problems) {
  ++reloads_;
  reading_patience_.cancel();
  note_configuration(problems);
  if (problems.empty()) spdlog::info("reloaded");
  for (const control::Reply& reply : std::exchange(this_reload_, {})) {
    if (!reply.send) continue;
    problems.empty() ? reply.send({{"message", "reloaded"}})
                     : reply.refuse(fmt::to_string(fmt::join(problems, "\n")), 2);
  }
  next_reload_.empty() ? systemd_.ready() : start_reload();
}

void Frontage::note_configuration(const std::vector<std::string>& problems) {
  for (const std::string& problem : problems) spdlog::error("{}", problem);
  metrics_->update([&problems](DaemonFacts& facts) {
    facts.configuration_is_valid = problems.empty();
    if (problems.empty()) facts.configured_unix_seconds = unix_seconds();
  });
}

}  // namespace ddpd
