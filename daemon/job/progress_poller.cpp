#include "daemon/job/progress_poller.hpp"

#include "common/text.hpp"

namespace ddpd {

ProgressPoller::ProgressPoller(const JobContext& context, const Attempt& attempt,
                               std::function<void(const message::IdleRanks&)> report)
    : context_(context),
      attempt_(attempt),
      report_(std::move(report)),
      timer_(context.loop, [this] { sample(); }) {
  timer_.every(std::chrono::milliseconds(200));
}

void ProgressPoller::sample() {
  const Duration passed = Clock::now() - sampled_at_;
  sampled_at_ += passed;
  const std::optional<Duration> threshold = StallDetector::threshold_of(context_.job.spec.stall);
  message::IdleRanks idle;
  const auto track = [&](Tracked& tracked, const std::optional<ProgressSample>& sample) {
    tracked.tracker.update(sample, passed);
    const RankStatus& status = tracked.tracker.status();
    if (threshold && (status.id.is_server ? status.state == RankStatus::State::kFrozen
                                          : tracked.tracker.idle() >= *threshold / 4))
      idle.ranks.push_back(status);
  };
  for (size_t i = 0; i < attempt_.size(); ++i) {
    const std::optional<ProgressSample> own = context_.metrics.poll_progress(i);
    const auto spawned = context_.metrics.poll_spawned(i);
    if (spawned.empty()) track(tracked_as(attempt_.id_of(i), i), own);
    for (const auto& [rank, sample] : spawned) track(tracked_as({.index = rank}, i), sample);
  }
  // A worker that has begun to spawn ranks is no longer one itself.
  std::erase_if(tracked_, [this](const auto& entry) { return entry.second.sample != samples_; });
  // Every second sample is reported, and an empty list only once.
  if (++samples_ % 2 != 0 || (idle.ranks.empty() && !has_reported_any_)) return;
  has_reported_any_ = !idle.ranks.empty();
  report_(idle);
}

ProgressPoller::Tracked& ProgressPoller::tracked_as(const ProcessId& id, size_t process) {
  Tracked& tracked = tracked_.try_emplace(id.label(), RankProgressTracker(id)).first->second;
  tracked.process = process;
  tracked.sample = samples_;
  return tracked;
}

std::optional<size_t> ProgressPoller::on_event(const StallEvent& event) {
  Stall stall = event.stall;
  spdlog::logger& log = *context_.job.log;
  text_ = stall.text = printable(stall.text);
  text_at_ = Clock::now();
  set_metrics(stall);
  if (event.kind == StallEvent::Kind::kOver) {
    log.info("the ranks have stopped waiting");
    context_.writer.stall_ended();
  } else if (event.kind == StallEvent::Kind::kStalled) {
    log.warn("{}: {}. Python workers save their stacks in {}/rank-*.stack",
             stall.counts ? "stalled" : "a long wait", text_,
             printable(attempt_.plan().folder.logs(attempt_.plan().number).string()));
    context_.writer.stall_started(stall);
    context_.metrics.ask_for_stacks();
  } else {
    log.info("the stall has outlasted stall.fail_after; stopping the workers");
    blamed_ = stall.blamed;
    if (tracked_.contains(blamed_.label())) return tracked_.at(blamed_.label()).process;
  }
  return std::nullopt;
}

std::string ProgressPoller::text() const {
  const Duration age = Clock::now() - text_at_;
  if (text_.empty() || age < std::chrono::seconds(1)) return text_;
  return fmt::format("{} (said {:.0f} s ago)", text_, in_seconds(age));
}

void ProgressPoller::set_metrics(const Stall& stall) {
  context_.metrics.update([&stall](JobInfo& info) {
    info.is_stalled = stall.counts;
    info.stalled_ranks.clear();
    if (!stall.counts) return;
    for (const ProcessId& culprit : stall.culprits) info.stalled_ranks.insert(culprit.label());
  });
}

}  // namespace ddpd
