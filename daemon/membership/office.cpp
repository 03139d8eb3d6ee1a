#include "daemon/membership/office.hpp"

#include "daemon/cluster/network.hpp"

namespace ddpd::cluster {

Office::Office(EventLoop& loop, const JobSetting& setting, const Json& hello,
               std::string own_address, Send send, Callback on_finished)
    : setting_(setting),
      own_address_(std::move(own_address)),
      send_(std::move(send)),
      on_finished_(std::move(on_finished)),
      leader_(setting.spec, setting.site, hello, RunFolder::shared_id(setting.spec), *this),
      alarm_(loop, [this] { advance(); }) {
  alarm_.once({});
}

void Office::receive(const Json& message) {
  alarm_.once({});
  leader_.on_message(message);
}

void Office::on_store_lost() {
  alarm_.once({});
  leader_.on_store_lost();
}

// A stranger may knock again and again.
void Office::warn(const std::string& text) {
  if (std::exchange(last_warning_, text) != text) setting_.log->warn("{}", text);
}

// A standby must know its attempt's ports while the one before it runs.
Json Office::meetings(int attempt, const std::vector<std::string>& addresses) {
  last_warning_.clear();
  const auto remote = std::ranges::find_if_not(addresses, is_loopback);
  const std::string& peer = remote != addresses.end() ? *remote : addresses.front();
  const std::string address = own_address_.empty() ? address_towards(peer) : own_address_;
  ports_.erase(ports_.begin(), ports_.lower_bound(attempt));
  Json meetings = Json::array();
  for (const int number : {attempt, attempt + 1})
    meetings.push_back({address, ports_[number][0].number(), ports_[number][1].number()});
  return meetings;
}

void Office::advance() {
  Time next = Clock::now() + std::chrono::seconds(1);
  try {
    next = leader_.advance();
  } catch (const std::system_error& error) {
    warn(error.what());  // there is no port or descriptor just now
  }
  alarm_.once(next - Clock::now());
  if (leader_.is_finished()) on_finished_();
}

}  // namespace ddpd::cluster
