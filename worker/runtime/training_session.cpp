#include "worker/runtime/training_session.hpp"

#include <c10/util/ScopeExit.h>

#include "comm/compat/autograd.hpp"
#include "common/warn.hpp"
#include "metrics/meter/waiting.hpp"
#include "metrics/record/series.hpp"

namespace ddpd {
namespace {

thread_local bool is_reducing = false;

// The result connects to the store when it is first called, which in most jobs is never.
switching::CompareSet compare_set_of(const StorePtr& shared, uint32_t model) {
  if (!shared) return nullptr;
  return [shared, model, own = StorePtr()](const std::string& key, const std::string& expected,
                                           const std::string& desired) mutable {
    const Waiting waiting(region::Source::kGradients, model);  // the store is on rank 0's node
    if (!own) own = compat::own_connection(shared);
    return own->compareSet(key, expected, desired);
  };
}

}  // namespace

TrainingSession::TrainingSession(const std::string& name, const GroupPtr& group,
                                 const HookSpec& hook_spec, PythonHookLoader load_python_hook)
    : hook_spec_(hook_spec),
      hook_name_(hook_spec.name),
      load_python_hook_(std::move(load_python_hook)),
      phases_(std::make_shared<PhaseTimer>(name, compat::name_of(*group))),
      hook_(make_hook(hook_spec)),
      group_(group),
      registration_(participant_ != nullptr ? participant_->register_model(phases_->label())
                                            : nullptr) {}

void TrainingSession::offer(HookOrigin origin, const std::string& name,
                            std::unique_ptr<Hook> hook) {
  if (origin == HookOrigin::kJob) {
    activate(name, std::move(hook));
    return;
  }
  if (script_has_registered_)
    throw std::runtime_error("register_comm_hook can only be called once for a model");
  script_has_registered_ = true;
  const std::string conflict = c10::str("model ", phases_->label(), " registers the hook ", name,
                                        ", and the job's hook is ", hook_spec_.name);
  if (origin == HookOrigin::kDdp) {
    if (hook_spec_.script_hook != "keep")
      warn_once(conflict + "; DDP needs its own, so that one runs and is timed");
  } else if (hook_spec_.script_hook == "fail") {
    throw std::runtime_error("ddpd: " + conflict +
                             ". Set script_hook to keep or override, or remove one of the two");
  } else if (hook_spec_.script_hook == "override") {
    warn_once(conflict + "; the job's runs, since script_hook is override");
    return;
  }
  activate("script:" + name, std::move(hook));
  if (registration_) participant_->pin(*registration_, name);
}

void TrainingSession::activate(const std::string& name, std::unique_ptr<Hook> hook) {
  if (has_published_compression_) {
    has_published_compression_ = false;
    for (const Family gauge : {Family::kCompressionActive, Family::kCompressionError})
      Series(gauge, {phases_->label().c_str(), hook_name_.c_str()}).set(0);
  }
  hook_name_ = name;
  hook_ = std::move(hook);
}

void TrainingSession::activate_job_hook() {
  if (hook_spec_.name == "python" && load_python_hook_) {
    load_python_hook_(hook_spec_);
  } else {
    activate(hook_spec_.name, make_hook(hook_spec_));
  }
}

void TrainingSession::apply_agreed_switch(c10d::ProcessGroup& group, c10::Device device) {
  if (!registration_) return;
  std::optional<HookSpec> hook_spec =
      participant_->begin_step(*registration_, step_,
                               {.group = compat::name_of(group),
                                .ranks = static_cast<uint32_t>(group.getSize()),
                                .on_cpu = device.is_cpu(),
                                .lacks_shared_memory = communicator_.lacks_shared_memory(),
                                .rank = static_cast<uint32_t>(group.getRank())},
                               [&] { return compare_set_of(group.getStore(), phases_->number()); });
  if (!hook_spec) return;
  hook_spec->script_hook = hook_spec_.script_hook;
  hook_spec_ = hook_spec->with_optional_shm();
  activate_job_hook();
}

void TrainingSession::begin_step(const GroupPtr& group, c10::Device device) {
  TORCH_INTERNAL_ASSERT(!is_in_step_);
  group_futures_.clear();
  if (!is_current_group(group)) {
    group_ = c10::weak_intrusive_ptr<c10d::ProcessGroup>(group);
    if (hook_name_ == "python") activate_job_hook();  // its state holds the old group
  }
  if (!repeats_step_) apply_agreed_switch(*group, device);
  repeats_step_ = false;
  is_in_step_ = true;
}

FuturePtr TrainingSession::reduce(ReduceRequest request, const BucketParameters& parameters) {
  TORCH_INTERNAL_ASSERT(is_in_step_);
  if (finite_check_ && !request.is_finite)
    request.inspect = finite_check_->add(step_, request.tensor, parameters.list());
  if (request.inspect && (request.tensor.is_sparse() || !hook_->plain_all_reduce())) {
    request.inspect(0, values_in(request.tensor), dense_host_data(request.tensor));
    request.inspect = nullptr;
  }
  auto pending =
      std::make_shared<PendingBucket>(phases_->number(), hook_name_, bytes_in(request.tensor));
  buckets_.push_back(pending);
  request.stats = {pending, &pending->stats};
  const Bucket bucket{std::move(request), communicator_, parameters, step_, buckets_.size() - 1};
  FuturePtr future;
  try {
    const auto reset =
        c10::make_scope_exit([was = std::exchange(is_reducing, true)] { is_reducing = was; });
    future = hook_->reduce(bucket);
  } catch (...) {
    pending->complete(/*failed=*/true);
    ddpd_wait_end();
    throw;
  }
  if (!communicator_.has_just_deferred(future)) group_futures_.push_back(future);
  has_last_bucket_ = bucket.is_last;
  phases_->completions().watch(future, std::move(pending), bucket.tensor.device(), bucket.is_last);
  ddpd_wait_end();
  return future;
}

TrainingSession::Input TrainingSession::best_input(const GroupPtr& group,
                                                   c10::Device device) const {
  const std::optional<TransportKind> kind = hook_->plain_all_reduce();
  if (!kind) return Input::kUnscaled;
  return communicator_.is_in_shared_memory(group, device, *kind) ? Input::kScattered
                                                                 : Input::kScaled;
}

bool TrainingSession::is_in_hook() { return is_reducing; }

at::Tensor TrainingSession::take_result(const c10::IValue& value) {
  if (untaken_results() == 0) return hook_->result_of(value);
  PendingBucket& bucket = *buckets_[taken_++];
  bucket.complete(/*failed=*/false);
  try {
    return hook_->result_of(value);
  } catch (...) {
    Series(Family::kHookErrors,
           {phases_->label().c_str(), hook_name_.c_str(), bucket.stats.op.c_str()})
        .add(1);
    throw;
  }
}

void TrainingSession::end_step() {
  if (untaken_results() == 0) publish_compression();  // or other threads may still write the stats
  phases_->note(StepEvent::kStepEnds);
  if (finite_check_) finite_check_->end_step();
  ++step_;
  communicator_.end_step();
  group_futures_.clear();
  clear_step();
}

void TrainingSession::clear_step() {
  phases_->completions().end_step();
  buckets_.clear();
  taken_ = 0;
  has_last_bucket_ = false;
  is_in_step_ = false;
}

void TrainingSession::abandon_step() {
  if (!is_in_step_) return;
  communicator_.abandon_step(has_last_bucket_);
  // The old hook has residuals of the abandoned step, and buffers that its tasks still use.
  if (hook_name_ == hook_spec_.name && hook_name_ != "python") hook_ = make_hook(hook_spec_);
  std::vector<FuturePtr> unfinished;
  for (const FuturePtr& future : group_futures_) {
    if (future->completed()) {
      future->wait();  // on a device, makes the current stream wait for the future's
    } else {
      unfinished.push_back(future);
    }
  }
  if (has_last_bucket_) {
    end_step();  // it counts, since the other ranks have all its buckets and may have finished it
  } else {
    phases_->note(StepEvent::kStepAbandoned);
    if (finite_check_) finite_check_->abandon_step();
    clear_step();
    repeats_step_ = true;
  }
  group_futures_ = std::move(unfinished);
}

void TrainingSession::await_abandoned_step() {
  if (!at::GradMode::is_enabled() || compat::in_backward()) return;
  abandon_step();
  if (group_futures_.empty()) return;
  const Waiting waiting(region::Source::kGradients, phases_->number());
  for (const FuturePtr& future : group_futures_) future->wait();
  group_futures_.clear();
}

bool TrainingSession::leave_old_group(const GroupPtr& group) {
  if (is_current_group(group)) return false;
  abandon_step();
  return !std::exchange(group_futures_, {}).empty();
}

void TrainingSession::publish_compression() {
  std::optional<bool> compressed;
  CompressionError error;
  for (const auto& bucket : buckets_) {
    const ReduceStats& stats = bucket->stats;
    if (!stats.compressed.has_value()) continue;
    compressed = compressed.value_or(false) || *stats.compressed;
    error += stats.error;
  }
  if (!compressed.has_value()) return;
  has_published_compression_ = true;
  const auto labels = {phases_->label().c_str(), hook_name_.c_str()};
  Series(Family::kCompressionActive, labels).set(*compressed ? 1 : 0);
  const Series error_ratio(Family::kCompressionError, labels);
  if (const double ratio = error.error_squares / error.total_squares; std::isfinite(ratio))
    error_ratio.set(std::sqrt(ratio));
}

}  // namespace ddpd
