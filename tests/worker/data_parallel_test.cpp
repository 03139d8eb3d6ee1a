// Every rank checks its averaged gradients against one process that works through all ranks' data.
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "ddpd/ddpd.hpp"

namespace ddpd {
namespace {

struct BranchingImpl : torch::nn::Module {
  explicit BranchingImpl(uint64_t seed) {
    const at::NoGradGuard no_grad;
    auto random = at::detail::createCPUGenerator(seed);
    for (const at::Tensor& parameter : parameters()) parameter.normal_(0, 0.3, random);
    calls.fill_(static_cast<double>(seed));
  }

  std::tuple<at::Tensor, int, std::optional<at::Tensor>> forward(const at::Tensor& words,
                                                                 bool use_branch = true) {
    calls += 1;
    const at::Tensor hidden = trunk(table(words)).tanh();
    return {head(use_branch ? branch(hidden) : hidden), 0,
            shows_branch ? std::optional(branch(hidden)) : std::nullopt};
  }

  bool shows_branch = false;
  torch::nn::Embedding table = register_module(
      "table", torch::nn::Embedding(torch::nn::EmbeddingOptions(20, 16).sparse(true)));
  torch::nn::Linear trunk = register_module("trunk", torch::nn::Linear(16, 16));
  torch::nn::Linear branch = register_module("branch", torch::nn::Linear(16, 16));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 1));
  at::Tensor calls = register_buffer("calls", at::zeros({1}));
};

class DataParallel : public testing::Test {
 protected:
  static at::Tensor words_of(int rank, int batch) {
    return at::randint(20, {8}, at::detail::createCPUGenerator((100 * batch) + rank), at::kLong);
  }

  DistributedDataParallel<std::shared_ptr<BranchingImpl>> wrap(DataParallelOptions options) const {
    options.bucket_cap_mb = 1e-3;
    return DistributedDataParallel(module, options);
  }

  // `branch_rank` alone takes the branch; -1 stands for all.
  void backward(auto& model, int batch, int branch_rank = -1) {
    const auto uses_branch = [&](int rank) { return branch_rank == -1 || branch_rank == rank; };
    std::get<0>(model.forward(words_of(world.rank, batch), uses_branch(world.rank)))
        .square()
        .sum()
        .backward();
    for (int rank = 0; rank < world.world_size; ++rank) {
      (std::get<0>(reference.forward(words_of(rank, batch), uses_branch(rank))).square().sum() /
       world.world_size)
          .backward();
    }
  }

  void expect_gradients_and_clear() {
    for (const auto& parameter : module->named_parameters()) {
      const at::Tensor expected = reference.named_parameters()[parameter.key()].grad();
      ASSERT_EQ(parameter->grad().defined(), expected.defined()) << parameter.key();
      if (!expected.defined()) continue;
      EXPECT_EQ(parameter->grad().is_sparse(), expected.is_sparse());
      EXPECT_TRUE(parameter->grad().to_dense().allclose(expected.to_dense(), 1e-4, 1e-5))
          << parameter.key();
    }
    module->zero_grad();
    reference.zero_grad();
  }

  World world = init_distributed();
  std::shared_ptr<BranchingImpl> module = std::make_shared<BranchingImpl>(world.rank + 1);
  BranchingImpl reference{1};  // as on rank 0
};

TEST_F(DataParallel, StartsFromRankZeroAndAveragesAcrossTheBucketRebuild) {
  for (const bool as_view : {false, true}) {
    auto model = wrap({.gradient_as_bucket_view = as_view});
    for (int step = 0; step < 3; ++step) {
      backward(model, step);
      expect_gradients_and_clear();
    }
  }
}

TEST_F(DataParallel, BuffersComeFromRankZeroBeforeEachForward) {
  auto model = wrap({.name = "buffers"});
  for (int step = 1; step <= 2; ++step) {
    module->calls += 100 * world.rank;
    backward(model, step);
    EXPECT_EQ(module->calls.item<double>(), 1 + step);
  }
}

TEST_F(DataParallel, NoSyncAccumulates) {
  auto model = wrap({.name = "no_sync"});
  for (int step = 0; step < 2; ++step) {
    {
      const auto local = model.no_sync();
      backward(model, 1);
      backward(model, 2);
    }
    backward(model, 3);
    expect_gradients_and_clear();
  }
}

TEST_F(DataParallel, ParametersMayBeUnusedOnSomeRanksOrOnAll) {
  auto model = wrap({.name = "unused", .find_unused_parameters = true});
  for (const int branch_rank : {0, world.world_size, world.world_size - 1}) {
    for (const bool is_in_an_output_that_no_loss_uses : {false, true}) {
      module->shows_branch = is_in_an_output_that_no_loss_uses;
      backward(model, 0, branch_rank);
      expect_gradients_and_clear();
    }
  }
}

class Averaging final : public c10d::CppCommHookInterface<std::function<void()>> {
 public:
  using CppCommHookInterface::CppCommHookInterface;

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    state_();
    std::vector tensors{bucket.getBufferRef().div_(default_group()->getSize())};
    return default_group()->allreduce(tensors)->getFuture();
  }
};

TEST_F(DataParallel, AProgramsOwnHookRunsWhileBackwardIsStillGoing) {
  auto model = wrap({.name = "own_hook"});
  int calls = 0;
  int calls_before_the_first_layer = 0;
  model.register_comm_hook("averaging", std::make_unique<Averaging>([&] {
                             ++calls;
                             calls_before_the_first_layer +=
                                 module->table->weight.grad().defined() ? 0 : 1;
                           }));
  EXPECT_THROW(model.register_comm_hook("again", std::make_unique<Averaging>([] {})),
               std::runtime_error);
  for (int step = 0; step < 3; ++step) {
    backward(model, step);
    expect_gradients_and_clear();
  }
  EXPECT_GT(calls_before_the_first_layer, 0);
  std::printf("own hook calls: %d\n", calls);
}

}  // namespace
}  // namespace ddpd
