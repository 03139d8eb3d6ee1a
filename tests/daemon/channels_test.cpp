#include "daemon/rendezvous/channels.hpp"

#include <gtest/gtest.h>

#include <csignal>

#include "daemon/coordinator/codec.hpp"

namespace ddpd::message {
namespace {

constexpr const char* kSecret = "a secret of sixteen bytes or more";

// A node and a Coordinator, with what each has last pushed to the store.
struct Connection {
  explicit Connection(const std::string& nodes_secret, const std::string& session = "first")
      : coordinator(Signer(kSecret), session, "job", listener(to_node)),
        node(Signer(nodes_secret), "inbox", listener(to_coordinator)) {}

  ChannelListener listener(std::string& last) {
    return {[this, &last](const std::string& queue, const std::string& line) {
              last = line.substr(0, line.size() - 1);
              has_used_public_queue = has_used_public_queue || queue == kCoordinatorInbox;
            },
            [this] { ++dropped; }};
  }

  std::optional<Envelope<ToCoordinator>> send(const ToCoordinator& body,
                                              bool is_authenticated = true) {
    node.send({"inbox", 0, body});
    return coordinator.receive(to_coordinator, is_authenticated);
  }

  void greet() {
    EXPECT_FALSE(send(Hello{}));
    EXPECT_TRUE(node.receive(to_node, /*is_authenticated=*/true));
  }

  std::string to_node;
  std::string to_coordinator;
  bool has_used_public_queue = false;
  int dropped = 0;
  CoordinatorChannel coordinator;
  NodeChannel node;
};

bool is_signed_hello(const std::optional<Envelope<ToCoordinator>>& envelope) {
  return envelope && std::get<Hello>(envelope->body).is_signed;
}

// The expected value is from Python's hmac module.
TEST(Signer, UsesHmacSha256) {
  EXPECT_EQ(Signer("key").sign("[1]\n", Signer::Direction::kToNode, {"s", 7}),
            "[1,\"s 7 "
            "301dfb39695ef277d4d9a9ca7a5fca94e1428e64807e9e5efbcfe8a773788534"
            "\"]\n");
}

TEST(Channels, AHelloCountsOnceTheNodeHasTheSession) {
  Connection connection(kSecret);
  connection.greet();
  EXPECT_TRUE(is_signed_hello(connection.send(Hello{})));
  EXPECT_FALSE(connection.has_used_public_queue);
  EXPECT_EQ(connection.dropped, 0);
}

TEST(Channels, AReplayIsDroppedInEitherDirectionAndByALaterCoordinator) {
  Connection connection(kSecret);
  connection.greet();
  EXPECT_TRUE(connection.send(Stop{SIGTERM}));
  EXPECT_FALSE(connection.coordinator.receive(connection.to_coordinator, true));
  EXPECT_FALSE(connection.node.receive(connection.to_node, true));
  EXPECT_EQ(connection.dropped, 2);

  Connection later(kSecret, "second");
  EXPECT_FALSE(later.coordinator.receive(connection.to_coordinator, true));
  NodeChannel other(Signer(kSecret), "other", later.listener(later.to_coordinator));
  EXPECT_FALSE(other.receive(connection.to_node, true));
  EXPECT_EQ(later.dropped, 2);
}

TEST(Channels, NoByteOfASignedLineCanBeChangedAndItCannotBeReflected) {
  Connection connection(kSecret);
  connection.greet();
  connection.node.send({"inbox", 1, Stop{SIGTERM}});
  const std::string line = connection.to_coordinator;
  for (size_t i = 0; i < line.size(); ++i) {
    std::string changed = line;
    changed[i] = static_cast<char>(changed[i] ^ 1);
    EXPECT_FALSE(connection.coordinator.receive(changed, true)) << changed;
  }
  EXPECT_FALSE(connection.node.receive(line, true));
  EXPECT_EQ(connection.dropped, line.size() + 1);
  EXPECT_TRUE(connection.coordinator.receive(line, true));
}

TEST(Channels, AnotherSecretOrNoneIsTakenOnlyBeforeTheJobIsAuthenticated) {
  for (const char* secret : {"", "another secret of sixteen bytes"}) {
    Connection connection(secret);
    const auto hello = connection.send(Hello{}, /*is_authenticated=*/false);
    EXPECT_TRUE(hello && !is_signed_hello(hello));
    EXPECT_FALSE(connection.send(Hello{.job_id = "job"}));
    EXPECT_EQ(std::get<Rejection>(decode<ToNode>(connection.to_node).body).reason, kLacksSecret);
    EXPECT_FALSE(connection.node.receive(connection.to_node, /*is_authenticated=*/true));
  }
}

TEST(Channels, ANodeShowsItsInboxAndTrustsUnsignedAnswersOnlyAfterItsPrivateHellos) {
  Connection connection(kSecret);
  const std::string forged = encode<ToNode>({"inbox", 0, JobEnd{}});
  for (uint64_t sent = 0; sent <= NodeChannel::kPrivateHellos; ++sent) {
    EXPECT_FALSE(connection.node.receive(forged, /*is_authenticated=*/false));
    EXPECT_FALSE(connection.has_used_public_queue);
    connection.node.send({"inbox", 0, Hello{}});
  }
  EXPECT_TRUE(connection.has_used_public_queue);
  EXPECT_TRUE(connection.node.receive(forged, /*is_authenticated=*/false));
}

TEST(Channels, NobodyCanSpeakUnsignedForANodeThatSigns) {
  Connection connection(kSecret);
  connection.greet();
  EXPECT_TRUE(connection.send(Hello{}, /*is_authenticated=*/false));
  EXPECT_FALSE(connection.coordinator.receive(encode<ToCoordinator>({"inbox", 0, Leave{}}), false));
  EXPECT_FALSE(connection.node.receive(encode<ToNode>({"inbox", 0, JobEnd{}}), false));
}

}  // namespace
}  // namespace ddpd::message
