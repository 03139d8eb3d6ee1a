// Fits a line on all ranks: ddpd run --nproc-per-node 2 --no-python ./line_fit
#include <ddpd/ddpd.hpp>
#include <torch/nn/modules/linear.h>

#include <iostream>

int main() {
  const auto [world_size, rank] = ddpd::init_distributed();
  torch::nn::Linear line(1, 1);
  line->to(ddpd::local_device());
  ddpd::DistributedDataParallel model(line);

  at::manual_seed(rank);
  for (int step = 0; step < 100; ++step) {
    const at::Tensor x = at::randn({32, 1}, ddpd::local_device());
    line->zero_grad();
    at::mse_loss(model.forward(x), (3 * x) + 1).backward();
    for (const at::Tensor& parameter : model.parameters())
      parameter.detach().sub_(parameter.grad(), 0.1);
  }
  std::cout << "slope " << line->weight.item<float>() << " on " << world_size << " ranks\n";
}
