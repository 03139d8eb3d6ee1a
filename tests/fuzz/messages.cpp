// Fuzzes the messages that daemons read from the job's store.
#include "daemon/coordinator/codec.hpp"
#include "daemon/coordinator/coordinator.hpp"
#include "daemon/rendezvous/channels.hpp"
#include "tests/fuzz/targets.hpp"

namespace ddpd::fuzz {
namespace {

// Checks that all that the Coordinator sends can be read back.
class CheckingEnv final : public Coordinator::Env {
  Time now() override { return time_ += std::chrono::milliseconds(200); }
  void send(const message::Envelope<message::ToNode>& envelope) override {
    require(message::decode<message::ToNode>(encode(envelope)).body.index() ==
            envelope.body.index());
  }
  void warn(const std::string& /*text*/) override {}
  void inform(const std::string& /*text*/) override {}
  AttemptEndpoints endpoints_of(int /*attempt*/,
                                const std::vector<std::string>& /*peers*/) override {
    return {};
  }

  Time time_{std::chrono::hours(1)};
};

template <typename Body>
std::optional<message::Envelope<Body>> try_to_decode(std::string_view input) try {
  return message::decode<Body>(input);
} catch (const std::exception&) {
  return std::nullopt;
}

// No input has the secret, and any that is signed can be verified.
void check_signatures(std::string_view input) {
  const Signer signer("a secret that no input knows");
  CoordinatorChannel channel(signer, "session", "job", {[](const auto&...) {}, [] {}});
  require(!channel.receive(input, /*is_authenticated=*/true));
  std::string line = signer.sign(std::string(input) + "]\n", Signer::Direction::kToNode, {"s", 3});
  line.pop_back();
  require(signer.verify(line, Signer::Direction::kToNode).value_or(Signer::Stamp()).counter == 3);
}

// The Coordinator gets the message during its rendezvous, and again while an attempt runs.
void coordinate(const message::Envelope<message::ToCoordinator>& envelope,
                std::optional<int> min_nodes) {
  const JobSpec job{.restart = {.max = 1}};
  const NodePlacement placement{.nodes = 2, .min_nodes = min_nodes};
  const message::Hello other{.nodes = 2, .min_nodes = min_nodes, .daemon = "a", .node = 1};
  CheckingEnv env;
  Coordinator coordinator(job, placement, "node-0", {.nodes = 2, .min_nodes = min_nodes, .node = 0},
                          "run", env);
  for (const auto& next : {envelope, {"a", 0, other}, envelope}) {
    try {
      coordinator.receive(next);
    } catch (const std::runtime_error&) {
      continue;
    }
    coordinator.advance();
  }
}

}  // namespace

void messages(std::string_view input) {
  check_signatures(input);
  try_to_decode<message::ToNode>(input);
  const auto envelope = try_to_decode<message::ToCoordinator>(input);
  if (!envelope) return;
  coordinate(*envelope, std::nullopt);
  coordinate(*envelope, 1);
}

}  // namespace ddpd::fuzz
