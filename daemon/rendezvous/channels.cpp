#include "daemon/rendezvous/channels.hpp"

#include "daemon/coordinator/codec.hpp"

namespace ddpd {
namespace {

using Direction = Signer::Direction;
using ForCoordinator = message::Envelope<message::ToCoordinator>;
using ForNode = message::Envelope<message::ToNode>;

// For a line that is dropped whatever it is, but may deserve an answer or a reaction.
template <typename Body>
std::optional<message::Envelope<Body>> try_decoding(std::string_view line) try {
  return message::decode<Body>(line);
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

void CoordinatorChannel::send(const ForNode& envelope) {
  if (received_.contains(envelope.inbox)) return send_signed(envelope);
  listener_.push(envelope.inbox, message::encode(envelope));
}

void CoordinatorChannel::send_signed(const ForNode& envelope) {
  listener_.push(signer_.private_queue(envelope.inbox),
                 signer_.sign(message::encode(envelope), Direction::kToNode, {session_, ++sent_}));
}

std::optional<ForCoordinator> CoordinatorChannel::receive(std::string_view line,
                                                          bool is_authenticated) {
  const std::optional<Signer::Stamp> stamp = signer_.verify(line, Direction::kToCoordinator);
  if (!stamp) return receive_unsigned(line, is_authenticated);
  ForCoordinator envelope = message::decode<message::ToCoordinator>(line);
  auto* hello = std::get_if<message::Hello>(&envelope.body);
  if (stamp->session.empty()) {
    if (hello != nullptr) send_signed({envelope.inbox, 0, message::Heartbeat{}});
    return std::nullopt;
  }
  if (stamp->session != session_ || stamp->counter <= received_[envelope.inbox]) {
    listener_.on_dropped();
    return std::nullopt;
  }
  received_[envelope.inbox] = stamp->counter;
  if (hello != nullptr) hello->is_signed = true;
  return envelope;
}

std::optional<ForCoordinator> CoordinatorChannel::receive_unsigned(std::string_view line,
                                                                   bool is_authenticated) {
  std::optional<ForCoordinator> envelope = is_authenticated
                                               ? try_decoding<message::ToCoordinator>(line)
                                               : message::decode<message::ToCoordinator>(line);
  const bool is_forged = !envelope || received_.contains(envelope->inbox);
  const auto* hello = is_forged ? nullptr : std::get_if<message::Hello>(&envelope->body);
  const bool insists = hello != nullptr && hello->run.is_authenticated;
  if (!is_authenticated && !is_forged && !insists) return envelope;
  listener_.on_dropped();
  if (envelope && hello != nullptr)
    send({envelope->inbox, 0, message::Rejection{message::kLacksSecret, hello->job_id != job_id_}});
  return std::nullopt;
}

void NodeChannel::send(const ForCoordinator& envelope) {
  const std::string line =
      signer_.sign(message::encode(envelope), Direction::kToCoordinator, {session_, ++sent_});
  const std::string queue = signer_.private_queue(kCoordinatorInbox);
  const bool is_hello = std::holds_alternative<message::Hello>(envelope.body);
  if (!has_session() && (queue.empty() || sent_ > kPrivateHellos)) is_public_ = true;
  if (!has_session() && is_public_) listener_.push(kCoordinatorInbox, line);
  if (has_session() || (!queue.empty() && is_hello)) listener_.push(queue, line);
}

std::optional<ForNode> NodeChannel::receive(std::string_view line, bool is_authenticated) {
  if (const std::optional<Signer::Stamp> stamp = signer_.verify(line, Direction::kToNode)) {
    ForNode envelope = message::decode<message::ToNode>(line);
    if (envelope.inbox == inbox_ && stamp->counter > received_ &&
        (!has_session() || stamp->session == session_)) {
      session_ = stamp->session;
      received_ = stamp->counter;
      return envelope;
    }
  } else if (!has_session() && is_public_ && !is_authenticated) {
    return message::decode<message::ToNode>(line);
  } else if (auto envelope = has_session() ? std::nullopt : try_decoding<message::ToNode>(line)) {
    // This one only makes a node try again, and perhaps on its next port.
    const auto* rejection = std::get_if<message::Rejection>(&envelope->body);
    if (rejection != nullptr && rejection->is_other_job) return envelope;
  }
  listener_.on_dropped();
  return std::nullopt;
}

}  // namespace ddpd
