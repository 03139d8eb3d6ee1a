#pragma once

#include <deque>

#include "daemon/loop/background_tasks.hpp"
#include "daemon/process/daemon_context.hpp"
#include "daemon/rendezvous/channels.hpp"
#include "daemon/rendezvous/coordinator_host.hpp"
#include "daemon/rendezvous/store_proxy.hpp"

namespace ddpd {

/// One node's connection to its job's Coordinator: it finds the c10d store through which the
/// daemons talk, says hello, and exchanges heartbeats. On node 0 it also hosts the store and the
/// Coordinator, and that node's own messages stay in the process. A job on one node needs no store.
class RendezvousClient {
 public:
  /// Called on the loop. None may destroy the RendezvousClient.
  struct Listener {
    /// Adds to a Hello what changes as the job runs: `node`, `run` and the hook in force.
    std::function<void(message::Hello&)> fill_hello;
    std::function<void(const message::ToNode&)> on_message;
    /// The connection has broken. Call join() or leave().
    std::function<void(const std::string& reason)> on_disconnected;
    /// A message from the store was unsigned, forged or replayed.
    Callback on_dropped;
  };

  RendezvousClient(EventLoop& loop, DaemonContext& context, const ResolvedJob& job,
                   Listener listener);

  /// Tries until `rendezvous.timeout`, and then gives the Listener a JobEnd. On one node the first
  /// attempt has normally started when it returns.
  void join();

  /// Returns false, and sends nothing, unless this node has been admitted.
  bool send(const message::ToCoordinator& message);

  /// Closes the connection. If the job `has_ended`, node 0 first waits a moment for the others to
  /// hear of that. `done` may destroy this.
  void leave(bool has_ended, Callback done);

  bool hosts_coordinator() const { return coordinator_ != nullptr; }

  /// The Coordinator's endpoints as this node's processes must use them.
  AttemptEndpoints localize(AttemptEndpoints endpoints) const;

 private:
  enum class State { kIdle, kSeeking, kGreeting, kAdmitted, kLeaving };

  message::Hello hello() const;
  std::string own_address(const std::string& peer) const;
  void find_store();
  void on_store_found();
  void host_coordinator();
  void start_proxy();
  void on_proxy_line(std::string_view line);
  ChannelListener channel_listener();
  void on_dropped();
  void on_proxy_end(const std::string& reason);
  void receive(const message::Envelope<message::ToNode>& envelope);
  void transmit(const message::ToCoordinator& message);
  void deliver_local_messages();
  void on_heartbeat_due();
  std::string describe_wait() const;
  void disconnect(const std::string& reason);
  void fail(const std::string& error, int exit_code);

  EventLoop& loop_;
  DaemonContext& context_;
  const ResolvedJob& job_;
  Listener listener_;
  std::string daemon_id_;
  State state_ = State::kIdle;
  std::shared_ptr<StoreEndpoint> store_ = std::make_shared<StoreEndpoint>();
  std::unique_ptr<StoreProxy> proxy_;
  std::unique_ptr<CoordinatorHost> coordinator_;
  std::optional<CoordinatorChannel> coordinator_channel_;
  bool is_authenticated_;
  bool has_warned_of_drop_ = false;
  std::deque<Callback> local_deliveries_;  // between node 0 and the Coordinator
  bool has_warned_of_junk_ = false;
  bool has_warned_of_fallback_ = false;
  std::string problem_;  // of the last try to connect
  std::optional<Time> joining_since_;
  Duration remind_after_{};  // counted from joining_since_
  Time last_heartbeat_at_ = Clock::now();
  Callback on_left_;

  // Of the current connection.
  std::string inbox_;
  std::optional<NodeChannel> channel_;
  std::optional<Time> connected_at_;
  Time heard_at_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;

  BackgroundTasks background_;
  Timer retry_;
  Timer heartbeat_;
  Timer delivery_;
  Timer departure_;
};

}  // namespace ddpd
