// What being one node of several does to a Job: see cluster/protocol.hpp.
#include "common/text.hpp"
#include "config/hook_reader.hpp"
#include "config/job_writer.hpp"
#include "daemon/job/job.hpp"

namespace ddpd {
namespace {

Share share_in(const Json& list, const JobSetting& setting) {
  Share share{list.at(0), list.at(1), list.at(2), list.at(3), list.at(4), list.at(5), list.at(6)};
  if (share.nodes != setting.site.nodes || share.node < 0 || share.node >= share.nodes ||
      share.first_rank < 0 ||
      int64_t{share.first_rank} + setting.spec.workers_per_node > share.world_size ||
      share.first_role_rank > share.first_rank)
    throw std::runtime_error("its share of the job is out of range");
  return share;
}

}  // namespace

void Job::join_nodes() {
  first_hook_ = config::to_yaml(spec().plan);
  membership_ = std::make_unique<cluster::Membership>(
      context_.services, setting_,
      cluster::Membership::Listener{
          .progress =
              [this] {
                return Json{{"attempts", record_.attempts},
                            {"run", folder().id()},
                            {"hooks", Json::array({first_hook_, config::to_yaml(spec().plan)})}};
              },
          .on_order = [this](const Json& order) { on_order(order); },
          .on_cut_off =
              [this](const std::string& why) {
                cut_off_ = why;
                supervisor_.has_attempt() ? supervisor_.abandon(Time()) : go_on_alone();
              },
          .on_failure =
              [this](const std::string& why, int exit_code) {
                record_.error = why;
                finish(exit_code, 0, false);
              }});
  auto switcher = std::make_unique<FarSwitcher>(context_, switchers_world(), *membership_);
  far_switcher_ = switcher.get();
  switcher_ = std::move(switcher);
  membership_->join();
}

void Job::on_order(const Json& order) {
  const std::string kind = order.at("kind");
  if (kind == "start" && !attempt_) {
    try {
      on_start_order(order);
    } catch (const std::exception& error) {
      // The others would wait for ever for a node that beats, and does nothing.
      record_.error = "cannot start as node 0 has ordered: " + printable(error.what());
      finish(1, 0, false);
    }
  } else if (kind == "abandon") {
    // What has failed there may have died of a signal that is still on its way here.
    signal_patience_ms_ =
        std::max(signal_patience_ms_, std::min(signal_spread_ms(), kSignalSpreadMs));
    supervisor_.abandon(now() - duration_in(order.at("age")));
  } else if (kind == "stop") {
    const int signal = std::clamp(order.at("signal").get<int>(), 1, SIGSYS);
    if (supervisor_.stop_signal() == 0)
      log().info("another node was told to stop; stopping the workers");
    if (order.at("got_it").get<bool>() && !setting_.site.step.empty())
      signal_patience_ms_ = signal_spread_ms();
    signal == SIGKILL ? supervisor_.request_kill() : supervisor_.request_stop(signal);
  } else if (kind == "verdict" && !supervisor_.has_attempt()) {
    on_verdict(order);
  } else if (kind == "stall" && stall_watch_) {
    stall_watch_->hear(stall_news_from(order));
  } else if (kind == "propose") {
    far_switcher_->on_propose(order);
  } else if (kind == "decide") {
    far_switcher_->on_decide(order);
  }
}

void Job::on_start_order(const Json& order) {
  const Share given = share_in(order.at("share"), setting_);
  const Plan plan = config::parse_hook(order.at("hook").get<std::string>());
  const std::string run = order.at("run");
  const int attempt = order.at("attempt");
  if (!RunFolder::is_id(run) || attempt < 0 || attempt > spec().restart.max)
    throw std::runtime_error("it names no attempt of a run");
  if (plan.servers() > 0 && setting_.server.empty()) throw std::runtime_error("it needs servers");
  for (size_t i = 0; i < meetings_.size(); ++i) {
    const Json& meeting = order.at("meetings").at(i);
    const std::string address = meeting.at(0);
    meetings_[i] = {address, meeting.at(1), address, meeting.at(2),
                    interface_with(membership_->own_address(address))};
  }
  if (!members_.empty() && given != share()) {
    record_.error = "the nodes have met again, but with other numbers of workers than before";
    finish(1, 0, false);
    return;
  }
  if (members_.empty()) {
    setting_.share = given;
    setting_.site.node = given.node;
    if (!folder()) setting_.folder = RunFolder(spec().runs_dir / run, given.node);
    log().info("all {} nodes have met; this is node {}, and the job has {} ranks", given.nodes,
               given.node, given.world_size);
    settle_in();
  }
  if (plan.with_optional_shm().encode() != spec().plan.with_optional_shm().encode())
    restore_hook(plan.with_optional_shm());
  supervisor_.stop_signal() == 0 ? supervisor_.start(attempt) : attempt_over(std::nullopt, {});
}

void Job::attempt_failing(const Failure& so_far) {
  membership_->tell({{"kind", "failed"},
                     {"age", in_seconds(now() - so_far.exit.failed_at())},
                     {"lost_peer", so_far.exit.lost_peer}});
}

void Job::attempt_over(const std::optional<Failure>& cause, const std::vector<size_t>& succeeded) {
  if (!cut_off_.empty() || is_stepping_out_) {
    go_on_alone();
    return;
  }
  Json done = {{"kind", "done"},
               {"cause", nullptr},
               {"left_early", Json::array()},
               {"is_last", !may_restart_}};
  for (const size_t worker : succeeded) done["left_early"].push_back(members_[worker].index);
  if (cause) {
    done.update({{"cause", as_json(root_cause_of(*cause))},
                 {"age", in_seconds(now() - cause->exit.failed_at())},
                 {"lost_peer", cause->exit.lost_peer},
                 {"blames_hook", blames_switch(*cause)}});
  }
  membership_->tell(std::move(done));
}

void Job::on_verdict(const Json& verdict) {
  const bool restarts = verdict.contains("restart_in");
  const int exit_code = restarts ? 0 : verdict.at("exit_code").get<int>();
  if (verdict.contains("cause"))
    note_failure(root_cause_from(verdict.at("cause")),
                 restarts ? std::optional(duration_in(verdict.at("restart_in"))) : std::nullopt);
  if (restarts) return;
  record_.error = printable(verdict.value("error", ""));
  finish(exit_code, verdict.value("stop_signal", 0), verdict.contains("cause"));
}

void Job::pass_on_stop(int signal, bool got_it) {
  supervisor_.request_stop(signal);
  if (is_stepping_out_) {
    membership_->tell({{"kind", "failed"}, {"age", 0}, {"lost_peer", false}});
  } else {
    membership_->tell({{"kind", "stop"}, {"signal", signal}, {"got_it", got_it}});
  }
  if (!supervisor_.has_attempt() && (is_stepping_out_ || !membership_->is_linked())) go_on_alone();
}

// With its workers gone, and no Leader to say what comes next.
void Job::go_on_alone() {
  const std::string why = std::exchange(cut_off_, "");
  if (const int signal = supervisor_.stop_signal()) {
    finish(128 + signal, signal, false);
    return;
  }
  const bool rejoins = setting_.site.can_rejoin() && record_.attempts <= spec().restart.max;
  const bool has_failed = attempt_ != nullptr;
  switcher_->leave_attempt("contact with node 0 is lost");
  if (has_failed)
    note_failure(RootCause::of_lost_node(0, 0, setting_.site.host, attempt_->number(), why),
                 rejoins ? std::optional(Duration()) : std::nullopt);
  if (rejoins) {
    membership_->join();
    return;
  }
  if (!has_failed)
    record_.error = fmt::format("node 0 ({}) was lost: {}", printable(setting_.site.host), why);
  finish(1, 0, has_failed);
}

}  // namespace ddpd
