#include "daemon/membership/membership.hpp"

#include <random>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/setting/this_host.hpp"
#include "daemon/setting/worker_launch.hpp"

namespace ddpd::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Duration kGoodbyePatience = 5s;
constexpr Duration kQuietWait = 10s;

std::string random_name() {
  std::random_device random;
  return fmt::format("ddpd-{:08x}{:08x}", random(), random());
}

}  // namespace

Membership::Membership(Services& services, const JobSetting& setting, Listener listener)
    : services_(services),
      setting_(setting),
      listener_(std::move(listener)),
      daemon_(random_name()),
      errands_(services.loop),
      retry_(services.loop, [this] { seek(); }),
      beat_(services.loop, [this] { on_beat(); }),
      mail_(services.loop, [this] { deliver_own_mail(); }),
      departure_(services.loop, [this] {
        courier_.reset();
        if (const Callback done = std::exchange(on_left_, nullptr)) done();
      }) {}

void Membership::join() {
  state_ = State::kSeeking;
  if (!joining_since_) joining_since_ = Clock::now();
  if (!beat_.is_set()) beat_.every(beat_period(setting_.spec.rendezvous));
  retry_.once(std::min<Duration>((Clock::now() - *joining_since_) / 8, 2s));
}

void Membership::seek() {
  courier_.reset();
  inbox_ = random_name();
  const auto is_hopeless = std::make_shared<bool>();
  errands_.run(
      [approach = approach_, is_hopeless, site = setting_.site,
       own = setting_.spec.rendezvous.local_address] {
        try {
          *approach = approach_store(site, own, approach->candidate);
        } catch (const UsageError&) {
          *is_hopeless = true;
          throw;
        }
      },
      [this, is_hopeless](const std::string& error) { on_approach(error, *is_hopeless); });
}

void Membership::on_approach(const std::string& error, bool is_hopeless) {
  if (state_ != State::kSeeking) return;
  if (!error.empty()) {
    problem_ = error;
    is_hopeless && !setting_.shares_endpoint ? fail(error, 2) : join();
    return;
  }
  state_ = approach_->listening ? State::kWelcome : State::kGreeting;
  if (approach_->listening) {
    Json own = hello();
    own["node"] = 0;
    office_ = std::make_unique<Office>(
        services_.loop, setting_, own, approach_->own_address,
        [this](const std::string& inbox, const Json& message) { send(inbox, message); },
        [this] {
          if (on_left_) departure_.once({});
        });
  }
  start_courier();
}

void Membership::start_courier() {
  has_connected_ = false;
  try {
    courier_ = std::make_unique<Courier>(
        services_, courier_launch(setting_), approach_->store, office_ ? kLeaderInbox : inbox_,
        setting_.spec.rendezvous.lost_after, approach_->listening.get(),
        Courier::Listener{.on_connected =
                              [this] {
                                if (std::exchange(has_connected_, true)) return;
                                connected_at_ = heard_at_ = Clock::now();
                                on_beat();
                              },
                          .on_message = [this](std::string_view text) { on_text(text); },
                          .on_end = [this](const std::string& why) { on_courier_end(why); }});
  } catch (const std::exception& error) {
    fail(std::string("cannot start the store's process: ") + error.what(), 1);
  }
}

void Membership::on_text(std::string_view text) {
  try {
    const Json message = parse_shallow(text);
    office_ ? office_->receive(message) : on_message(message);
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true))
      setting_.log->warn("the job's store holds messages that are not understood: {}",
                         printable(error.what()));
  }
}

void Membership::on_message(const Json& message) {
  if (state_ != State::kGreeting && state_ != State::kWelcome) return;
  heard_at_ = Clock::now();
  const std::string kind = message.at("kind");
  if (kind == "welcome") {
    state_ = State::kWelcome;
  } else if (kind == "dismissal") {
    drop_link("it had given this node up");
  } else if (kind == "refusal") {
    // The store may be that of a step which has the same first port, or of a service's job before.
    const bool may_pass = setting_.site.ports.size() > 1 || setting_.shares_endpoint;
    const std::string text = printable(message.at("text").get<std::string>());
    may_pass&& message.at("is_other_job").get<bool>() ? drop_link(text) : fail(text, 2);
  } else if (kind != "beat") {
    if (kind == "start") joining_since_.reset();
    listener_.on_order(message);
  }
}

