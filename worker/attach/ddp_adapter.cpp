#include "worker/attach/ddp_adapter.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include "comm/compat/reducer.hpp"

namespace ddpd {
namespace {

DdpAdapter::PythonSupport& python_support() {
  static DdpAdapter::PythonSupport support;
  return support;
}

TrainingSession::PythonHookLoader python_hook_loader(c10d::Reducer& reducer) {
  if (!python_support().offer) return nullptr;
  return [&reducer](const HookSpec& hook_spec) { python_support().offer(reducer, hook_spec); };
}

}  // namespace

// Presents a c10d hook as a Hook. It gets the reducer's own bucket, and what it sends is unknown.
class DdpAdapter::C10dHook final : public Hook {
 public:
  C10dHook(const DdpAdapter& adapter, C10dHookPtr hook)
      : adapter_(adapter), hook_(std::move(hook)) {}

  FuturePtr reduce(const Bucket& bucket) override {
    bucket.stats->op = bucket.tensor.is_sparse() ? "custom_sparse" : "custom_dense";
    return hook_->runHook(*adapter_.current_bucket_);
  }

  at::Tensor result_of(const c10::IValue& value) override { return hook_->parseHookResult(value); }

 private:
  const DdpAdapter& adapter_;
  C10dHookPtr hook_;
};

void DdpAdapter::support_python(PythonSupport support) {
  if (auto* participant = switching::Participant::of_this_process())
    participant->set_python_check(support.check);
  python_support() = std::move(support);
}

DdpAdapter& DdpAdapter::install(c10d::Reducer& reducer, const std::string& name,
                                const HookSpec& hook_spec) {
  std::unique_ptr<DdpAdapter> adapter(new DdpAdapter(reducer, name, hook_spec));
  DdpAdapter& installed = *adapter;
  reducer.register_comm_hook(std::move(adapter));
  installed.filler_.attach();
  return installed;
}

DdpAdapter::DdpAdapter(c10d::Reducer& reducer, const std::string& name, const HookSpec& hook_spec)
    : reducer_(reducer),
      session_(name, compat::group_of(reducer), hook_spec, python_hook_loader(reducer)),
      filler_(reducer, session_) {}

void DdpAdapter::offer(HookOrigin origin, const std::string& name, C10dHookPtr hook) {
  session_.offer(origin, name, std::make_unique<C10dHook>(*this, std::move(hook)));
}

void DdpAdapter::abandon_step() {
  session_.abandon_step();
  filler_.forget_gradients();
}

void DdpAdapter::leave_old_group() {
  if (session_.leave_old_group(compat::group_of(reducer_))) compat::reallocate_buckets(reducer_);
}

// A step begins with its first bucket, and ends when the reducer has taken all its results.
// isLast() cannot mark the end: it is wrong in a static graph's first step, and an unused last
// bucket may be skipped. It is used only for a rank in join(), which takes no results.
FuturePtr DdpAdapter::runHook(c10d::GradBucket& bucket) {
  const auto shown = filler_.show_gradient();
  const GroupPtr& group = compat::group_of(reducer_);
  const at::Tensor& gradients = bucket.getBuffer();
  const int graph_task = torch::autograd::get_current_graph_task_id();
  if (bucket.getIndex() == 0 && graph_task != graph_task_) session_.abandon_step();
  if (!session_.is_in_step()) {
    graph_task_ = graph_task;
    session_.phases()->bucket_ready();
    session_.begin_step(group, gradients.device());
  }

  current_bucket_ = &bucket;
  ReduceRequest request{
      .group = group,
      .tensor = gradients,
      .scale = 1.0 / compat::divisor_of(reducer_),
      .stats = nullptr,
      .is_last = bucket.isLast(),
      .sparse_parameter = gradients.is_sparse() ? bucket.getParameters().front() : at::Tensor(),
      .sparse_indices = bucket.getSparseGradIndices()};
  const bool is_in_join = graph_task == -1;
  if (!is_in_join) filler_.complete(bucket.getIndex(), request);
  FuturePtr future = session_.reduce(
      std::move(request), {.list = [&bucket] { return bucket.getParameters(); },
                           .unused = compat::unused_in_bucket(reducer_, bucket.getIndex())});
  if (bucket.isLast()) {
    session_.phases()->last_bucket_ready();
    if (is_in_join) {
      session_.end_step();
    } else if (filler_.watches_gradients()) {
      run_at_end_of_backward();
    }
  }
  return future;
}

// The engine runs its callbacks in order. This one comes after the one that ends the timing of
// backward, and before the reducer's, which waits for the buckets. As with the reducer's, the
// reducer must outlive it.
void DdpAdapter::run_at_end_of_backward() {
  torch::autograd::Engine::get_default_engine().queue_callback([this] {
    filler_.check_gradients();
    session_.run_postponed();
    filler_.forget_gradients();
  });
}

at::Tensor DdpAdapter::parseHookResult(const c10::IValue& result) {
  // The last result ends the step, even if it is invalid and take_result() throws.
  const auto end_step = c10::make_scope_exit([this, is_last = session_.untaken_results() == 1] {
    if (is_last) session_.end_step();
  });
  filler_.set_result(session_.next_stats());
  return session_.take_result(result);
}

}  // namespace ddpd
