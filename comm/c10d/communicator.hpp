#pragma once

#include "comm/c10d/comm_thread.hpp"
#include "comm/c10d/connections.hpp"
#include "comm/c10d/reduce_request.hpp"
#include "comm/tensor/streams.hpp"

namespace ddpd {

/// Returns the `op` label of an allreduce: "<transport>_<dense or sparse>_allreduce".
std::string op_name(std::string_view transport, const at::Tensor& tensor);

/// Reduces tensors across the ranks of a process group, asynchronously and in place.
///
/// A reduction goes either straight to the group, or to a CommThread that has Connections of its
/// own. No method but run_postponed() waits for another rank. Each fills in its request's `stats`.
///
/// All ranks must make the same calls in the same order, from one thread at a time. Calls are
/// grouped into steps, each of which is closed by end_step() or abandon_step(). A request with
/// another group than the last one makes the communicator drop its connections.
class Communicator {
 public:
  /// Reduces a dense or a sparse tensor without compression.
  FuturePtr all_reduce(const ReduceRequest& request, TransportKind kind);

  /// Reduces a sparse tensor through the Connections, whatever its device.
  FuturePtr all_reduce_sparse(const ReduceRequest& request, TransportKind kind);

  /// Whether a dense tensor should go straight to the process group. All ranks get the same answer.
  /// Under `auto` it is false during the first step, which tests for shared memory. Throws if
  /// `kind` cannot carry the tensor.
  bool prefers_group(const ReduceRequest& request, TransportKind kind);

  /// Sums `tensor`, unscaled, on the process group. It may be an encoding of the request's tensor.
  FuturePtr all_reduce_on_group(const ReduceRequest& request, const at::Tensor& tensor);

  /// As all_reduce_on_group(), after `prepare` has written `tensor`. On a device both run on a side
  /// stream, so the caller's next work does not wait for either.
  FuturePtr prepare_and_all_reduce(const ReduceRequest& request, const at::Tensor& tensor,
                                   const std::function<void()>& prepare);

  /// For a tensor on a device: calls `enqueue` at once, with a side stream as the current stream,
  /// so that its work overlaps the caller's. Throws if `kind` is shared memory, or in a capture.
  FuturePtr run_on_device(const ReduceRequest& request, TransportKind kind,
                          const std::function<void()>& enqueue);

  /// Runs `task`, which may block, on the CommThread. For a tensor on a device, that thread has a
  /// stream of its own. The future completes with the request's tensor when the task returns. If it
  /// throws, the future fails, the connections are closed, and the step's later tasks fail too.
  ///
  /// The task must access a dense tensor only through addresses taken before this call, as in a
  /// HostBuffer, because abandon_step() may move the tensor to other memory.
  FuturePtr defer(const ReduceRequest& request, TransportKind kind,
                  std::function<void(Connections&)> task);

  /// Whether dense tensors of this group and device are known to go through shared memory alone.
  bool is_in_shared_memory(const GroupPtr& group, c10::Device device, TransportKind kind) const;

  /// Runs the step's postponed requests on this thread and its intra-op threads, which saves waking
  /// the CommThread. If the caller has not come within half a second of the last request, that
  /// thread has begun on them, and this returns at once. So a rank that waits for something else
  /// first, such as another model's gradients, cannot deadlock with one that waits here.
  void run_postponed();

  /// Whether the latest call of defer() returned `future`.
  bool has_just_deferred(const FuturePtr& future) const {
    return !deferred_.empty() && deferred_.back().future == future;
  }

  /// Whether the ranks have tried to share memory, and failed.
  bool lacks_shared_memory() const {
    return thread_state_ && thread_state_->connections.memory() == Connections::Memory::kNotShared;
  }

  /// Call it when the caller has waited for all results of the step.
  void end_step();

  /// Call it if the caller will never use the step's results. It waits for no other rank.
  ///
  /// Unfinished tasks continue, but on memory that nothing else uses. Unless this rank
  /// `has_sent_all` of the step's tensors, the ranks may have sent different numbers of them, so
  /// the next request makes new connections. A step that was sent in full still needs its
  /// end_step().
  void abandon_step(bool has_sent_all);

 private:
  // Used by the CommThread, which keeps it alive.
  struct ThreadState {
    ThreadState(c10d::ProcessGroup& group, c10::Device device) : connections(group, device) {}

    Connections connections;
    std::exception_ptr failure;
  };

  struct Deferred {
    FuturePtr future;
    at::Tensor tensor;
    at::Tensor sparse_parameter;
    std::shared_ptr<ScatteredTensor> scattered;
  };

  void bind_to_group(const ReduceRequest& request);
  void post_postponed(bool held);
  void retire_thread();
  bool should_hold(const ReduceRequest& request, TransportKind kind);

  c10::weak_intrusive_ptr<c10d::ProcessGroup> group_{GroupPtr()};
  std::optional<c10::DeviceType> device_;
  std::string backend_;
  bool checks_collectives_ = false;
  uint64_t step_ = 0;
  std::optional<uint64_t> probed_in_step_;  // the step that tested for shared memory
  std::optional<uint64_t> held_in_step_;    // the latest step that held a task back
  std::shared_ptr<ThreadState> thread_state_;
  SideStream thread_stream_;
  SideStream side_stream_;
  std::vector<Deferred> deferred_;           // in this step
  std::vector<CommThread::Task> postponed_;  // and not yet posted
  std::unique_ptr<CommThread> thread_;
  std::vector<std::unique_ptr<CommThread>> retired_threads_;  // each disconnects after its tasks
};

}  // namespace ddpd
