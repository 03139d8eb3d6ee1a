#include "metrics/meter/abi.h"

#include <unistd.h>

#include <algorithm>

#include "metrics/meter/process.hpp"
#include "metrics/record/region.hpp"

namespace ddpd::meter {
namespace {

template <typename Action>
void post(Action action, Sequencer::Lane lane = Sequencer::kInOrder) {
  Process& own = process();
  if (!own.meter) return;
  own.sequencer.post(lane, [&meter = *own.meter, action = std::move(action)](uint64_t at) mutable {
    action(meter, at);
  });
}

// Numbers are never used again, since ranks collect their garbage at different times.
std::pair<uint32_t, std::string> number_and_label(const std::string& name) {
  constexpr int kMostNumbered = 32;  // or models that are made in a loop would use up the series
  const std::scoped_lock lock(process().sequencer.mutex());
  const int turn = ++process().names[name];
  const std::string suffix = "_" + (turn > kMostNumbered ? "more" : std::to_string(turn));
  return {++process().models, turn == 1 ? name : name + suffix};
}

}  // namespace
}  // namespace ddpd::meter

using namespace ddpd;
using meter::Meter;

uint32_t ddpd_model_open(const char* name, const char* group, char* label) {
  const auto made = meter::number_and_label(name);
  label[made.second.copy(label, region::kLabelBytes - 1)] = '\0';
  meter::post([made, ranks = std::string(group)](Meter& meter, uint64_t /*at*/) {
    meter.open(made.first, made.second, ranks);
  });
  ddpd_note_milestone(region::kModelWrapped);
  ddpd_watch();
  return made.first;
}

void ddpd_model_close(uint32_t model) {
  if (meter::process().owner != ::getpid()) return;  // a forked child only collects its garbage
  meter::post([model](Meter& meter, uint64_t /*at*/) { meter.close(model); });
}

void ddpd_model_note(uint32_t model, uint32_t moment) {
  meter::post([model, moment](Meter& meter, uint64_t at) {
    meter.note(model, static_cast<meter::Moment>(moment), at);
  });
}

uint64_t ddpd_bucket_begin(uint32_t model, const char* hook, uint64_t gradient_bytes) {
  const uint64_t bucket = ++meter::process().buckets;
  meter::post([=, name = std::string(hook)](Meter& meter, uint64_t at) mutable {
    meter.begin_bucket(model, bucket, std::move(name), gradient_bytes, at);
  });
  return bucket;
}

void ddpd_bucket_land(uint64_t bucket, const char* op, int64_t sent_bytes, int is_lossy,
                      int failed) {
  meter::post(
      [bucket, landing = meter::Landing{op, sent_bytes, is_lossy != 0, failed != 0}](
          Meter& meter, uint64_t at) mutable { meter.land(bucket, std::move(landing), at); },
      meter::Sequencer::kAside);
}

void ddpd_wait_begin(uint32_t source, uint32_t model) {
  ddpd_watch();
  const auto known =
      static_cast<region::Source>(std::clamp<uint32_t>(source, 1, region::kSourceNames.size() - 1));
  meter::post([known, model](Meter& meter, uint64_t at) { meter.begin_wait(known, model, at); });
}

void ddpd_wait_end() {
  meter::post([](Meter& meter, uint64_t at) { meter.end_wait(at); });
}
