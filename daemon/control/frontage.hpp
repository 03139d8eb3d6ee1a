#pragma once

#include <list>

#include "daemon/control/server.hpp"
#include "daemon/control/systemd.hpp"
#include "daemon/loop/errands.hpp"
#include "daemon/loop/heartbeat.hpp"
#include "metrics/export/http_endpoint.hpp"

namespace ddpd {

/// What the world sees of a daemon, `run` or `serve`: its metrics port, its signals, its reloads
/// and its word to systemd.
class Frontage {
 public:
  /// Takes the files that have been read, on the loop. Returns what was wrong with them.
  using Apply = std::function<std::vector<std::string>()>;

  struct Actions {
    /// Returns the longest `stop_grace` of what it has told to stop.
    std::function<Duration(int signal)> stop;
    Callback kill;
    std::function<void(int signal)> notify;

    /// Reads the configuration, on another thread, so it must own what it uses. It may throw.
    std::function<Apply()> read;
  };

  /// INT, TERM and QUIT stop it, and so do `stop_signals`. Throws UsageError.
  Frontage(Services& services, const Address& listen, Actions actions,
           std::set<int> stop_signals = {});

  /// As other hosts would name it.
  Address metrics_address() const;
  JobDirectory& metrics() { return *metrics_; }
  Systemd& systemd() { return systemd_; }

  /// As SIGHUP does. `reply`, if it is set, hears the outcome.
  void reload(control::Reply reply = {});

  /// Logs the problems of a configuration that has been read, and shows in the metrics if it has
  /// any.
  void note_configuration(const std::vector<std::string>& problems);

 private:
  void on_stop_signal(int signal);
  void on_hangup();
  void start_reload();
  void finish_reload(const std::vector<std::string>& problems);

  Actions actions_;
  Heartbeat heartbeat_;
  std::shared_ptr<JobDirectory> metrics_ = std::make_shared<JobDirectory>();
  HttpEndpoint endpoint_;
  Systemd systemd_;
  Errands errands_;
  Timer reading_patience_;
  std::list<SignalHandler> handlers_;
  bool had_terminal_;
  std::optional<Time> first_stop_;
  uint64_t reloads_ = 0;
  std::vector<control::Reply> this_reload_;
  std::vector<control::Reply> next_reload_;
};

}  // namespace ddpd
