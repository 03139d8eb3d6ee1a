#include <gmock/gmock.h>

#include <ranges>

#include "tests/comm/ranks.hpp"

namespace ddpd {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(ShmTransport, SumsInRankOrderWithEachSendersScale) {
  for (const size_t ranks : {1, 2, 3, 5}) {
    for (const bool oversubscribed : {false, true}) {
      on_ranks(
          ranks,
          [ranks](Transport& transport) {
            std::mt19937 delays(transport.rank());
            for (const size_t count : {0, 1, 33, 4097, 200'003}) {
              const auto scale_of = [](size_t rank) { return 1.0F / static_cast<float>(rank + 3); };
              std::vector<float> expected(count);
              for (size_t rank = 0; rank < ranks; ++rank) {
                const auto values = random_floats(count, rank);
                for (size_t i = 0; i < count; ++i) {
                  const volatile float scaled = values[i] * scale_of(rank);
                  expected[i] += scaled;
                }
              }
              std::vector<float> data = random_floats(count, transport.rank());
              std::this_thread::sleep_for(std::chrono::microseconds(delays() % 2000));
              transport.all_reduce(DType::kFloat32, data.data(), count, scale_of(transport.rank()));
              ASSERT_EQ(data, expected) << ranks << " ranks, " << count;
            }
          },
          oversubscribed);
    }
  }
}

void on_own_threads(size_t count, const std::function<void(size_t)>& task) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t index = 0; index < count; ++index) threads.emplace_back(task, index);
}

TEST(ShmTransport, EachRankMayHaveItsOwnPartsAndItsOwnUseOfThreads) {
  constexpr size_t kCount = 400'009;
  const auto body = [](ShmTransport& transport) {
    std::mt19937 random(transport.rank());
    std::vector<float> whole = random_floats(kCount, transport.rank());
    std::vector<std::vector<float>> separate;
    std::vector<ScatteredBytes::Part> parts;
    for (size_t first = 0; first < kCount;) {
      const size_t longest = std::array{1, 40, 90'000}[random() % 3];
      const size_t end = std::min(whole.size(), first + (random() % longest));
      auto& part = separate.emplace_back(whole.data() + first, whole.data() + end);
      parts.push_back({reinterpret_cast<std::byte*>(part.data()), 4 * first, 4 * end});
      first = end;
    }

    transport.all_reduce(DType::kFloat32, whole.data(), kCount, 1.0 / 3);
    transport.all_reduce_parts(DType::kFloat32, ScatteredBytes(parts), 1.0 / 3, {},
                               transport.rank() == 1 ? nullptr : on_own_threads);
    EXPECT_TRUE(std::ranges::equal(separate | std::views::join, whole));
    const float first = random_floats(1, 0)[0] + random_floats(1, 1)[0] + random_floats(1, 2)[0];
    EXPECT_NEAR(whole.front(), first / 3, 1e-6);
  };
  for (const size_t channels : {1, 3}) on_ranks(3, body, /*oversubscribed=*/false, channels);
}

TEST(ShmTransport, ShowsAValueThatIsNotFiniteOnlyToTheRankThatHadIt) {
  constexpr size_t kCount = 300'000;
  on_ranks(3, [](Transport& transport) {
    for (size_t place = 0; place < kCount; place += 9973) {
      std::vector<float> data(kCount, 1);
      if (transport.rank() == 1) data[place] = NAN;
      int shown = 0;
      transport.all_reduce(
          DType::kFloat32, data.data(), kCount, 1,
          [&](size_t first, size_t count, const void* values) {
            EXPECT_EQ(values, &data[first]);
            EXPECT_TRUE(first <= place && place < first + count && std::isnan(data[place]));
            ++shown;
          });
      ASSERT_EQ(shown, transport.rank() == 1 ? 1 : 0);
    }
  });
}

TEST(ShmTransport, CarriesMessagesOfUnequalLengths) {
  constexpr size_t kRanks = 3;
  const auto message = [](size_t from, size_t to) {
    return random_floats((from * 50'001) + (to * from), (from * kRanks) + to);
  };
  on_ranks(kRanks, [&](Transport& transport) {
    const size_t me = transport.rank();
    for (const bool same_for_all : {false, true, false}) {
      std::vector<std::vector<float>> sent(kRanks);
      std::vector<std::vector<float>> received(kRanks);
      std::vector<ConstBytes> out(kRanks);
      std::vector<Bytes> in(kRanks);
      for (size_t peer = 0; peer < kRanks; ++peer) {
        sent[peer] = message(me, peer);
        received[peer].resize(message(peer, same_for_all ? 0 : me).size());
        out[peer] = std::as_bytes(std::span(sent[peer]));
        in[peer] = std::as_writable_bytes(std::span(received[peer]));
      }
      if (same_for_all) {
        transport.start_all_gather(out[0], in);
      } else {
        transport.start_all_to_all(out, in);
      }
      transport.finish();
      for (size_t peer = 0; peer < kRanks; ++peer) {
        ASSERT_TRUE(peer == me || received[peer] == message(peer, same_for_all ? 0 : me));
      }
    }
  });
}

TEST(ShmTransport, ManySmallSumsDoNotOvertakeEachOther) {
  on_ranks(3, [](Transport& transport) {
    for (int round = 0; round < 1000; ++round) {
      double value = round;
      transport.all_reduce(DType::kFloat64, &value, 1, 1);
      ASSERT_EQ(value, 3 * round);
    }
  });
}

TEST(ShmTransport, APeerThatLeavesIsAnErrorThatNamesIt) {
  on_ranks(3, [](Transport& transport) {
    float value = 1;
    transport.all_reduce(DType::kFloat32, &value, 1, 1);
    if (transport.rank() == 2) return;
    EXPECT_THAT([&] { transport.all_reduce(DType::kFloat32, &value, 1, 1); },
                ThrowsMessage<LostPeer>(HasSubstr("rank 2 ")));
  });
}

TEST(ShmTransport, APeerThatIsLateRunsIntoTheTimeout) {
  std::latch timed_out(1);
  on_ranks(2, [&](Transport& transport) {
    if (transport.rank() == 1) return timed_out.wait();
    float value = 1;
    transport.set_timeout(std::chrono::milliseconds(200));
    EXPECT_THAT([&] { transport.all_reduce(DType::kFloat32, &value, 1, 1); },
                ThrowsMessage<std::runtime_error>(
                    testing::AllOf(HasSubstr("200 ms"), testing::EndsWith("rank 1"))));
    timed_out.count_down();
  });
}

TEST(ShmTransport, RanksThatDisagreeGetAnErrorAndNoWrongSum) {
  on_ranks(2, [](Transport& transport) {
    std::vector<float> data(10 + transport.rank());
    EXPECT_THAT([&] { transport.all_reduce(DType::kFloat32, data.data(), data.size(), 1); },
                ThrowsMessage<std::runtime_error>(HasSubstr("different sizes")));
  });
}

TEST(SharedMemory, OpensByHandleAndRefusesAStaleOne) {
  const SharedMemory made(4096);
  made.data()[7] = std::byte{42};
  EXPECT_EQ(SharedMemory(made.handle()).data()[7], std::byte{42});
  ShmHandle stale = made.handle();
  ++stale.inode;
  EXPECT_THROW(SharedMemory{stale}, std::system_error);
}

}  // namespace
}  // namespace ddpd
