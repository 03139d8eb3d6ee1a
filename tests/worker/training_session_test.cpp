// A Communicator and a TrainingSession on plain tensors, with no reducer and no model.
#include "worker/runtime/training_session.hpp"

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <set>

#include "comm/tensor/intra_op.hpp"
#include "ddpd/ddpd.hpp"

namespace ddpd {
namespace {

class PlainTensors : public testing::Test {
 protected:
  // Its mean over the ranks is mean_gradient().
  at::Tensor own_gradient() const { return at::arange(600, at::kFloat) * (world.rank + 1); }
  at::Tensor mean_gradient() const {
    return at::arange(600, at::kFloat) * ((world.world_size + 1) / 2.0);
  }

  ReduceRequest mean_of(at::Tensor tensor, bool is_last = true) const {
    return {.group = group,
            .tensor = std::move(tensor),
            .scale = 1.0 / world.world_size,
            .is_last = is_last};
  }

  static c10::IValue value_of(const FuturePtr& future) {
    future->wait();
    return future->value();
  }

  // Runs a step of two buckets, as an adapter would, and returns their results.
  std::vector<at::Tensor> run_step(TrainingSession& session) const {
    session.begin_step(group, c10::kCPU);
    std::vector<FuturePtr> futures;
    futures.reserve(parameters.size());
    for (const at::Tensor& parameter : parameters) {
      futures.push_back(session.reduce(mean_of(own_gradient(), &parameter == &parameters.back()),
                                       {.list = [&] { return std::vector{parameter}; }}));
    }
    EXPECT_EQ(session.untaken_results(), 2);
    std::vector<at::Tensor> results;
    results.reserve(futures.size());
    for (const FuturePtr& future : futures)
      results.push_back(session.take_result(value_of(future)));
    session.end_step();
    return results;
  }

  World world = init_distributed();
  GroupPtr group = default_group();
  std::vector<at::Tensor> parameters{at::empty({20, 30}), at::empty({600})};
};

TEST_F(PlainTensors, ACommunicatorAveragesDenseAndSparseTensorsOnEachTransport) {
  Communicator communicator;
  for (const auto& [kind, transport] : {std::pair{TransportKind::kShm, std::string("shm")},
                                        {TransportKind::kProcessGroup, "gloo"}}) {
    const ReduceRequest dense = mean_of(own_gradient());
    const ReduceRequest sparse = mean_of(own_gradient().view({20, 30}).to_sparse(1));
    const FuturePtr first = communicator.all_reduce(dense, kind);
    value_of(communicator.all_reduce(sparse, kind));
    value_of(first);
    communicator.end_step();

    EXPECT_TRUE(dense.tensor.allclose(mean_gradient()));
    EXPECT_TRUE(sparse.tensor.to_dense().view(-1).allclose(mean_gradient()));
    EXPECT_EQ(dense.stats->op, transport + "_dense_allreduce");
    EXPECT_EQ(sparse.stats->op, transport + "_sparse_allreduce");
    EXPECT_EQ(dense.stats->sent_bytes, dense.tensor.nbytes());
  }
}

TEST(IntraOpThreads, ShareTheTasksAndPassOnAnException) {
  const int usual = at::get_num_threads();
  at::set_num_threads(3);
  std::vector<std::thread::id> threads(6);
  on_intra_op_threads(6, [&](size_t index) { threads[index] = std::this_thread::get_id(); });
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), 3);
  EXPECT_EQ(std::ranges::count(threads, std::thread::id()), 0);
  EXPECT_THROW(on_intra_op_threads(3, [](size_t) { throw LostPeer("pretended"); }), LostPeer);
  at::set_num_threads(usual);
}

TEST_F(PlainTensors, ASessionRunsItsHookAndCountsSteps) {
  TrainingSession session("plain_int8", group, {"int8"});
  for (int step = 0; step < 3; ++step) {
    for (const at::Tensor& result : run_step(session)) {
      const auto error = ((result - mean_gradient()).norm() / result.norm()).item<double>();
      EXPECT_GT(error, 1e-5);  // it was compressed
      EXPECT_LT(error, 0.02);
    }
  }
  EXPECT_EQ(session.step(), 3);
  EXPECT_FALSE(session.has_unfinished_buckets());
}

TEST_F(PlainTensors, ASessionCountsStepsThatHaveNoBuckets) {
  TrainingSession session("steps_only", group, {});
  for (int step = 0; step < 5; ++step) {
    session.begin_step(group, c10::kCPU);
    EXPECT_TRUE(session.is_in_step());
    session.end_step();
  }
  EXPECT_EQ(session.step(), 5);
}

TEST_F(PlainTensors, AnAbandonedStepIsNotCountedAndDoesNotAffectTheNext) {
  TrainingSession session("abandoned", group, {});
  session.begin_step(group, c10::kCPU);
  session.reduce(mean_of(own_gradient() * 100, /*is_last=*/false), {});
  session.await_abandoned_step();
  EXPECT_EQ(session.step(), 0);

  for (const at::Tensor& result : run_step(session)) EXPECT_TRUE(result.allclose(mean_gradient()));
  EXPECT_EQ(session.step(), 1);
}

}  // namespace
}  // namespace ddpd
