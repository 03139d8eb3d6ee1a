#pragma once

#include <torch/nn/modules/container/sequential.h>

#include <functional>

namespace ddpd::trainer {

struct Batch {
  at::Tensor inputs;
  at::Tensor labels;
};

/// A classifier, and endless examples of a rule that it has to find. The rule is the same on all
/// ranks.
struct Workload {
  torch::nn::Sequential model;
  double learning_rate;
  std::function<Batch(int64_t size, at::Generator& random)> draw;
};

/// Layers with batch normalisation tell apart classes that each consist of several clusters.
Workload dense_workload();

/// An EmbeddingBag with sparse gradients, then linear layers, find the topic of a bag of words.
Workload sparse_workload();

}  // namespace ddpd::trainer
