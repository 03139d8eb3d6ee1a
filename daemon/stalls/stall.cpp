#include "daemon/stalls/stall.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace ddpd {
namespace {

using region::Source;
using Standings = std::vector<const Standing*>;

constexpr std::chrono::seconds kTimeForStacks{2};  // a worker that keeps the GIL takes over one
constexpr std::chrono::seconds kLeastBetweenNews{1};

region::Position position_in(const Standing& standing, uint64_t model) {
  return standing.positions.contains(model) ? standing.positions.at(model) : region::Position{};
}

// Of those that wait, the one that has come furthest says best what is waited for.
const Standing& lead_of(const Standings& waiters) {
  const Standing* lead = *std::ranges::min_element(
      waiters, {}, [](const Standing* one) { return std::pair(one->waits_in, -one->waited); });
  for (const Standing* other : waiters) {
    if (other->waits_in == lead->waits_in && other->model == lead->model &&
        position_in(*other, lead->model) > position_in(*lead, lead->model))
      lead = other;
  }
  return *lead;
}

// A rank that waits may be only a victim, in an earlier collective than the lead's. So it is blamed
// only if there is nobody else: it has then skipped something that the others have not.
Standings culprits_of(std::span<const Standing> standings, const Standings& waiters,
                      const Standing& lead) {
  Standings frozen;
  Standings absent;
  Standings astray;
  for (const Standing& one : standings) {
    const bool is_peer = one.member.is_server
                             ? lead.waits_in == Source::kGradients
                             : lead.model == 0 || one.positions.contains(lead.model);
    if (!is_peer) continue;
    const bool is_behind = position_in(one, lead.model) < position_in(lead, lead.model);
    if (one.state == Standing::State::kFrozen) {
      frozen.push_back(&one);
    } else if (one.member.is_server) {
      continue;
    } else if (!std::ranges::binary_search(waiters, &one)) {
      const bool is_idle = one.waits_in == Source::kNone || one.state == Standing::State::kGone;
      if (is_behind || lead.waits_in != Source::kGradients)
        (is_idle ? absent : astray).push_back(&one);
    } else if (is_behind ||
               (lead.waits_in == Source::kBuffers && one.waits_in == Source::kScript)) {
      astray.push_back(&one);
    }
  }
  if (!frozen.empty()) return frozen;
  return absent.empty() ? astray : absent;
}

const char* place_of(Source source) {
  if (source == Source::kScript) return "a collective outside DDP";
  return source == Source::kBuffers ? "DDP's broadcast" : "the reduction of gradients";
}

std::string describe_culprit(const Standing& culprit, const Standing& lead) {
  std::string text = fmt::format("{} on {}", culprit.member.name(), printable(culprit.host));
  const region::Position goal = position_in(lead, lead.model);
  const region::Position own = position_in(culprit, lead.model);
  if (culprit.member.is_server) return text + " is stopped or frozen";
  if (lead.model == 0) {
    text += " has not joined in";
  } else if (own < goal || lead.waits_in == Source::kBuffers) {
    text += fmt::format(" has not reached step {}, bucket {}", uint64_t{goal.step},
                        own.step == goal.step ? uint64_t{own.buckets} : 0);
  } else {
    text += fmt::format(" has not finished step {}", uint64_t{goal.step});
  }
  if (culprit.state == Standing::State::kFrozen) return text + ": it is stopped or frozen";
  if (culprit.state == Standing::State::kGone) return text + ": it has exited";
  if (culprit.waits_in == Source::kNone) return text;
  return fmt::format(
      "{}: it waits in {} instead{}", text, place_of(culprit.waits_in),
      lead.waits_in == Source::kGradients ? ", so it may have skipped backward" : "");
}

std::string names_of(std::span<const Standing* const> some) {
  std::vector<std::string> names;
  names.reserve(some.size());
  for (const Standing* one : some) names.push_back(one->member.name());
  return some_of(names);
}

std::vector<std::string> labels_of(const Stall& stall) {
  std::vector<std::string> labels{stall.is_in_ddp ? "ddp" : "script"};
  for (const Member& culprit : stall.culprits) labels.push_back(culprit.label());
  return labels;
}

}  // namespace

