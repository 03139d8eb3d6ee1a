#include "comm/c10d/communicator.hpp"

#include <ATen/Parallel.h>

#include "comm/c10d/profiler_event.hpp"
#include "comm/compat/autograd.hpp"
#include "comm/compat/capture.hpp"
#include "comm/tensor/intra_op.hpp"
#include "common/warn.hpp"

namespace ddpd {
namespace {

using Clock = std::chrono::steady_clock;

// Multiplies, as plain DDP does: a division would differ in the last bit. Where ATen would also use
// only one thread, our kernel gives the same bits and saves ATen's dispatch, about 2 µs.
void scale_in_place(const at::Tensor& tensor, double scale, const Inspect& inspect) {
  constexpr int64_t kLargestForOneThread = 32768;
  if (scale == 1 || !tensor.is_cpu() || tensor.is_sparse() || tensor.scalar_type() != at::kFloat ||
      (tensor.numel() > kLargestForOneThread && at::get_num_threads() > 1)) {
    if (inspect) inspect(0, values_in(tensor), dense_host_data(tensor));
    if (scale != 1) tensor.mul_(scale);
    return;
  }
  const HostBuffer values(tensor);
  const bool is_finite =
      kernels().convert(values.type, values.data, values.type, values.data, values.count, scale);
  if (!is_finite && inspect) inspect(0, values.count, values.data);
}

// Moves the tensor, and so all its views, to new memory. Returns the old memory. On a device the
// values become zero, since a copy would race with the communication thread's stream.
c10::DataPtr move_to_new_memory(const at::Tensor& tensor) {
  const at::NoGradGuard no_grad;
  const at::Tensor old = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage());
  const at::Tensor fresh = old.is_cpu() ? old.clone() : at::zeros_like(old);
  return tensor.storage().set_data_ptr(std::move(fresh.storage().mutable_data_ptr()));
}

void check_transport_carries(const at::Tensor& tensor, TransportKind kind) {
  TORCH_CHECK(kind != TransportKind::kShm || tensor.is_cpu(),
              "ddpd: transport is shm, but the gradients are on ", tensor.device());
}

// A graph replays only the device's work, and none of what the host does or remembers.
void check_not_capturing(c10::Device device) {
  TORCH_CHECK(!compat::is_capturing(device),
              "ddpd: this hook cannot be captured into a graph; allreduce, fp16 and bf16 can");
}

// Under TORCH_DISTRIBUTED_DEBUG=DETAIL, torch checks that the ranks call the same collectives on
// the group. Deferred tasks bypass the group, so each is represented there by an empty allreduce
// whose shape holds the tensor's size.
void submit_to_debug_check(const ReduceRequest& request) {
  std::vector empty{at::empty({0, request.tensor.numel()}, request.tensor.device())};
  request.group->allreduce(empty);
}

}  // namespace

std::string op_name(std::string_view transport, const at::Tensor& tensor) {
  return std::string(transport) + (tensor.is_sparse() ? "_sparse_allreduce" : "_dense_allreduce");
}

FuturePtr Communicator::all_reduce(const ReduceRequest& request, TransportKind kind) {
  const at::Tensor& tensor = request.tensor;
  bind_to_group(request);
  if (tensor.is_sparse() && tensor.is_cpu() && (backend_ == "gloo" || kind == TransportKind::kShm))
    return all_reduce_sparse(request, kind);
  if (prefers_group(request, kind)) {
    if (request.scale == 1 && !request.inspect) return all_reduce_on_group(request, tensor);
    // Not ReduceOp::AVG or PREMUL_SUM: with those, NCCL gives up reducing inside NVLink's switches.
    return prepare_and_all_reduce(request, tensor,
                                  [&] { scale_in_place(tensor, request.scale, request.inspect); });
  }
  return defer(
      request, kind,
      [kind, tensor, values = HostBuffer(tensor), scale = request.scale, stats = request.stats,
       inspect = request.inspect, scattered = request.scattered](Connections& connections) {
        AllReducer& reducer = connections.all_reducer(kind);
        stats->op = op_name(reducer.name(), tensor);
        stats->sent_bytes = values.bytes().size();
        if (CommThread::is_this_thread()) {
          if (scattered) scattered->gather();
          reducer.all_reduce(values.type, values.data, values.count, scale, inspect);
          return;
        }
        // run_postponed() has called it, so the ranks share memory.
        stats->is_in_parts = scattered && !scattered->is_gathered();
        const std::array whole{ScatteredBytes::whole(values.bytes())};
        connections.shared_memory()->all_reduce_parts(
            values.type, stats->is_in_parts ? scattered->bytes() : ScatteredBytes(whole), scale,
            inspect, on_intra_op_threads);
      });
}

