#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "tests/simulator/device.hpp"

namespace ddpd::sim {

/// The c10d backend "simccl", which orders streams as NCCL's does.
///
/// Gloo moves the data while a collective is being enqueued, so the hosts meet there in real time.
/// They also exchange the virtual times at which their devices start it, and it ends after the
/// latest. If that is never, no later collective of the group meets anybody, and the hosts run on.
class Backend final : public c10d::Backend {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  explicit Backend(c10::intrusive_ptr<c10d::Backend> gloo)
      : c10d::Backend(gloo->getRank(), gloo->getSize()), gloo_(std::move(gloo)) {}

  const std::string getBackendName() const override { return "simccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return gloo_->getBackendOptions(); }

  /// Tells the other ranks that this one will never start their next collective.
  void never_arrive() { latest_start(kNever); }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override;
  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_sizes,
                        std::vector<int64_t>& input_sizes,
                        const c10d::AllToAllOptions& options) override;
  WorkPtr scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                  const c10d::ScatterOptions& options) override;
  WorkPtr barrier(const c10d::BarrierOptions& options) override;

  /// A send does not wait for its receiver. A receive meets its sender when it is waited for.
  WorkPtr send(Tensors& tensors, int peer, int tag) override;
  WorkPtr recv(Tensors& tensors, int peer, int tag) override;

  /// As with NCCL, the calls between these two return no Work, and the second returns one for all.
  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { coalesced_.emplace(); }
  WorkPtr endCoalescing() override;

 private:
  using Transfer = std::function<WorkPtr(Tensors& inputs, Tensors& outputs)>;

  WorkPtr run(const std::string& op, bool is_async, const Tensors& inputs, const Tensors& outputs,
              const Transfer& transfer);
  c10::Stream after_current(const std::string& purpose, const at::Tensor& tensor);
  double latest_start(double own);
  WorkPtr unless_coalesced(WorkPtr work);

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::map<std::string, c10::Stream> streams_;  // by purpose
  std::vector<WorkPtr> sends_;                  // Gloo's, which must outlive their transfers
  std::optional<std::vector<WorkPtr>> coalesced_;
  bool is_stuck_ = false;
};

}  // namespace ddpd::sim
