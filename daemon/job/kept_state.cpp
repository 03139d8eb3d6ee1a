#include "daemon/job/kept_state.hpp"

#include "common/text.hpp"
#include "daemon/rendezvous/signer.hpp"
#include "daemon/report/report.hpp"
#include "protocol/hook_catalog.hpp"

namespace ddpd {

KeptState::KeptState(const JobContext& context, std::function<void(size_t)> on_handed_over)
    : context_(context),
      on_handed_over_(std::move(on_handed_over)),
      timer_(context.loop, [this] { poll(); }) {}

void KeptState::on_authenticated() {
  Signer(context_.job.secret)
      .key_for_workers()
      .copy(static_cast<char*>(memory_.data()) + keep::kVerdictBytes, keep::kKeyBytes);
}

void KeptState::check_use(uint64_t steps, const RegionReader& reader) {
  constexpr uint64_t kWarmUpSteps = 8;  // that a script may make before it calls ddpd.keep()
  if (has_warned_of_use_ || context_.job.spec.keep.dir.empty() || steps < kWarmUpSteps ||
      reader.handover() != region::Handover::kNone)
    return;
  has_warned_of_use_ = true;
  context_.job.log->warn(
      "keep.dir is set, but the script trains without having called ddpd.keep(), so no checkpoint "
      "is saved");
}

bool KeptState::ask_for_handover(size_t worker) {
  context_.metrics.poll(worker, [&](std::optional<int>, bool is_up, RegionReader& reader) {
    if (is_up && reader.ask_for_handover()) asked_at_[worker] = Clock::now();
  });
  if (!asked_at_.contains(worker)) return false;
  timer_.every(std::chrono::milliseconds(2));
  return true;
}

void KeptState::on_attempt_over() {
  asked_at_.clear();
  timer_.cancel();
}

void KeptState::poll() {
  for (const auto& [worker, asked_at] : std::map(asked_at_)) {
    const bool may_answer = Clock::now() < asked_at + kAnswerTimeout;
    bool is_busy = false;
    context_.metrics.poll(worker, [&](std::optional<int>, bool is_up, RegionReader& reader) {
      const region::Handover state = reader.handover();
      is_busy = is_busy || (is_up && (state == region::Handover::kStarted ||
                                      (state == region::Handover::kWanted && may_answer)));
    });
    if (is_busy) continue;
    asked_at_.erase(worker);
    on_handed_over_(worker);
  }
  if (asked_at_.empty()) timer_.cancel();
}

void KeptState::on_finding(const Finding& finding) {
  if (finding.kind == Finding::kNonFinite) return;
  static_cast<char*>(memory_.data())[static_cast<size_t>(finding.attempt) % keep::kVerdictBytes] =
      1;
}

void KeptState::record(Resume resume, const HookSpec& hook) {
  spdlog::logger& log = *context_.job.log;
  const std::string_view state = catalog::entry_of(hook.name).lost_at_restart;
  if (!state.empty() && resume.source != "none")
    resume.lost.push_back(fmt::format("hook {}'s {}", hook.name, state));
  for (const std::string& refusal : resume.refused) log.warn("refused {}", printable(refusal));
  log.log(resume.lost.empty() ? spdlog::level::info : spdlog::level::warn, "{}", describe(resume));
  context_.writer.resumed(resume);
}

void KeptState::record(const SavedCheckpoint& checkpoint) {
  spdlog::logger& log = *context_.job.log;
  if (!checkpoint.error.empty()) {
    log.warn("no checkpoint was saved after {} steps: {}", checkpoint.step,
             printable(checkpoint.error));
  } else if (checkpoint.reason != "every") {
    log.info("saved a checkpoint after {} steps, on {}: {}", checkpoint.step,
             printable(checkpoint.reason), printable(checkpoint.path));
  }
  context_.writer.checkpoint_ended(checkpoint);
}

}  // namespace ddpd
