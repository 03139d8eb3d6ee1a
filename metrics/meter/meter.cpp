#include "metrics/meter/meter.hpp"

#include <algorithm>
#include <utility>

#include "common/digest.hpp"
#include "metrics/record/series.hpp"

namespace ddpd::meter {
namespace {

using region::Source;

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr size_t kMostBucketLabels = 64;  // later buckets share one, to leave series for the rest

constexpr uint64_t kMostTurnsInARound = 8;

constexpr uint64_t since(uint64_t from, uint64_t to) { return to - std::min(from, to); }

}  // namespace

// A model that is gone keeps its track for as long as there are others: a rank that has left its
// loop too early is then still seen to be behind.
void Meter::open(uint32_t number, std::string label, const std::string& group) {
  const uint64_t key = digest_of(label, digest_of(group)) | 1U;
  Model& model = models_[number] = {.label = std::move(label), .key = key};
  for (size_t tries = 0; tries < region::kMaxTracks && model.track == region::kMaxTracks; ++tries) {
    const size_t track = tracks_used_++ % region::kMaxTracks;
    if (std::ranges::none_of(models_,
                             [track](const auto& other) { return other.second.track == track; }))
      model.track = track;
  }
  show_position(model);
}

void Meter::close(uint32_t number) {
  models_.erase(number);
  show_wait();
}

void Meter::note(uint32_t number, Moment moment, uint64_t at) {
  const auto found = models_.find(number);
  if (found == models_.end()) return;
  Model& model = found->second;
  switch (moment) {
    case Moment::kForwardBegins:
      model.forward_began = at - waited_;
      // The last backward pass may have ended in an exception.
      model.is_computed = false;
      if (std::exchange(model.idle_since, std::nullopt)) show_wait();
      break;
    case Moment::kForwardEnds:
      end_phase(model, region::kForward, model.forward_began, at);
      model.forward_ended = at - waited_;
      break;
    case Moment::kBackwardBegins:
      model.backward_began = at - waited_;
      break;
    case Moment::kBackwardHasBegun:
      model.backward_began = model.forward_ended;
      break;
    case Moment::kBackwardComputed:
      model.is_computed = true;
      if (model.position.buckets == 0) break;
      model.idle_since = at;
      show_wait();
      break;
    case Moment::kBackwardEnds:
      model.is_computed = false;
      if (std::exchange(model.idle_since, std::nullopt)) show_wait();  // another will end the step
      if (const auto began = std::exchange(model.backward_began, std::nullopt))
        end_phase(model, region::kBackward, *began, at);
      if (is_step_over_) log_step(at);
      break;
    case Moment::kStepEnds:
      end_step(model, at);
      break;
  }
}

// A wait on another thread is taken off in one piece, and may have begun before the phase.
void Meter::end_phase(const Model& model, region::StepPart phase, uint64_t began, uint64_t at) {
  const uint64_t length = since(began, at - waited_);
  // One backward pass may run through several models.
  step_[phase] += since(std::max(began, phases_counted_until_), at - waited_);
  phases_counted_until_ = at - waited_;
  Series(Family::kPhaseDuration,
         {model.label.c_str(), phase == region::kForward ? "forward" : "backward"})
      .observe(length);
}

void Meter::end_step(Model& model, uint64_t at) {
  if (const auto idle = std::exchange(model.idle_since, std::nullopt))
    count_wait(Source::kGradients, *idle,
               model.in_flight == 0 ? std::min(model.last_landed, at) : at);
  if (model.last_step_ended != 0)
    Series(Family::kStepDuration, {model.label.c_str()}).observe(since(model.last_step_ended, at));
  model.last_step_ended = at;
  model.position = {model.position.step + uint64_t{1}, 0};
  show_position(model);
  show_wait();
  ddpd_note_progress();
  model.is_computed = false;
  // Where models take turns, as a GAN's do, a round of them is one step.
  if (pacer_ != 0 && pacer_ != model.key && ++model.steps_unlogged <= kMostTurnsInARound) return;
  pacer_ = model.key;
  for (auto& [number, other] : models_) other.steps_unlogged = 0;
  is_step_over_ = true;
  if (!model.backward_began) log_step(at);
}

// The first step has no beginning.
void Meter::log_step(uint64_t at) {
  if (step_began_ != 0) {
    step_[region::kWhole] = since(step_began_, at);
    auto& entry = progress_.last_steps[progress_.steps.load(kRelaxed) % region::kKeptSteps];
    for (size_t part = 0; part < step_.size(); ++part) entry[part].store(step_[part], kRelaxed);
    progress_.steps.fetch_add(1, std::memory_order_release);
  }
  step_ = {};
  step_began_ = at;
  is_step_over_ = false;
}

void Meter::begin_bucket(uint32_t number, uint64_t bucket, std::string hook, uint64_t bytes,
                         uint64_t at) {
  last_bucket_ = std::max(last_bucket_, bucket);
  begin_wait(Source::kGradients, number, at);  // a hook may block
  const auto found = models_.find(number);
  if (found == models_.end()) return;
  Model& model = found->second;
  Flight& flight = flights_[bucket];
  flight = {number, model.label,   std::move(hook),          bytes, model.position.buckets++,
            at,     flight.landed, std::move(flight.landing)};
  ++model.in_flight;
  if (model.is_computed && !model.idle_since) model.idle_since = at;  // a static graph's first step
  show_position(model);
  if (!flight.landed) return;
  record(flight, at, *flight.landed);
  flights_.erase(bucket);
}

void Meter::land(uint64_t bucket, Landing landing, uint64_t at) {
  if (bucket <= last_bucket_ && !flights_.contains(bucket)) return;
  Flight& flight = flights_[bucket];
  if (flight.landed) return;
  flight.landed = at;
  flight.landing = std::move(landing);
  if (!flight.began) return;
  record(flight, *flight.began, at);
  flights_.erase(bucket);
}

void Meter::record(const Flight& flight, uint64_t began, uint64_t landed) {
  const Landing& landing = flight.landing;
  const auto labels = {flight.label.c_str(), flight.hook.c_str(), landing.op.c_str()};
  const Series duration(Family::kHookDuration, labels);
  if (!landing.failed) duration.observe(since(began, landed));
  if (!landing.failed && per_bucket_) {
    const std::string index =
        flight.index < kMostBucketLabels ? std::to_string(flight.index) : "more";
    Series(Family::kBucketDuration, {flight.label.c_str(), flight.hook.c_str(), index.c_str()})
        .observe(since(began, landed));
  }
  Series(Family::kHookErrors, labels).add(landing.failed ? 1 : 0);
  Series(Family::kHookGradientBytes, labels).add(flight.bytes);
  if (landing.sent_bytes >= 0) {
    Series(Family::kHookSentBytes, labels).add(landing.sent_bytes);
    if (landing.is_lossy)
      Series(Family::kHookSavedBytes, labels).add(since(landing.sent_bytes, flight.bytes));
  }
  const auto found = models_.find(flight.model);
  if (found == models_.end()) return;
  Model& model = found->second;
  Series(Family::kHookBusy, labels).add(since(std::max(began, model.last_landed), landed));
  model.last_landed = std::max(model.last_landed, landed);
  --model.in_flight;
}

void Meter::begin_wait(Source source, uint32_t number, uint64_t at) {
  if (wait_depth_++ > 0) return;
  const auto found = models_.find(number);
  outermost_ = {.source = source};
  if (found != models_.end()) outermost_.track = found->second.track;
  wait_began_ = at;
  show_wait();
}

void Meter::end_wait(uint64_t at) {
  if (wait_depth_ == 0) return;
  if (--wait_depth_ > 0) return;
  count_wait(outermost_.source, wait_began_, at);
  show_wait();
}

// Less what has been counted, so that two models that wait at once count once.
void Meter::count_wait(Source source, uint64_t from, uint64_t to) {
  const uint64_t fresh = since(std::max(from, counted_until_), to);
  counted_until_ = std::max(counted_until_, to);
  waited_ += fresh;
  step_[region::part_of(source)] += fresh;
  Series(Family::kCommWait, {region::kSourceNames[static_cast<size_t>(source)]}).add(fresh);
}

// With its key each time, since another process of this worker may have used the track.
void Meter::show_position(const Model& model) {
  if (model.track >= region::kMaxTracks) return;
  progress_.tracks[model.track].position.store(model.position, kRelaxed);
  progress_.tracks[model.track].model.store(model.key, kRelaxed);
}

void Meter::show_wait() {
  region::Wait wait = wait_depth_ > 0 ? outermost_ : region::Wait{};
  for (const auto& [number, model] : models_) {
    if (wait.source == Source::kNone && model.idle_since)
      wait = {.track = model.track, .source = Source::kGradients};
  }
  wait.serial = ++waits_;
  progress_.wait.store(wait, kRelaxed);
}

}  // namespace ddpd::meter
