// The reference trainer: a whole C++ worker.
#include <ATen/CPUGeneratorImpl.h>

#include <charconv>

#include "ddpd/ddpd.hpp"
#include "worker/trainer/workloads.hpp"

namespace ddpd::trainer {
namespace {

constexpr const char* kUsage =
    "usage: ddpd-trainer [--workload dense|sparse] [--steps N] [--batch N] [--seed N]";

struct Settings {
  std::string workload = "dense";
  std::map<std::string, int64_t> numbers{{"--steps", 300}, {"--batch", 64}, {"--seed", 0}};
};

Settings parse(const std::vector<std::string>& words) {
  Settings settings;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    const std::string value = i + 1 < words.size() ? words[i + 1] : "";
    bool valid = false;
    if (flag == "--workload") {
      settings.workload = value;
      valid = value == "dense" || value == "sparse";
    } else if (settings.numbers.contains(flag)) {
      int64_t& number = settings.numbers[flag];
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
      valid = error == std::errc() && *end == '\0' && number >= (flag == "--batch" ? 2 : 0);
    }
    if (!valid)
      throw std::invalid_argument(c10::str("cannot use \"", flag, " ", value, "\"\n", kUsage));
  }
  return settings;
}

void train(const Settings& settings) {
  const auto [world_size, rank] = init_distributed();
  const int64_t seed = (settings.numbers.at("--seed") * world_size) + rank;
  at::manual_seed(seed);
  Workload workload = settings.workload == "dense" ? dense_workload() : sparse_workload();
  const c10::Device device = local_device();
  const c10::DeviceGuard on_device(device);
  workload.model->to(device);
  DistributedDataParallel model(workload.model, {.name = settings.workload});
  at::Generator random = at::detail::createCPUGenerator(1000 + seed);

  for (int64_t step = 0; step < settings.numbers.at("--steps"); ++step) {
    record_start("data", step, "draw_batch");
    const Batch batch = workload.draw(settings.numbers.at("--batch"), random);
    record_end("data", step);

    const at::Tensor loss =
        at::cross_entropy_loss(model.forward(batch.inputs.to(device)), batch.labels.to(device));
    loss.backward();
    for (const at::Tensor& parameter : model.parameters()) {
      parameter.detach().add_(parameter.grad(), -workload.learning_rate);
      parameter.mutable_grad().reset();
    }
    if (step % 50 != 0) continue;
    const auto mean_loss = all_reduce_mean(loss.detach()).item<double>();
    if (rank == 0) std::printf("step %ld loss %.4f\n", step, mean_loss);
  }

  const at::NoGradGuard no_grad;
  workload.model->eval();
  const Batch unseen = workload.draw(2000, random);
  const at::Tensor correct =
      model.forward(unseen.inputs.to(device)).argmax(1).eq(unseen.labels.to(device));
  double checksum = 0;
  for (const at::Tensor& parameter : model.parameters())
    checksum += parameter.sum(at::kDouble).item<double>();
  std::printf("accuracy %.4f checksum %a\n",
              all_reduce_mean(correct.to(at::kDouble).mean()).item<double>(), checksum);
}

}  // namespace
}  // namespace ddpd::trainer

int main(int argc, char** argv) try {
  using namespace ddpd::trainer;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words == std::vector<std::string>{"--help"}) return std::puts(kUsage) < 0 ? 1 : 0;
  train(parse(words));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ddpd-trainer: %s\n", error.what());
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
}
