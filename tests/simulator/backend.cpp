#include "tests/simulator/backend.hpp"

#include "tests/simulator/host_view.hpp"
#include "tests/simulator/work.hpp"

namespace ddpd::sim {
namespace {

using WorkPtr = Backend::WorkPtr;

Tensors host_views(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    TORCH_CHECK(is_on_device(tensor) && tensor.is_non_overlapping_and_dense(),
                "simccl: tensors must be dense, and on the device");
    tensor = host_view(tensor);
  }
  return tensors;
}

size_t total_bytes(const Tensors& tensors) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.nbytes();
  return bytes;
}

Tensors time_to_send(double time) { return {at::full({1}, time, at::kDouble)}; }

class CoalescedWork final : public c10d::Work {
 public:
  explicit CoalescedWork(std::vector<WorkPtr> works) : works_(std::move(works)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    for (const WorkPtr& work : works_) work->wait(timeout);
    return true;
  }

 private:
  std::vector<WorkPtr> works_;
};

}  // namespace

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return run("allreduce", options.asyncOp, {}, tensors,
             [&](Tensors& /*in*/, Tensors& out) { return gloo_->allreduce(out, options); });
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return run("broadcast", options.asyncOp, {}, tensors,
             [&](Tensors& /*in*/, Tensors& out) { return gloo_->broadcast(out, options); });
}

WorkPtr Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  return run("allgather", options.asyncOp, inputs, outputs.at(0), [&](Tensors& in, Tensors& out) {
    std::vector<Tensors> lists{out};
    return gloo_->allgather(lists, in, options);
  });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  return run("allgather", options.asyncOp, {input}, {output}, [&](Tensors& in, Tensors& out) {
    return gloo_->_allgather_base(out[0], in[0], options);
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return run("reduce_scatter", options.asyncOp, inputs.at(0), outputs,
             [&](Tensors& in, Tensors& out) {
               at::Tensor all = at::cat(in);
               return gloo_->_reduce_scatter_base(out[0], all, options);
             });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  return run("reduce_scatter", options.asyncOp, {input}, {output}, [&](Tensors& in, Tensors& out) {
    return gloo_->_reduce_scatter_base(out[0], in[0], options);
  });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<int64_t>& output_sizes,
                               std::vector<int64_t>& input_sizes,
                               const c10d::AllToAllOptions& options) {
  return run("alltoall", options.asyncOp, {input}, {output}, [&](Tensors& in, Tensors& out) {
    return gloo_->alltoall_base(out[0], in[0], output_sizes, input_sizes, options);
  });
}

WorkPtr Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ScatterOptions& options) {
  return run("scatter", options.asyncOp, inputs.empty() ? Tensors() : inputs[0], outputs,
             [&](Tensors& in, Tensors& out) {
               std::vector<Tensors> lists(inputs.size(), in);
               return gloo_->scatter(out, lists, options);
             });
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& /*options*/) {
  Tensors token{at::zeros({1}, current_device())};
  WorkPtr work = allreduce(token, {});
  work->wait();
  Device::get().synchronize(current_stream(current_device()));
  return work;
}

WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
  const c10::Stream stream = after_current("send", tensors.at(0));
  const double start = Device::get().start_collective("send", stream, tensors, {});
  Device::get().end_collective(stream, start, total_bytes(tensors));
  for (Tensors message : {time_to_send(start), {host_views(tensors)[0].clone()}})
    sends_.push_back(gloo_->send(message, peer, tag));
  return unless_coalesced(c10::make_intrusive<Work>(stream, tensors, Tensors{}));
}

WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
  const c10::Stream stream = after_current("recv", tensors.at(0));
  Device::get().start_collective("recv", stream, {}, tensors);
  Tensors sent_at = time_to_send(0);
  Tensors values = host_views(tensors);
  const std::array messages{gloo_->recv(sent_at, peer, tag), gloo_->recv(values, peer, tag)};
  return unless_coalesced(c10::make_intrusive<Work>(stream, Tensors{}, tensors, [=] {
    for (const WorkPtr& message : messages) message->wait();
    Device::get().end_collective(stream, sent_at[0].item<double>(), total_bytes(values));
  }));
}

WorkPtr Backend::unless_coalesced(WorkPtr work) {
  if (!coalesced_) return work;
  coalesced_->push_back(std::move(work));
  return nullptr;
}

WorkPtr Backend::endCoalescing() {
  return c10::make_intrusive<CoalescedWork>(
      std::exchange(coalesced_, std::nullopt).value_or(std::vector<WorkPtr>()));
}

WorkPtr Backend::run(const std::string& op, bool is_async, const Tensors& inputs,
                     const Tensors& outputs, const Transfer& transfer) {
  Tensors in = host_views(inputs);
  Tensors out = host_views(outputs);
  // From torch 2.8, NCCL runs a collective with async_op=False on the current stream, and
  // returns no Work for it.
  const c10::Stream stream = is_async ? after_current("collectives", outputs.at(0))
                                      : current_stream(outputs.at(0).device());
  double start = Device::get().start_collective(op, stream, inputs, outputs);
  try {
    start = latest_start(start);
    if (!is_stuck_) transfer(in, out)->wait();
  } catch (const std::exception&) {
    if (!Device::get().hangs_without_peer()) throw;
    is_stuck_ = true;
    start = kNever;
  }
  Device::get().end_collective(stream, start, std::max(total_bytes(in), total_bytes(out)));
  if (!is_async) return nullptr;
  return c10::make_intrusive<Work>(stream, inputs, outputs);
}

// Returns the backend's stream for `purpose`, which it makes wait for the current one.
c10::Stream Backend::after_current(const std::string& purpose, const at::Tensor& tensor) {
  if (!streams_.contains(purpose))
    streams_.emplace(purpose, take_stream(tensor.device(), Pool::kCollectives));
  Event ready;
  Device::get().record(ready, current_stream(tensor.device()), /*has_timing=*/false);
  Device::get().wait(streams_.at(purpose), ready);
  return streams_.at(purpose);
}

double Backend::latest_start(double own) {
  if (is_stuck_) return kNever;
  Tensors time = time_to_send(own);
  c10d::AllreduceOptions maximum;
  maximum.reduceOp = c10d::ReduceOp::MAX;
  gloo_->allreduce(time, maximum)->wait();
  is_stuck_ = time[0].item<double>() == kNever;
  return time[0].item<double>();
}

}  // namespace ddpd::sim