std::optional<Stall> find_stall(std::span<const Standing> standings, Duration patience) {
  Standings waiters;
  Stall stall;
  for (const Standing& one : standings) {
    if (one.state == Standing::State::kRunning && one.waits_in != Source::kNone &&
        one.waited >= patience / 2)
      waiters.push_back(&one);
  }
  if (std::ranges::none_of(waiters, [=](const Standing* one) { return one->waited >= patience; }))
    return std::nullopt;

  const Standing& lead = lead_of(waiters);
  const Standings culprits = culprits_of(standings, waiters, lead);
  stall.is_in_ddp = lead.waits_in != Source::kScript;
  stall.blamed = (culprits.empty() ? lead : *culprits.front()).member;
  for (const Standing* culprit : culprits) stall.culprits.push_back(culprit->member);
  std::erase_if(waiters,
                [&](const Standing* one) { return std::ranges::binary_search(culprits, one); });
  for (const Standing* one : waiters) {
    if (one->waits_in != Source::kScript || !stall.is_in_ddp)
      stall.waited = std::max(stall.waited, one->waited);
  }

  if (!culprits.empty()) {
    stall.text = describe_culprit(*culprits.front(), lead);
    if (culprits.size() > 1)
      stall.text += "; also missing: " + names_of(std::span(culprits).subspan(1));
  } else if (stall.is_in_ddp) {
    stall.text = fmt::format("no rank is behind in step {}, so look at the network",
                             uint64_t{position_in(lead, lead.model).step});
  } else {
    stall.text = "no rank is idle elsewhere, so their collectives may not match";
  }
  stall.text += fmt::format(". Waiting for {:.0f} s, in {}: {}", in_seconds(stall.waited),
                            place_of(lead.waits_in), names_of(waiters));
  return stall;
}

std::optional<Duration> StallJudge::patience_of(const StallSpec& spec) {
  if (spec.warn_after && spec.fail_after) return std::min(*spec.warn_after, *spec.fail_after);
  return spec.warn_after ? spec.warn_after : spec.fail_after;
}

std::optional<StallJudge::News> StallJudge::judge(std::span<const Standing> standings, Time now) {
  const std::optional<Duration> patience = patience_of(spec_);
  if (!patience || has_failed_) return std::nullopt;
  std::optional<Stall> stall = find_stall(standings, *patience);
  if (stall) stall->counts = stall->is_in_ddp || spec_.include_script;
  if (!stall || (!stall->counts && stall->waited < spec_.warn_after.value_or(Duration::max()))) {
    if (announced_.empty()) return std::nullopt;
    announced_.clear();
    return News{News::Kind::kOver};
  }
  if (announced_.empty()) began_at_ = now;
  if (stall->counts && stall->waited >= spec_.fail_after.value_or(Duration::max()) &&
      now >= began_at_ + kTimeForStacks) {
    has_failed_ = true;
    return News{News::Kind::kFail, *stall};
  }
  // The longer it lasts, the rarer the news, so that a rank that comes and goes floods no log.
  if (!announced_.empty() &&
      (announced_ == labels_of(*stall) ||
       now < announced_at_ + kLeastBetweenNews + (announced_at_ - began_at_)))
    return std::nullopt;
  announced_ = labels_of(*stall);
  announced_at_ = now;
  return News{News::Kind::kStalled, *stall};
}

Json as_json(const StallJudge::News& news) {
  const auto of = [](const Member& member) { return Json{member.is_server, member.index}; };
  Json culprits = Json::array();
  for (const Member& culprit : news.stall.culprits) culprits.push_back(of(culprit));
  return {{"news", news.kind},
          {"culprits", culprits},
          {"blamed", of(news.stall.blamed)},
          {"is_in_ddp", news.stall.is_in_ddp},
          {"counts", news.stall.counts},
          {"text", news.stall.text}};
}

StallJudge::News stall_news_from(const Json& json) {
  const auto of = [](const Json& pair) { return Member{pair.at(0), pair.at(1)}; };
  Stall stall{.blamed = of(json.at("blamed")),
              .is_in_ddp = json.at("is_in_ddp"),
              .counts = json.at("counts"),
              .text = printable(json.at("text").get<std::string>())};
  for (const Json& culprit : json.at("culprits")) stall.culprits.push_back(of(culprit));
  return {json.at("news"), stall};
}

}  // namespace ddpd