void Membership::on_courier_end(const std::string& why) {
  courier_.reset();
  if (state_ == State::kLeaving) {
    if (on_left_) departure_.once({});
  } else if (office_ && has_connected_) {
    office_->on_store_lost();
    start_courier();
  } else if (office_) {
    fail("cannot start the job's store: " + why, 1);
  } else if (state_ == State::kGreeting || state_ == State::kWelcome) {
    drop_link(has_connected_ ? "the connection to its store has closed"
                             : "cannot use its store: " + why);
  }
}

void Membership::on_beat() {
  const RendezvousSpec& rendezvous = setting_.spec.rendezvous;
  const Time now = Clock::now();
  const Duration suspended = suspension_in(now - std::exchange(beat_at_, now), rendezvous);
  heard_at_ = std::min(now, heard_at_ + suspended);
  if (joining_since_) joining_since_ = std::min(now, *joining_since_ + suspended);
  if (office_ || state_ == State::kIdle || state_ == State::kLeaving) return;
  if (const Duration waited = now - joining_since_.value_or(now); state_ != State::kWelcome) {
    const std::string place = Address{setting_.site.host, setting_.site.ports.front()}.text();
    const std::string why = problem_.empty() ? "it has not let this node in" : problem_;
    if (waited > rendezvous.timeout) {
      fail(fmt::format("the nodes did not meet within {}; missing: node 0 ({}): {}",
                       exact(rendezvous.timeout), printable(place), why),
           1);
      return;
    }
    if (waited > kQuietWait && waited <= kQuietWait + beat_period(rendezvous))
      setting_.log->info("still waiting for node 0 ({}): {}", printable(place), why);
  }
  if (state_ == State::kSeeking || !has_connected_) return;
  if (now - heard_at_ > rendezvous.lost_after) {
    drop_link("nothing was heard of it for " + exact(rendezvous.lost_after));
  } else {
    send(kLeaderInbox,
         state_ == State::kGreeting ? hello() : Json{{"kind", "beat"}, {"from", inbox_}});
  }
}

// The courier may be what is calling, so it goes later.
void Membership::drop_link(const std::string& why) {
  problem_ = why;
  has_connected_ = false;
  if (std::exchange(state_, State::kIdle) == State::kWelcome) {
    listener_.on_cut_off(why);
  } else {
    ++approach_->candidate;
    join();
  }
}

void Membership::fail(const std::string& why, int exit_code) {
  state_ = State::kIdle;
  listener_.on_failure(why, exit_code);
}

void Membership::tell(Json message) {
  message["from"] = inbox_;
  if (is_linked()) send(kLeaderInbox, message);
}

void Membership::send(const std::string& inbox, const Json& message) {
  if (office_ && (inbox == inbox_ || inbox == kLeaderInbox)) {
    own_mail_.emplace_back(inbox, message);
    mail_.once({});
  } else if (courier_) {
    courier_->send(inbox, message);
  }
}

void Membership::deliver_own_mail() {
  for (const auto& [inbox, message] : std::exchange(own_mail_, {})) {
    try {
      inbox == inbox_ ? on_message(message) : office_->receive(message);
    } catch (const std::exception& error) {
      setting_.log->warn("a message among the nodes is not understood: {}",
                         printable(error.what()));
    }
  }
}

void Membership::leave(const std::string& why, bool has_ended, Callback done) {
  if (!office_) send(kLeaderInbox, {{"kind", "leave"}, {"from", inbox_}, {"why", why}});
  state_ = State::kLeaving;
  retry_.cancel();
  on_left_ = std::move(done);
  const bool waits =
      courier_ && has_connected_ && (!office_ || (has_ended && !office_->is_finished()));
  if (waits && !office_) courier_->hang_up();
  departure_.once(waits ? kGoodbyePatience : Duration{});
}

std::string Membership::own_address(const std::string& peer) const {
  return approach_->own_address.empty() ? address_towards(peer) : approach_->own_address;
}

Json Membership::hello() const {
  const JobSpec& job = setting_.spec;
  const Site& site = setting_.site;
  Json hello = {{"kind", "hello"},
                {"from", inbox_},
                {"daemon", daemon_},
                {"age", in_seconds(Clock::now() - connected_at_)},
                {"protocol", kProtocol},
                {"id", site.id},
                {"nodes", site.nodes},
                {"script_hook", job.plan.script_hook},
                {"restart.max", job.restart.max},
                {"rendezvous.lost_after", exact(job.rendezvous.lost_after)},
                {"node", site.node ? Json(*site.node) : Json()},
                {"host", host_name()},
                {"address", own_address(approach_->store.host)},
                {"workers", job.workers_per_node},
                {"role", job.role}};
  if (site.has_task_per_worker) hello["rank"] = site.rank;
  hello.update(listener_.progress());
  return hello;
}

}  // namespace ddpd::cluster
