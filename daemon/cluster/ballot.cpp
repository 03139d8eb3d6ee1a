#include "daemon/cluster/ballot.hpp"

#include <fmt/format.h>

#include "common/text.hpp"

namespace ddpd::cluster {

std::optional<Json> Ballot::request(const Json& message, Time now) {
  const std::string wanted = message.at("hook");
  const Json& timeout = message.at("timeout");
  const Time deadline = timeout.is_null() ? Time::max() : now + duration_in(timeout);
  if (request_ && request_->hook == wanted) {
    request_->deadline = std::min(request_->deadline, deadline);
    return std::nullopt;
  }
  if (request_) decide("a later switch has replaced it", false);
  if (wanted == hook) return Json{{"kind", "decide"}, {"hook", hook}, {"is_in_force", true}};
  request_ = std::make_unique<Request>(wanted, now, deadline);
  if (is_running_) propose(*request_);
  return std::nullopt;
}

void Ballot::on_vote(const Json& message) {
  if (!request_ || !is_running_ || message.at("generation") != generation_) return;
  if (const std::string objection = message.at("objection"); !objection.empty()) {
    decide(objection, true);
    return;
  }
  request_->agreed.insert(message.at("from").get<std::string>());
  if (request_->agreed.size() < roster_.nodes.size()) return;
  hook = request_->hook;
  decide("", false);
}

void Ballot::set_running(bool is_running) {
  is_running_ = is_running;
  if (request_ && is_running) propose(*request_);
}

Time Ballot::advance(Time now) {
  if (!request_) return Time::max();
  if (now < request_->deadline) return request_->deadline;
  std::vector<std::string> late;
  for (const auto& [inbox, node] : roster_.nodes) {
    if (!request_->agreed.contains(inbox)) late.push_back(node.name());
  }
  decide(fmt::format("no answer within {}: {}", exact(request_->deadline - request_->made_at),
                     is_running_ ? "some rank has not begun a step since, on " + some_of(late)
                                 : "the job is between two attempts"),
         true);
  return Time::max();
}

void Ballot::propose(Request& request) {
  request.agreed.clear();
  broadcast_({{"kind", "propose"}, {"generation", ++generation_}, {"hook", request.hook}});
}

void Ballot::decide(const std::string& refusal, bool is_refused) {
  const std::unique_ptr<Request> request = std::move(request_);
  broadcast_({{"kind", "decide"},
              {"hook", request->hook},
              {"refusal", refusal},
              {"is_refused", is_refused}});
}

}  // namespace ddpd::cluster
