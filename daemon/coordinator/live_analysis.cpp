#include "daemon/coordinator/live_analysis.hpp"

namespace ddpd {

void LiveAnalysis::add(const message::StepReport& report, const std::string& host, Time now) {
  for (const message::RankSteps& one : report.ranks) {
    ranks_[one.rank] = {host, one.stage, one.has_ddp};
    clock_ = std::max(clock_, one.clock);
    for (uint64_t number = one.first; const auto& parts : one.steps)
      aligner_.add(one.rank, number++, {1, parts}, now);
  }
}

void LiveAnalysis::add(const GuardReport& report, Time now) { guard_.add(report, now, steps_); }

void LiveAnalysis::judge(const StepAligner::Step& step, Results& results) {
  ++steps_;
  double shortest = 1e9;
  uint64_t shortest_for_gradients = UINT64_MAX;
  std::map<int, std::map<int, Steps>> by_stage;
  for (const auto& [rank, own] : step.ranks) {
    shortest = std::min(shortest, own.waiting());
    shortest_for_gradients = std::min(shortest_for_gradients, own.ns[region::kGradients]);
    by_stage[ranks_.at(rank).stage][rank] = own;
  }
  results.shortest_waits.steps.push_back(
      {step.number, static_cast<uint64_t>(shortest * 1e9), shortest_for_gradients});

  if (clock_ >= Timing::kLaunches || ranks_.size() < 2) return;
  for (const auto& [stage, ranks] : by_stage) {
    EpisodeTracker& tracker = trackers_.try_emplace(stage, clock_ == Timing::kDevice).first->second;
    for (const Episode& episode : tracker.add(step.number, ranks))
      results.episodes.push_back(in_public_terms(episode));
  }
}

// A rank does not log its first step, so a logged step's number is one less than the script's. But
// DDP's step ends with the reduction, and so its optimizer's time is logged with the next step.
Episode LiveAnalysis::in_public_terms(Episode episode) const {
  const Rank& rank = ranks_.at(episode.straggler.rank);
  const uint64_t shift = rank.has_ddp && episode.straggler.cause == Straggler::kOptimizer ? 0 : 1;
  episode.first_step += shift;
  episode.last_step += shift;
  episode.host = rank.host;
  episode.attempt = attempt_;
  return episode;
}

LiveAnalysis::Results LiveAnalysis::take(Time now, bool is_over) {
  Results results;
  while (const auto step = aligner_.take(now, is_over)) judge(*step, results);

  if (is_over || now >= update_episodes_at_) {
    update_episodes_at_ = now + std::chrono::seconds(2);
    for (const auto& [stage, tracker] : trackers_) {
      for (const Episode& episode : tracker.ongoing())
        results.episodes.emplace_back(in_public_terms(episode)).is_over = is_over;
    }
  }
  results.findings = guard_.take(now, steps_, is_over);
  for (Finding& finding : results.findings) finding.attempt = attempt_;
  return results;
}

}  // namespace ddpd