FuturePtr Communicator::all_reduce_sparse(const ReduceRequest& request, TransportKind kind) {
  const auto gradient = std::make_shared<SparseGradient>(request.tensor, request.scale);
  return defer(
      request, kind,
      [kind, gradient, tensor = request.tensor, stats = request.stats](Connections& connections) {
        Transport& transport = connections.transport(kind);
        stats->op = op_name(transport.name(), tensor);
        gradient->fetch();
        const auto [merger, count] =
            connections.sparse_sum.run(transport, gradient->rows(), gradient->shape());
        stats->sent_bytes = connections.sparse_sum.sent_bytes();
        gradient->replace(merger, count, connections.row_pool);
      });
}

bool Communicator::prefers_group(const ReduceRequest& request, TransportKind kind) {
  bind_to_group(request);
  check_transport_carries(request.tensor, kind);
  if (kind == TransportKind::kShm) return false;
  if (kind == TransportKind::kProcessGroup || !request.tensor.is_cpu() || backend_ != "gloo")
    return true;
  if (checks_collectives_) {
    warn_once(
        "gradients go through the process group, not shared memory, because "
        "TORCH_DISTRIBUTED_DEBUG is DETAIL");
    return true;
  }
  // The ranks learn the probe's result at different points of its step, but all know it afterwards.
  return probed_in_step_ && *probed_in_step_ < step_ && lacks_shared_memory() &&
         !thread_state_->connections.has_two_levels();
}

bool Communicator::is_in_shared_memory(const GroupPtr& group, c10::Device device,
                                       TransportKind kind) const {
  return kind != TransportKind::kProcessGroup && group_._unsafe_get_target() == group.get() &&
         device.is_cpu() && device_ == c10::kCPU && backend_ == "gloo" && !checks_collectives_ &&
         probed_in_step_ && *probed_in_step_ < step_ &&
         thread_state_->connections.memory() != Connections::Memory::kUnknown &&
         !lacks_shared_memory();
}

FuturePtr Communicator::all_reduce_on_group(const ReduceRequest& request,
                                            const at::Tensor& tensor) {
  bind_to_group(request);
  request.stats->op = op_name(backend_, tensor);
  request.stats->sent_bytes = bytes_in(tensor);
  std::vector tensors{tensor};
  c10d::AllreduceOptions options;
  options.sparseIndices = request.sparse_indices;
  return request.group->allreduce(tensors, options)->getFuture();
}

FuturePtr Communicator::prepare_and_all_reduce(const ReduceRequest& request,
                                               const at::Tensor& tensor,
                                               const std::function<void()>& prepare) {
  c10::OptionalStreamGuard stream;
  if (!tensor.is_cpu()) {
    side_stream_.fork(request.tensor).enter(stream);
    if (!tensor.is_same(request.tensor)) record_stream(tensor, side_stream_.on(tensor.device()));
  }
  prepare();
  return all_reduce_on_group(request, tensor);
}

FuturePtr Communicator::run_on_device(const ReduceRequest& request, TransportKind kind,
                                      const std::function<void()>& enqueue) {
  bind_to_group(request);
  check_transport_carries(request.tensor, kind);
  check_not_capturing(request.tensor.device());
  request.stats->op = op_name(backend_, request.tensor);
  c10::OptionalStreamGuard stream;
  side_stream_.fork(request.tensor).enter(stream);
  enqueue();
  auto future = future_on(request.tensor.device());
  future->markCompleted(request.tensor);
  return future;
}

