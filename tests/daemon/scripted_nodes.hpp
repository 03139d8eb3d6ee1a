#pragma once

#include <gtest/gtest.h>

#include "daemon/coordinator/codec.hpp"
#include "daemon/coordinator/coordinator.hpp"

namespace ddpd::message {

using namespace std::chrono_literals;

// Nodes that send what the test says, and otherwise only heartbeats, on a clock that it advances.
class Nodes : public Coordinator::Env {
 public:
  explicit Nodes(int size, int restarts = 0, std::string step = "", int earlier_attempts = 0)
      : Nodes(NodePlacement{.nodes = size, .step = std::move(step)}, restarts, earlier_attempts) {}
  explicit Nodes(NodePlacement placement, int restarts = 0, int earlier_attempts = 0)
      : job_{.restart = {.max = restarts, .backoff = 1s}}, placement_(std::move(placement)) {
    Hello own = hello(0);
    own.run.attempts = earlier_attempts;
    coordinator_ = std::make_unique<Coordinator>(job_, placement_, "0", own, "run", *this);
    coordinator_->advance();
  }

  Hello hello(int node) const {
    return {.nodes = placement_.nodes,
            .min_nodes = placement_.min_nodes,
            .daemon = std::to_string(node),
            .host = "host" + std::to_string(node),
            .workers = 2,
            .node = node,
            .is_signed = true};
  }
  void say(int node, const ToCoordinator& message, uint64_t sequence = 0) {
    coordinator_->receive({std::to_string(node), sequence, message});
    coordinator_->advance();
  }
  void meet() {
    for (int node = 1; node < placement_.nodes; ++node) say(node, hello(node));
  }
  void succeed(int node) { say(node, AttemptDone{.succeeded = {2 * node, (2 * node) + 1}}); }
  void fail(int node, int exit_code, Duration age = {}, bool lost_peer = false) {
    say(node, AttemptDone{RootCause{.id = {false, 2 * node}, .node = node, .exit_code = exit_code},
                          {age, lost_peer}});
  }
  void advance(Duration duration, int silent = -1) {
    for (const Time end = time_ + duration; time_ < end;) {
      time_ += 1s;
      for (int node = 0; node < placement_.nodes; ++node) {
        if (node != silent) say(node, Heartbeat{});
      }
    }
  }

  /// Takes the first message of this kind that the node has been sent.
  template <typename Message>
  std::optional<Message> take(int node) {
    auto& inbox = inboxes_[std::to_string(node)];
    const auto found = std::ranges::find_if(
        inbox, [](const auto& sent) { return std::holds_alternative<Message>(sent.body); });
    if (found == inbox.end()) return std::nullopt;
    Message message = std::get<Message>(found->body);
    inbox.erase(found);
    return message;
  }
  template <typename Message>
  Message expect(int node) {
    const std::optional<Message> message = take<Message>(node);
    EXPECT_TRUE(message.has_value()) << typeid(Message).name();
    return message.value_or(Message());
  }
  size_t bytes_for(int node) {
    size_t bytes = 0;
    for (const auto& sent : inboxes_[std::to_string(node)]) bytes += encode(sent).size();
    return bytes;
  }

  bool is_authenticated() const { return coordinator_->is_authenticated(); }

  std::vector<std::string> warnings;

 private:
  Time now() override { return time_; }
  void send(const Envelope<ToNode>& envelope) override {
    inboxes_[envelope.inbox].push_back(envelope);
  }
  void warn(const std::string& text) override { warnings.push_back(text); }
  void inform(const std::string& /*text*/) override {}
  AttemptEndpoints endpoints_of(int /*attempt*/,
                                const std::vector<std::string>& /*peers*/) override {
    return {};
  }

  JobSpec job_;
  NodePlacement placement_;
  Time time_{1h};
  std::map<std::string, std::vector<Envelope<ToNode>>> inboxes_;
  std::unique_ptr<Coordinator> coordinator_;
};

}  // namespace ddpd::message
