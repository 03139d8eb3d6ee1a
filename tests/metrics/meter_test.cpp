// The meter by a device's clock, which a fake one stands in for.
#include "metrics/meter/meter.hpp"

#include <gmock/gmock.h>

#include "metrics/meter/sequencer.hpp"
#include "tests/metrics/recorded.hpp"

namespace ddpd::meter {
namespace {

using region::Source;
using testing::ElementsAre;

constexpr uint64_t kMs = 1'000'000;

// Its work is enqueued at once, and finished when the test says.
class FakeDevice final : public DeviceClock {
 public:
  Mark mark() override { return is_capturing ? nullptr : &marks_.emplace_back(enqueued); }
  std::optional<uint64_t> read(Mark mark) override {
    const uint64_t at = *static_cast<uint64_t*>(mark);
    return at <= finished ? std::optional(at) : std::nullopt;
  }

  uint64_t enqueued = kMs;
  uint64_t finished = 0;
  bool is_capturing = false;

 private:
  std::deque<uint64_t> marks_;
};

class Metered : public Recorder {
 protected:
  Metered() {
    auto owned = std::make_unique<FakeDevice>();
    device = owned.get();
    sequencer.use(std::move(owned));
    meter.open(1, "Net", "0");
  }

  void note(Moment moment, uint32_t model = 1) {
    sequencer.post(Sequencer::kInOrder, [=, this](uint64_t at) { meter.note(model, moment, at); });
  }
  void kernel(uint64_t ms) const { device->enqueued += ms * kMs; }
  void bucket(uint64_t takes_ms, uint32_t model = 1) {
    sequencer.post(Sequencer::kInOrder, [model, number = ++buckets_, this](uint64_t at) {
      meter.begin_bucket(model, number, "fp16", 100, at);
      meter.end_wait(at);
    });
    const uint64_t now = std::exchange(device->enqueued, device->enqueued + (takes_ms * kMs));
    sequencer.post(Sequencer::kAside, [number = buckets_, this](uint64_t at) {
      meter.land(number, {"nccl", 50, true}, at);
    });
    device->enqueued = now;
  }

  // 100 ms, of which 13 go to the second bucket after backward has ended.
  void enqueue_step() {
    kernel(32);
    sequencer.post(Sequencer::kInOrder,
                   [this](uint64_t at) { meter.begin_wait(Source::kBuffers, 1, at); });
    kernel(5);
    sequencer.post(Sequencer::kInOrder, [this](uint64_t at) { meter.end_wait(at); });
    note(Moment::kForwardBegins);
    kernel(20);
    note(Moment::kForwardEnds);
    note(Moment::kBackwardBegins);
    kernel(10);
    bucket(8);
    kernel(20);
    bucket(13);
    note(Moment::kBackwardComputed);
    kernel(13);
    note(Moment::kStepEnds);
    note(Moment::kBackwardEnds);
  }

  bool finish(uint64_t up_to_ms) {
    device->finished = (1 + up_to_ms) * kMs;
    return sequencer.replay();
  }
  Stance stance() { return job.watch(0).value_or(Stance{}); }
  uint64_t waited(const char* source) { return read().scalars[{Family::kCommWait, {source}}]; }

  FakeDevice* device;
  Sequencer sequencer;
  Meter meter{recorder::attached->progress, /*per_bucket=*/true};

 private:
  uint64_t buckets_ = 0;
};

TEST_F(Metered, TimesAreTheDevicesAndComeOnlyWhenItHasFinished) {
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
  EXPECT_THAT(job.snapshot().workers[0].steps.total().ns,
              ElementsAre(100 * kMs, 20 * kMs, 30 * kMs, 13 * kMs, 5 * kMs, 0));
}

TEST_F(Metered, ARankIsWhereItsDeviceIsHoweverFarAheadTheHostHasRun) {
  for (int step = 0; step < 3; ++step) enqueue_step();
  finish(134);
  EXPECT_EQ(stance().wait.source, Source::kBuffers);
  finish(170);
  EXPECT_EQ(stance().wait.source, Source::kNone);
  EXPECT_EQ(stance().positions.begin()->second, (region::Position{1, 1}));
  finish(190);
  const Stance stuck = stance();
  EXPECT_EQ(stuck.wait.source, Source::kGradients);
  EXPECT_EQ(stuck.positions.at(stuck.awaited_model), (region::Position{1, 2}));
  finish(191);
  EXPECT_EQ(stance().wait, stuck.wait);
}

TEST_F(Metered, TwoModelsThatWaitAtOnceCountOnce) {
  meter.open(2, "Other", "0");
  for (const uint32_t model : {1, 2}) {
    bucket(uint64_t{10} * model, model);
    note(Moment::kBackwardComputed, model);
  }
  kernel(20);
  for (const uint32_t model : {1, 2}) note(Moment::kStepEnds, model);
  finish(20);
  EXPECT_EQ(waited("gradients"), 20 * kMs);
}

TEST_F(Metered, AStepThatIsOnlyCapturedIntoAGraphIsNone) {
  device->is_capturing = true;
  enqueue_step();
  device->is_capturing = false;
  enqueue_step();
  EXPECT_FALSE(finish(200));
  EXPECT_EQ(stance().positions.begin()->second, (region::Position{1, 0}));
}

TEST(StepLog, KeepsItsSumsAndItsSizeOverAnyLength) {
  StepLog log;
  for (uint64_t step = 0; step < 100'000; ++step) log.add(step, {1, {step}});
  StepLog twice = log;
  twice.append(log);
  EXPECT_LE(twice.blocks().size(), StepLog::kMostBlocks);
  EXPECT_EQ(twice.end(), 200'000);
  EXPECT_EQ(twice.total().ns[0], uint64_t{99'999} * 100'000);
  EXPECT_EQ(log.blocks()[1].ns[0], log.stride() * ((3 * log.stride()) - 1) / 2);
}

}  // namespace
}  // namespace ddpd::meter
