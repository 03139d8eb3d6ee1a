#include "worker/trainer/workloads.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

namespace ddpd::trainer {
namespace {

namespace nn = torch::nn;

constexpr int64_t kClasses = 10;

}  // namespace

Workload dense_workload() {
  constexpr int64_t kFeatures = 32;
  constexpr int64_t kClusters = 6 * kClasses;
  constexpr int64_t kHidden = 256;
  const at::Tensor centres = at::randn({kClusters, kFeatures}, at::detail::createCPUGenerator(1));
  return {nn::Sequential(nn::Linear(kFeatures, kHidden), nn::BatchNorm1d(kHidden), nn::ReLU(),
                         nn::Linear(kHidden, kHidden), nn::ReLU(), nn::Linear(kHidden, kClasses)),
          0.2, [centres](int64_t size, at::Generator& random) {
            const at::Tensor cluster = at::randint(kClusters, {size}, random, at::kLong);
            return Batch{
                centres.index_select(0, cluster) + (0.7 * at::randn({size, kFeatures}, random)),
                cluster % kClasses};
          }};
}

Workload sparse_workload() {
  constexpr int64_t kWords = 5000;
  constexpr int64_t kWordsInBag = 16;
  constexpr int64_t kWidth = 32;
  nn::EmbeddingBag bag(nn::EmbeddingBagOptions(kWords, kWidth).mode(torch::kSum).sparse(true));
  bag->weight.detach().mul_(0.01);
  // A word belongs to the topic that its number ends in. Half of a bag's words are noise.
  return {nn::Sequential(bag, nn::Linear(kWidth, 64), nn::ReLU(), nn::Linear(64, kClasses)), 0.5,
          [](int64_t size, at::Generator& random) {
            const at::Tensor topic = at::randint(kClasses, {size}, random, at::kLong);
            const at::Tensor any = at::randint(kWords, {size, kWordsInBag}, random, at::kLong);
            const at::Tensor on_topic = any - (any % kClasses) + topic.unsqueeze(1);
            return Batch{at::where(at::rand({size, kWordsInBag}, random) < 0.5, on_topic, any),
                         topic};
          }};
}

}  // namespace ddpd::trainer
