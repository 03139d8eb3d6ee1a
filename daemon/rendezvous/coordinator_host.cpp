#include "daemon/rendezvous/coordinator_host.hpp"

#include <algorithm>

namespace ddpd {

CoordinatorHost::CoordinatorHost(EventLoop& loop, const ResolvedJob& job, const std::string& inbox,
                                 const message::Hello& hello, std::string own_address,
                                 NodeTable::Transport transport, Callback on_finished)
    : job_(job),
      own_address_(std::move(own_address)),
      transport_(std::move(transport)),
      on_finished_(std::move(on_finished)),
      coordinator_(job.spec, job.placement, inbox, hello, RunFolder::shared_id(job.spec), *this),
      timer_(loop, [this] { advance(); }) {
  timer_.once({});
}

Coordinator& CoordinatorHost::wake() {
  timer_.once({});
  return coordinator_;
}

void CoordinatorHost::advance() {
  timer_.at(coordinator_.advance());
  if (coordinator_.is_finished()) on_finished_();
}

// Warns once for each rejected node, since it keeps retrying.
void CoordinatorHost::warn(const std::string& text) {
  if (text != last_warning_) job_.log->warn("{}", text);
  last_warning_ = text;
}

AttemptEndpoints CoordinatorHost::endpoints_of(int attempt, const std::vector<std::string>& peers) {
  ports_.erase(ports_.begin(), ports_.lower_bound(attempt - 1));
  const auto& [store, servers] = ports_[attempt];
  last_warning_.clear();
  if (peers.empty()) {
    // In an elastic job, the endpoint's port is taken by the daemons' store.
    if (job_.placement.nodes > 1) return {kLoopback, store.number(), kLoopback, servers.number()};
    const auto [host, port] = master_of_one_node(job_.spec.rendezvous);
    return {host, port != 0 ? port : store.number(), kLoopback, servers.number()};
  }
  const auto remote = std::ranges::find_if_not(peers, is_loopback);
  const std::string peer =
      with_interface_of(remote != peers.end() ? *remote : peers.front(), job_.placement.host);
  const std::string address = own_address_.empty() ? address_towards(peer) : own_address_;
  return {address, store.number(), address, servers.number()};
}

}  // namespace ddpd
