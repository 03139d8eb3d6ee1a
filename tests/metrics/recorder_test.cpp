#include <gmock/gmock.h>

#include <thread>

#include "ddpd/record.hpp"
#include "metrics/export/scrape.hpp"
#include "metrics/record/internal.hpp"
#include "metrics/record/series.hpp"
#include "tests/metrics/recorded.hpp"
#include "tests/seeded.hpp"

namespace ddpd {
namespace {

TEST_F(Recorder, StatisticsAreExact) {
  const Series series(Family::kSpanDuration, {"t", "n"});
  for (const uint64_t value : {2000, 4000, 9000}) series.observe(value);
  const Distribution result = span("t", "n");
  EXPECT_EQ(std::tuple(result.count(), result.sum, result.min, result.max),
            std::tuple(3, 15000, 2000, 9000));
  EXPECT_DOUBLE_EQ(result.variance(), 13e6);
}

TEST_F(Recorder, ManySpansAreOpenAtOnceAndEndOnOtherThreads) {
  constexpr int kEach = 400;
  for (int key = 0; key < 4 * kEach; ++key) record_start("t", key, "n");
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      for (int key = thread * kEach; key < (thread + 1) * kEach; ++key) {
        record_end("t", key);
        record_start("u", key, "n");
        record_end("u", std::to_string(key));
      }
    });
  }
  EXPECT_LE(span("t", "n").count(), 4 * kEach);  // a scrape in the middle
  threads.clear();
  EXPECT_EQ(span("t", "n").count(), 4 * kEach);
  EXPECT_EQ(span("u", "n").count(), 4 * kEach);
  EXPECT_TRUE(read().scalars.empty());
}

TEST_F(Recorder, MisuseIsCounted) {
  record_end("t", "never started");
  record_start("t", "twice", "n");
  record_start("t", "twice", "n");
  record_end("t", "twice");
  EXPECT_EQ(misuse("not_started"), 1);
  EXPECT_EQ(misuse("started_twice"), 1);
  EXPECT_EQ(span("t", "n").count(), 1);
}

TEST_F(Recorder, SpanNamesPastTheLimitAreDroppedAndLeaveRoomForHooks) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    start_attempt();
    for (size_t i = 0; i < region::kMaxSpanSeries + 10; ++i) {
      record_start("t", "key", std::to_string((attempt * size_t{1000}) + i));
      record_end("t", "key");
    }
  }
  Series(Family::kHookDuration, {"m", "h", "o"}).observe(1);
  EXPECT_EQ(read().histograms.size(), region::kMaxSpanSeries + 1);
  EXPECT_EQ(read().series_dropped, 10 + region::kMaxSpanSeries + 10);
}

TEST_F(Recorder, CountsOutliveAnAttempt) {
  Series(Family::kSpanDuration, {"t", "n"}).observe(5000);
  start_attempt();
  Series(Family::kSpanDuration, {"t", "n"}).observe(7000);
  EXPECT_EQ(span("t", "n").sum, 12000);
}

TEST_F(Recorder, NamesStayText) {
  record_start("a\"b\\", "key", "line\n\xFF" + std::string(500, 'x'));
  record_end("a\"b\\", "key");
  EXPECT_THAT(page(), testing::HasSubstr("type=\"a\\\"b\\\\\",name=\"line\\n\uFFFD" +
                                         std::string(121, 'x') + "\"} 1\n"));
}

TEST_F(Recorder, AScribbledRegionCannotLowerACountOrBreakThePage) {
  Series(Family::kSpanDuration, {"t", "n"}).observe(5000);
  uint64_t count = span("t", "n").count();
  auto random = seeded(7);
  const std::span words(reinterpret_cast<uint64_t*>(recorder::attached),
                        sizeof(region::Region) / 8);
  for (const uint64_t mask : {0UL, ~0UL, 0x0000000700000007UL, 0UL}) {
    for (uint64_t& word : words) word = random() & mask;
    const uint64_t later = span("t", "n").count();
    EXPECT_GE(later, std::exchange(count, later));
    EXPECT_THAT(page(), testing::HasSubstr("ddpd_worker_up{job_name=\"job\",rank=\"0\"} 1"));
  }
}

TEST_F(Recorder, CountsGoOnIfARemovedProcessIsAddedAgain) {
  Series(Family::kSpanMisuse, {"a"}).add(2);
  job.truncate(0);
  EXPECT_TRUE(job.snapshot().workers.empty());
  job.add(0, "0");
  start_attempt();
  Series(Family::kSpanMisuse, {"a"}).add(1);
  EXPECT_EQ(misuse("a"), 3);
}

TEST_F(Recorder, DoesNothingWithoutADaemon) {
  detach();
  record_start("t", 1, "n");
  record_end("t", 2);
  Series(Family::kHookErrors, {"m", "h", "o"}).add(1);
  EXPECT_TRUE(read().histograms.empty() && read().scalars.empty());
}

}  // namespace
}  // namespace ddpd
