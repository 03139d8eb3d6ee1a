#pragma once

#include <functional>
#include <map>

#include "daemon/coordinator/messages.hpp"
#include "daemon/rendezvous/signer.hpp"

// The two ends of the daemons' traffic through the store. They encode and sign what goes out, and
// drop what comes in forged or replayed. They do no I/O.
//
// A node's first Hellos go to a private queue, which only a node 0 with its secret reads. That
// answers with a signed Heartbeat, from which the node learns the session. Only a message of that
// session counts, and only if its counter is above the last from its inbox. An inbox is new for
// each connection, so nothing can be replayed in either direction.
//
// With no answer, the node also tries the public queue, where anyone could answer. If the two have
// no secret in common, they go on without signatures, unless the job is authenticated.
namespace ddpd {

/// The public queue that the Coordinator reads.
inline constexpr const char* kCoordinatorInbox = "ddpd-leader";

struct ChannelListener {
  std::function<void(const std::string& queue, const std::string& line)> push;
  std::function<void()> on_dropped;
};

class CoordinatorChannel {
 public:
  /// `session` is random.
  CoordinatorChannel(Signer signer, std::string session, std::string job_id,
                     ChannelListener listener)
      : signer_(std::move(signer)),
        session_(std::move(session)),
        job_id_(std::move(job_id)),
        listener_(std::move(listener)) {}

  void send(const message::Envelope<message::ToNode>& envelope);

  /// Returns none for a line that the Coordinator is not to see. Throws as message::decode() does.
  std::optional<message::Envelope<message::ToCoordinator>> receive(std::string_view line,
                                                                   bool is_authenticated);

 private:
  std::optional<message::Envelope<message::ToCoordinator>> receive_unsigned(std::string_view line,
                                                                            bool is_authenticated);
  void send_signed(const message::Envelope<message::ToNode>& envelope);

  Signer signer_;
  std::string session_;
  std::string job_id_;
  ChannelListener listener_;
  uint64_t sent_ = 0;
  std::map<std::string, uint64_t> received_;  // the last counter, for each inbox that signs
};

/// Serves one connection of a node.
class NodeChannel {
 public:
  static constexpr uint64_t kPrivateHellos = 2;  // one for each heartbeat

  NodeChannel(Signer signer, std::string inbox, ChannelListener listener)
      : signer_(std::move(signer)), inbox_(std::move(inbox)), listener_(std::move(listener)) {}

  void send(const message::Envelope<message::ToCoordinator>& envelope);

  /// Returns none for a line that the node is not to see. Throws as message::decode() does.
  std::optional<message::Envelope<message::ToNode>> receive(std::string_view line,
                                                            bool is_authenticated);

  /// Whether node 0 has shown that it has the secret. The node's Hello counts only from then on.
  bool has_session() const { return !session_.empty(); }

 private:
  Signer signer_;
  std::string inbox_;
  ChannelListener listener_;
  std::string session_;
  bool is_public_ = false;  // it has used the public queue
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace ddpd
