// The StepProfiler on the clock of a fake device.
#include "metrics/meter/step_profiler.hpp"

#include <gmock/gmock.h>

#include "metrics/meter/device_event_queue.hpp"
#include "tests/metrics/recorded.hpp"

namespace ddpd::meter {
namespace {

using region::Source;
using testing::ElementsAre;

constexpr uint64_t kMs = 1'000'000;

// Its work is enqueued at once, and finished when the test says.
class FakeDevice final : public DeviceEvents {
 public:
  std::optional<int64_t> current_stream() noexcept override {
    return is_capturing ? std::nullopt : std::optional(0);
  }
  Event record(Event /*unused*/) noexcept override { return &marks_.emplace_back(enqueued); }
  bool has_happened(Event event) noexcept override { return time_of(event) <= finished; }
  double milliseconds_between(Event from, Event to) noexcept override {
    return (static_cast<double>(time_of(to)) - static_cast<double>(time_of(from))) / kMs;
  }

  uint64_t enqueued = kMs;
  uint64_t finished = 0;
  bool is_capturing = false;

 private:
  static uint64_t time_of(Event event) { return *static_cast<uint64_t*>(event); }

  std::deque<uint64_t> marks_;
};

class Profiled : public Recorder {
 protected:
  Profiled() {
    auto owned = std::make_unique<FakeDevice>();
    device = owned.get();
    events.use(std::move(owned));
    profiler.open(1, "Net", "0");
  }

  void note(StepEvent event, uint32_t model = 1) {
    events.post(DeviceEventQueue::kMainStream,
                [=, this](const EventTime& at) { profiler.note(model, event, at); });
  }
  void kernel(uint64_t ms) const { device->enqueued += ms * kMs; }
  void bucket(uint64_t takes_ms, uint32_t model = 1) {
    events.post(DeviceEventQueue::kMainStream,
                [model, number = ++buckets_, this](const EventTime& at) {
                  profiler.begin_bucket(model, number, "fp16", 100, at);
                  profiler.end_wait(at);
                });
    const uint64_t now = std::exchange(device->enqueued, device->enqueued + (takes_ms * kMs));
    events.post(DeviceEventQueue::kSideStream, [number = buckets_, this](const EventTime& at) {
      profiler.complete_bucket(number, {"nccl", 50, true}, at.at);
    });
    device->enqueued = now;
  }

  // 100 ms, of which 13 go to the second bucket after backward has ended.
  void enqueue_step() {
    kernel(32);
    events.post(DeviceEventQueue::kMainStream,
                [this](const EventTime& at) { profiler.begin_wait(Source::kBuffers, 1, at); });
    kernel(5);
    events.post(DeviceEventQueue::kMainStream,
                [this](const EventTime& at) { profiler.end_wait(at); });
    note(StepEvent::kForwardBegins);
    kernel(20);
    note(StepEvent::kForwardEnds);
    note(StepEvent::kBackwardBegins);
    kernel(10);
    bucket(8);
    kernel(20);
    bucket(13);
    note(StepEvent::kBackwardComputed);
    kernel(13);
    note(StepEvent::kStepEnds);
    note(StepEvent::kBackwardEnds);
  }

  bool finish(uint64_t up_to_ms) {
    device->finished = (1 + up_to_ms) * kMs;
    events.replay();
    return !events.is_empty();
  }
  ProgressSample sample() {
    ProgressSample found;
    job.poll(0, [&](std::optional<int>, bool, RegionReader& reader) { found = reader.sample(); });
    return found;
  }
  uint64_t waited(const char* source) { return read().scalars[{Family::kCommWait, {source}}]; }

  FakeDevice* device;
  DeviceEventQueue events;
  StepProfiler profiler{recorder::attached->progress, /*per_bucket=*/true};

