#include "hooks/channel/channel.hpp"

#include <ATen/Parallel.h>
#include <torch/csrc/autograd/engine.h>

#include "hooks/compat/reducer.hpp"

namespace ddpd {
namespace {

// By multiplication, as plain DDP does: a division would differ in the last bit. Where ATen would
// use one thread too, our kernel gives the same bits and spares its dispatch, about 2 µs.
void scale_bucket(const at::Tensor& tensor, double scale) {
  constexpr int64_t kLargestForOneThread = 32768;
  if (!tensor.is_cpu() || tensor.is_sparse() || tensor.scalar_type() != at::kFloat ||
      (tensor.numel() > kLargestForOneThread && at::get_num_threads() > 1)) {
    tensor.mul_(scale);
    return;
  }
  const Values values(tensor);
  kernels().convert(values.type, values.data, values.type, values.data, values.count, scale);
}

}  // namespace

Route route_of(const Plan& plan) {
  const std::string transport = plan.text("transport");
  if (transport == "shm") return Route::kShm;
  return transport == "auto" ? Route::kAuto : Route::kProcessGroup;
}

std::string op_name(std::string_view transport, const at::Tensor& gradient) {
  return std::string(transport) + (gradient.is_sparse() ? "_sparse_allreduce" : "_dense_allreduce");
}

FuturePtr Channel::average(const Bucket& bucket, Route route) {
  const at::Tensor& tensor = bucket.tensor;
  follow_group(bucket);
  if (tensor.is_sparse() && tensor.is_cpu() && (backend_ == "gloo" || route == Route::kShm)) {
    return average_rows(bucket, route);
  }
  if (prefers_group(bucket, route)) {
    if (bucket.scale != 1) scale_bucket(tensor, bucket.scale);
    return sum_on_group(bucket, tensor);
  }
  return defer(bucket, route,
               [route, tensor, values = Values(tensor), scale = bucket.scale,
                receipt = bucket.receipt](Links& links) {
                 Transport& transport = links.transport(route);
                 receipt->op = op_name(transport.name(), tensor);
                 receipt->sent_bytes = values.bytes().size();
                 transport.sum(values.type, values.data, values.count, scale);
               });
}

FuturePtr Channel::average_rows(const Bucket& bucket, Route route) {
  const auto gradient = std::make_shared<SparseGradient>(bucket.tensor, bucket.scale);
  return defer(bucket, route,
               [route, gradient, tensor = bucket.tensor, receipt = bucket.receipt](Links& links) {
                 Transport& transport = links.transport(route);
                 receipt->op = op_name(transport.name(), tensor);
                 gradient->fetch();
                 const auto [merger, count] =
                     links.sparse_sum.run(transport, gradient->rows(), gradient->shape());
                 receipt->sent_bytes = links.sparse_sum.sent_bytes();
                 gradient->replace(merger, count, links.row_pool);
               });
}

bool Channel::prefers_group(const Bucket& bucket, Route route) {
  follow_group(bucket);
  if (route == Route::kShm) {
    TORCH_CHECK(bucket.tensor.is_cpu(), "ddpd: transport is shm, but the gradients are on ",
                bucket.tensor.device());
    return false;
  }
  if (route == Route::kProcessGroup || !bucket.tensor.is_cpu() || backend_ != "gloo") return true;
  // Every rank has the lane's answer once the step is over, but not at the same bucket within it.
  return probed_in_step_ && *probed_in_step_ < bucket.step && lacks_shared_memory();
}

FuturePtr Channel::sum_on_group(const Bucket& bucket, const at::Tensor& tensor) {
  follow_group(bucket);
  bucket.receipt->op = op_name(backend_, tensor);
  bucket.receipt->sent_bytes = bytes_in(tensor);
  std::vector tensors{tensor};
  c10d::AllreduceOptions options;
  options.sparseIndices = bucket.source.getSparseGradIndices();
  return bucket.group->allreduce(tensors, options)->getFuture();
}

FuturePtr Channel::run_on_device(const Bucket& bucket, Route route,
                                 const std::function<void()>& enqueue) {
  prefers_group(bucket, route);  // which refuses shared memory
  bucket.receipt->op = op_name(backend_, bucket.tensor);
  c10::OptionalStreamGuard stream;
  side_stream_.fork(bucket.tensor).enter(stream);
  enqueue();
  auto future = future_on(bucket.tensor.device());
  future->markCompleted(bucket.tensor);
  return future;
}

FuturePtr Channel::defer(const Bucket& bucket, Route route, std::function<void(Links&)> task) {
  follow_group(bucket);
  const c10::Device device = bucket.tensor.device();
  if (!lane_) {
    shared_ = std::make_shared<Shared>(*bucket.group, device);
    lane_.emplace([shared = shared_] { shared->links.close(); });
  }
  if (route != Route::kProcessGroup && !probed_in_step_) probed_in_step_ = bucket.step;

  auto future = future_on(device);
  lane_->post(
      [shared = shared_.get(), task = std::move(task), future, result = bucket.tensor,
       ticket = lane_stream_.fork(bucket.tensor),
       timeout = compat::timeout_of(*bucket.group, device.type())] {
        try {
          if (shared->failure) std::rethrow_exception(shared->failure);
          const at::NoGradGuard no_grad;
          c10::OptionalStreamGuard stream;
          ticket.enter(stream);
          shared->links.set_timeout(timeout);
          task(shared->links);
          future->markCompleted(result);
        } catch (...) {
          shared->failure = std::current_exception();
          shared->links.close();
          future->setErrorIfNeeded(shared->failure);
        }
      },
      should_hold(bucket, route));
  return future;
}

// DDP can be given a new group, for which everything starts afresh.
void Channel::follow_group(const Bucket& bucket) {
  if (group_._unsafe_get_target() != bucket.group.get()) {
    group_ = c10::weak_intrusive_ptr<c10d::ProcessGroup>(bucket.group);
    lane_.reset();
    shared_.reset();
    probed_in_step_.reset();
    device_.reset();
  }
  if (const c10::DeviceType device = bucket.tensor.device().type(); device != device_) {
    device_ = device;
    backend_ = compat::backend_name(*bucket.group, device);
  }
}

// Shared memory needs a core. With none to spare, working beside backward would hide nothing and
// cost context switches, so the lane waits until the training thread is about to sleep.
bool Channel::should_hold(const Bucket& bucket, Route route) {
  if (route == Route::kProcessGroup || bucket.source.isLast() || probed_in_step_ == bucket.step ||
      shared_->links.memory() != Links::Memory::kSharedWithoutSpareCores ||
      !compat::in_backward()) {
    return false;
  }
  // The last bucket may never come, if its parameters are unused.
  if (std::exchange(held_in_step_, bucket.step) != bucket.step && lane_) {
    torch::autograd::Engine::get_default_engine().queue_callback(lane_->releaser());
  }
  return true;
}

}  // namespace ddpd