FuturePtr Communicator::defer(const ReduceRequest& request, TransportKind kind,
                              std::function<void(Connections&)> task) {
  bind_to_group(request);
  const c10::Device device = request.tensor.device();
  check_not_capturing(device);
  if (checks_collectives_) submit_to_debug_check(request);
  std::erase_if(retired_threads_, [](const auto& thread) { return thread->is_idle(); });
  if (!thread_) {
    thread_state_ = std::make_shared<ThreadState>(*request.group, device);
    thread_ = std::make_unique<CommThread>([state = thread_state_] { state->connections.close(); });
  }
  if (kind != TransportKind::kProcessGroup && !probed_in_step_) probed_in_step_ = step_;

  const bool is_held = request.is_postponed || should_hold(request, kind);
  auto future = future_on(device);
  deferred_.push_back({future, request.tensor, request.sparse_parameter, request.scattered});
  postponed_.emplace_back([state = thread_state_.get(), task = std::move(task), future,
                           result = request.tensor, ready = thread_stream_.fork(request.tensor),
                           profiler_event = ProfilerEvent(request.tensor), stats = request.stats,
                           held_since = is_held ? std::optional(Clock::now()) : std::nullopt,
                           timeout = compat::timeout_of(*request.group, device.type())] {
    if (held_since) stats->held_for = Clock::now() - *held_since;
    try {
      if (state->failure) std::rethrow_exception(state->failure);
      const at::NoGradGuard no_grad;
      c10::OptionalStreamGuard stream;
      ready.enter(stream);
      state->connections.set_timeout(timeout);
      task(state->connections);
      profiler_event.end();
      future->markCompleted(result);
    } catch (...) {
      state->failure = std::current_exception();
      if (CommThread::is_this_thread()) state->connections.close();
      profiler_event.end();
      future->setErrorIfNeeded(state->failure);
    }
  });
  if (!request.is_postponed) {
    post_postponed(is_held);
  } else if (request.is_last) {
    post_postponed(/*held=*/true);
  }
  return future;
}

void Communicator::post_postponed(bool held) {
  for (CommThread::Task& task : postponed_) thread_->post(std::move(task), held);
  postponed_.clear();
}

void Communicator::run_postponed() {
  if (!thread_) return;
  thread_->run_held_tasks_here();
  if (!deferred_.empty() && deferred_.back().future->hasError())
    thread_->post([state = thread_state_.get()] { state->connections.close(); }, /*held=*/false);
}

void Communicator::end_step() {
  deferred_.clear();
  ++step_;
}

void Communicator::abandon_step(bool has_sent_all) {
  const auto old_memory = std::make_shared<std::vector<c10::DataPtr>>();
  bool has_failed = false;
  for (const Deferred& deferred : std::exchange(deferred_, {})) {
    if (deferred.future->completed()) {
      has_failed = has_failed || deferred.future->hasError();
      deferred.future->wait();  // on a device, makes the current stream wait for the thread's
    } else if (!deferred.tensor.is_sparse()) {
      if (deferred.scattered) deferred.scattered->gather();
      old_memory->push_back(move_to_new_memory(deferred.tensor));
    } else if (deferred.sparse_parameter.defined()) {
      deferred.sparse_parameter.mutable_grad().reset();
    }
  }
  if (!thread_) return;
  post_postponed(/*held=*/false);
  thread_->post([old_memory] {}, /*held=*/false);  // keeps that memory until its tasks have run
  if (has_failed || !has_sent_all) retire_thread();
}

// Closing the connections ends the wait of a peer that has sent more tensors than this rank.
void Communicator::retire_thread() {
  if (thread_) {
    post_postponed(/*held=*/false);
    thread_->post([state = thread_state_.get()] { state->connections.close(); }, /*held=*/false);
    retired_threads_.push_back(std::move(thread_));
  }
  thread_state_.reset();
  probed_in_step_.reset();
  held_in_step_.reset();
}

void Communicator::bind_to_group(const ReduceRequest& request) {
  if (group_._unsafe_get_target() != request.group.get()) {
    group_ = c10::weak_intrusive_ptr<c10d::ProcessGroup>(request.group);
    retire_thread();
    device_.reset();
  }
  if (const c10::DeviceType device = request.tensor.device().type(); device != device_) {
    device_ = device;
    backend_ = compat::backend_name(*request.group, device);
    checks_collectives_ = compat::checks_collectives(*request.group, device);
  }
}

// A reduction through shared memory keeps a core busy. Without a spare core, overlapping it with
// backward would save no time and cost context switches. So the task is held until the training
// thread is about to sleep.
bool Communicator::should_hold(const ReduceRequest& request, TransportKind kind) {
  if (kind == TransportKind::kProcessGroup || request.is_last || probed_in_step_ == step_ ||
      thread_state_->connections.memory() != Connections::Memory::kSharedWithoutSpareCores ||
      !compat::in_backward()) {
    return false;
  }
  // The end of backward releases the tasks too, since the last request never comes if its
  // parameters are unused.
  if (held_in_step_ != step_ && thread_) {
    held_in_step_ = step_;
    torch::autograd::Engine::get_default_engine().queue_callback(thread_->releaser());
  }
  return true;
}

}  // namespace ddpd
