#include "daemon/job/stall_watch.hpp"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include "common/text.hpp"
#include "daemon/setting/this_host.hpp"

namespace ddpd {
namespace {

constexpr std::chrono::milliseconds kLookEvery{200};
constexpr uint64_t kLooksPerMessage = 2;

}  // namespace

StallWatch::StallWatch(const Attempt::Context& job, int attempt, Listener listener)
    : job_(job),
      attempt_(attempt),
      listener_(std::move(listener)),
      judge_(job.setting.spec.stall),
      timer_(job.services.loop, [this] { look(); }) {
  timer_.every(kLookEvery);
}

void StallWatch::look() {
  const Time now = Clock::now();
  const Duration passed = now - std::exchange(looked_at_, now);
  const std::optional<Duration> patience = StallJudge::patience_of(job_.setting.spec.stall);
  std::vector<Standing> idle;
  for (size_t i = 0; i < job_.members.size(); ++i) {
    if (i == vigils_.size()) vigils_.emplace_back(job_.members[i], host_name());
    vigils_[i].look(job_.metrics.watch(i), passed);
    const Standing& standing = vigils_[i].standing();
    if (patience && (standing.member.is_server ? standing.state == Standing::State::kFrozen
                                               : vigils_[i].idle() >= *patience / 4))
      idle.push_back(standing);
  }
  if (!listener_.tell_leader) {
    if (const auto news = judge_.judge(idle, now)) hear(*news);
  } else if (++looks_ % kLooksPerMessage == 0 &&
             (std::exchange(has_told_of_any_, !idle.empty()) || !idle.empty())) {
    Json list = Json::array();
    for (const Standing& standing : idle) list.push_back(as_json(standing));
    listener_.tell_leader({{"kind", "standings"}, {"standings", list}});
  }
}

void StallWatch::hear(const StallJudge::News& news) {
  using Kind = StallJudge::News::Kind;
  const Stall& stall = news.stall;
  spdlog::logger& log = *job_.setting.log;
  text_ = stall.text;
  heard_at_ = Clock::now();
  show(stall);
  if (news.kind == Kind::kOver) {
    log.info("the ranks have stopped waiting");
    job_.writer.stall_ended();
  } else if (news.kind == Kind::kStalled) {
    log.warn("{}: {}. Python workers save their stacks in {}/rank-*.stack",
             stall.counts ? "stalled" : "a long wait", stall.text,
             printable(job_.setting.folder.logs(attempt_).string()));
    job_.writer.stall_started(stall);
    job_.metrics.ask_for_stacks();
  } else {
    log.info("the stall has outlasted stall.fail_after; stopping the workers");
    const auto found = std::ranges::find(job_.members, stall.blamed.label(), &Member::label);
    if (found != job_.members.end()) listener_.on_fail(found - job_.members.begin());
  }
}

std::string StallWatch::text() const {
  const Duration age = Clock::now() - heard_at_;
  if (text_.empty() || age < std::chrono::seconds(1)) return text_;
  return fmt::format("{} (said {:.0f} s ago)", text_, in_seconds(age));
}

void StallWatch::show(const Stall& stall) {
  job_.metrics.update([&stall](JobFacts& facts) {
    facts.is_stalled = stall.counts;
    facts.stalled_ranks.clear();
    if (!stall.counts) return;
    for (const Member& culprit : stall.culprits) facts.stalled_ranks.insert(culprit.label());
  });
}

}  // namespace ddpd