 private:
  uint64_t buckets_ = 0;
};

TEST_F(Profiled, TimesAreTheDevicesAndComeOnlyWhenItHasFinished) {
  enqueue_step();
  enqueue_step();
  EXPECT_TRUE(finish(0));
  EXPECT_TRUE(read().histograms.empty());
  EXPECT_FALSE(finish(200));

  Measurements measured = read();
  const SeriesKey hook{Family::kHookDuration, {"Net", "fp16", "nccl"}};
  EXPECT_EQ(measured.histograms[hook].sum, 42 * kMs);
  EXPECT_EQ((measured.histograms[{Family::kBucketDuration, {"Net", "fp16", "1"}}].max), 13 * kMs);
  EXPECT_EQ((measured.scalars[{Family::kHookBusy, hook.labels}]), 42 * kMs);
  EXPECT_EQ((measured.scalars[{Family::kHookSavedBytes, hook.labels}]), 200);
  EXPECT_EQ((measured.histograms[{Family::kPhaseDuration, {"Net", "backward"}}].sum), 60 * kMs);
  EXPECT_EQ(waited("gradients"), 26 * kMs);
  const Steps total = job.snapshot().workers[0].steps.total();
  EXPECT_THAT(std::span(total.ns).first(region::kStarved),
              ElementsAre(100 * kMs, 20 * kMs, 30 * kMs, 13 * kMs, 5 * kMs, 0));
}

TEST_F(Profiled, ARankIsWhereItsDeviceIsHoweverFarAheadTheHostHasRun) {
  for (int step = 0; step < 3; ++step) enqueue_step();
  finish(134);
  EXPECT_EQ(sample().wait.source, Source::kBuffers);
  finish(170);
  EXPECT_EQ(sample().wait.source, Source::kNone);
  EXPECT_EQ(sample().positions.begin()->second, (region::StepPosition{1, 1}));
  finish(190);
  const ProgressSample stuck = sample();
  EXPECT_EQ(stuck.wait.source, Source::kGradients);
  EXPECT_EQ(stuck.positions.at(stuck.awaited_model), (region::StepPosition{1, 2}));
  finish(191);
  EXPECT_EQ(sample().wait, stuck.wait);
}

TEST_F(Profiled, WhileTheDeviceCannotBeReadTheHostsPositionStandsInForIt) {
  enqueue_step();
  finish(100);
  HostProgress host{.positions = {{1, {1, 0}}}};
  profiler.publish(&host);
  EXPECT_EQ(sample().wait.source, Source::kNone);

  host.positions[1] = {4, 0};
  profiler.publish(&host);
  const ProgressSample presumed = sample();
  EXPECT_EQ(std::pair(presumed.wait.source, int{presumed.wait.is_presumed}),
            std::pair(Source::kGradients, 1));
  EXPECT_EQ(presumed.positions.at(presumed.awaited_model), (region::StepPosition{4, 0}));
  profiler.publish(&host);
  EXPECT_EQ(sample().wait, presumed.wait);

  profiler.publish(nullptr);
  EXPECT_EQ(sample().wait.source, Source::kNone);
  EXPECT_EQ(sample().positions.begin()->second, (region::StepPosition{1, 0}));
}

TEST_F(Profiled, TwoModelsThatWaitAtOnceCountOnce) {
  profiler.open(2, "Other", "0");
  for (const uint32_t model : {1, 2}) {
    bucket(uint64_t{10} * model, model);
    note(StepEvent::kBackwardComputed, model);
  }
  kernel(20);
  for (const uint32_t model : {1, 2}) note(StepEvent::kStepEnds, model);
  finish(20);
  EXPECT_EQ(waited("gradients"), 20 * kMs);
}

TEST_F(Profiled, EachMomentOfAStepBelongsToOnePart) {
  using region::Activity;
  profiler.open(2, "Sharded", nullptr);
  uint64_t now = kMs;
  const auto after = [&now](uint64_t ms) { return now += ms * kMs; };
  const auto collect = [&] {
    profiler.begin_activity(Activity::kGc, after(1));
    profiler.end_activity(after(2));
  };
  profiler.note(2, StepEvent::kStepEnds, {now});
  profiler.note_batch(/*loader=*/7, 100);  // an evaluation's
  profiler.note_batch(/*loader=*/8, 16);
  profiler.note(2, StepEvent::kForwardBegins, {after(5)});
  collect();
  profiler.note(2, StepEvent::kForwardEnds, {after(9)});
  profiler.note(2, StepEvent::kBackwardBegins, {now});
  profiler.note(2, StepEvent::kBackwardEnds, {after(20)});
  profiler.begin_activity(Activity::kOptimizer, now);
  collect();
  profiler.begin_wait(Source::kModel, 0, {after(3)});
  collect();
  profiler.end_wait({after(4)});
  profiler.end_activity(after(4));
  profiler.note(2, StepEvent::kStepEnds, {now});

  Steps expected;
  for (const auto& [part, ms] : {std::pair{region::kWhole, 54},
                                 {region::kForward, 10},
                                 {region::kBackward, 20},
                                 {region::kModel, 7},
                                 {region::kOptimizer, 8},
                                 {region::kGc, 4}})
    expected.ns[part] = ms * kMs;
  expected.ns[region::kSamples] = 16;
  EXPECT_EQ(job.snapshot().workers[0].steps.total().ns, expected.ns);
}

TEST_F(Profiled, TheReducersOwnCollectiveIsAPartOfItsWaitForGradients) {
  bucket(5);
  note(StepEvent::kBackwardComputed);
  kernel(5);
  events.post(DeviceEventQueue::kMainStream,
              [this](const EventTime& at) { profiler.begin_wait(Source::kScript, 0, at); });
  kernel(3);
  events.post(DeviceEventQueue::kMainStream,
              [this](const EventTime& at) { profiler.end_wait(at); });
  note(StepEvent::kStepEnds);
  finish(6);
  EXPECT_EQ(sample().wait.source, Source::kGradients);
  finish(8);
  EXPECT_EQ(std::pair(waited("gradients"), waited("script")), std::pair(8 * kMs, uint64_t{0}));
}

TEST_F(Profiled, AStepThatIsOnlyCapturedIntoAGraphIsNone) {
  device->is_capturing = true;
  enqueue_step();
  device->is_capturing = false;
  enqueue_step();
  EXPECT_FALSE(finish(200));
  EXPECT_EQ(sample().positions.begin()->second, (region::StepPosition{1, 0}));
}

TEST(StepLog, KeepsItsSumsAndItsSizeOverAnyLength) {
  StepLog log;
  for (uint64_t step = 0; step < 100'000; ++step) log.add(step, {1, {step}});
  StepLog twice = log;
  twice.append(log);
  EXPECT_LE(twice.blocks().size(), StepLog::kMaxBlocks);
  EXPECT_EQ(twice.end(), 200'000);
  EXPECT_EQ(twice.total().ns[0], uint64_t{99'999} * 100'000);
  EXPECT_EQ(log.blocks()[1].ns[0], log.stride() * ((3 * log.stride()) - 1) / 2);
}

}  // namespace
}  // namespace ddpd::meter
