#include "hooks/timing/timed_hook.hpp"

#include <torch/csrc/autograd/engine.h>

#include "hooks/compat/reducer.hpp"
#include "hooks/warn.hpp"
#include "metrics/meter/waiting.hpp"
#include "metrics/record/region.hpp"
#include "metrics/record/series.hpp"

namespace ddpd {
namespace {

// Nobody can tell what such a hook sends, or how.
class ForeignHook final : public Hook {
 public:
  explicit ForeignHook(TimedHook::Foreign hook) : hook_(std::move(hook)) {}

  FuturePtr reduce(const Bucket& bucket) override {
    bucket.receipt->op = bucket.tensor.is_sparse() ? "custom_sparse" : "custom_dense";
    return hook_->runHook(bucket.source);
  }

  at::Tensor result_of(const c10::IValue& value) override { return hook_->parseHookResult(value); }

 private:
  TimedHook::Foreign hook_;
};

// It connects when it is first used, which in most jobs is never.
switching::CompareSet compare_set_of(const StorePtr& shared, uint32_t model) {
  if (!shared) return nullptr;
  return [shared, model, own = StorePtr()](const std::string& key, const std::string& expected,
                                           const std::string& desired) mutable {
    const Waiting waiting(region::Source::kGradients, model);  // for rank 0, which hosts the store
    if (!own) own = compat::own_connection(shared);
    return own->compareSet(key, expected, desired);
  };
}

TimedHook::PythonSupport& python_support() {
  static TimedHook::PythonSupport support;
  return support;
}

}  // namespace

void TimedHook::support_python(PythonSupport support) {
  if (auto* voter = switching::Voter::of_this_process()) voter->set_python_check(support.check);
  python_support() = std::move(support);
}

TimedHook& TimedHook::install(c10d::Reducer& reducer, const std::string& name, const Plan& plan) {
  std::unique_ptr<TimedHook> hook(new TimedHook(reducer, name, plan));
  TimedHook& installed = *hook;
  reducer.register_comm_hook(std::move(hook));
  return installed;
}

TimedHook::TimedHook(c10d::Reducer& reducer, const std::string& name, const Plan& plan)
    : reducer_(reducer),
      plan_(plan),
      hook_name_(plan.hook),
      phases_(std::make_shared<PhaseTimer>(name, compat::name_of(*compat::group_of(reducer)))),
      hook_(make_hook(plan)),
      enrolment_(voter_ != nullptr ? voter_->enrol(phases_->label()) : nullptr) {}

void TimedHook::offer(Origin origin, const std::string& name, Foreign hook) {
  auto timed = std::make_unique<ForeignHook>(std::move(hook));
  if (origin == Origin::kJob) {
    put_in_force(name, std::move(timed));
    return;
  }
  if (std::exchange(script_has_registered_, true)) {
    throw std::runtime_error("register_comm_hook can only be called once for a model");
  }
  const std::string both = c10::str("model ", phases_->label(), " registers the hook ", name,
                                    ", and the job's hook is ", plan_.hook);
  if (origin == Origin::kDdp) {
    if (plan_.script_hook != "keep")
      warn_once(both + "; DDP needs its own, so that one runs and is timed");
  } else if (plan_.script_hook == "fail") {
    throw std::runtime_error("ddpd: " + both +
                             ". Set script_hook to keep or override, or remove one of the two");
  } else if (plan_.script_hook == "override") {
    warn_once(both + "; the job's runs, since script_hook is override");
    return;
  }
  put_in_force("script:" + name, std::move(timed));
  if (enrolment_) voter_->pin(*enrolment_, name);
}

void TimedHook::follow_switch(const at::Tensor& gradient) {
  if (!enrolment_) return;
  c10d::ProcessGroup& group = *compat::group_of(reducer_);
  std::optional<Plan> plan = voter_->begin_step(
      *enrolment_, step_,
      {compat::name_of(group), static_cast<uint32_t>(group.getSize()), gradient.is_cpu(),
       channel_.lacks_shared_memory(), static_cast<uint32_t>(group.getRank())},
      [&] { return compare_set_of(group.getStore(), phases_->number()); });
  if (!plan) return;
  plan->script_hook = plan_.script_hook;
  plan_ = plan->with_optional_shm();
  if (plan_.hook == "python" && python_support().offer) {
    python_support().offer(reducer_, plan_);
  } else {
    put_in_force(plan_.hook, make_hook(plan_));
  }
}

void TimedHook::put_in_force(const std::string& name, std::unique_ptr<Hook> hook) {
  if (std::exchange(has_reported_compression_, false)) {
    for (const Family gauge : {Family::kCompressionActive, Family::kCompressionError})
      Series(gauge, {phases_->label().c_str(), hook_name_.c_str()}).set(0);
  }
  hook_name_ = name;
  hook_ = std::move(hook);
}

// A step ends when the reducer has taken all its results. isLast() cannot tell: it is wrong in a
// static graph's first step, and an unused last bucket may be skipped. Only a rank in join(), which
// takes no results, goes by it.
FuturePtr TimedHook::runHook(c10d::GradBucket& source) {
  const int graph_task = torch::autograd::get_current_graph_task_id();
  if (!flights_.empty() && source.getIndex() == 0 && graph_task != graph_task_)
    end_step();  // it was abandoned
  if (flights_.empty()) {
    graph_task_ = graph_task;
    phases_->bucket_ready();
    follow_switch(source.getBuffer());
  }

  const auto flight =
      std::make_shared<Flight>(phases_->number(), hook_name_, bytes_in(source.getBuffer()));
  flights_.push_back(flight);
  FuturePtr future;
  try {
    future = hook_->reduce({.source = source,
                            .group = compat::group_of(reducer_),
                            .channel = channel_,
                            .tensor = source.getBuffer(),
                            .scale = 1.0 / compat::divisor_of(reducer_),
                            .step = step_,
                            .position = flights_.size() - 1,
                            .receipt = {flight, &flight->receipt}});
  } catch (...) {
    flight->land(/*failed=*/true);
    ddpd_wait_end();
    throw;
  }
  // A result that is only enqueued lands on a stream that waits for it, and holds up no other. Any
  // other lands on the stream of whoever completes it.
  const bool is_enqueued =
      future->completed() && !future->devices().empty() && !source.getBuffer().is_cpu();
  future->addCallback(
      [flight, stream = is_enqueued ? std::optional(landing_stream_.on(source.getBuffer().device()))
                                    : std::nullopt](c10::ivalue::Future& done) {
        const c10::OptionalStreamGuard guard(stream);
        if (stream) done.wait();
        flight->land(done.hasError());
      },
      /*uses_future=*/false);
  ddpd_wait_end();
  if (source.isLast()) phases_->last_bucket_ready();
  if (graph_task == -1 && source.isLast()) end_step();
  return future;
}

at::Tensor TimedHook::parseHookResult(const c10::IValue& result) {
  if (parsed_ == flights_.size()) return hook_->result_of(result);
  const std::shared_ptr<Flight> flight = flights_[parsed_++];
  flight->land(/*failed=*/false);
  if (parsed_ == flights_.size()) {
    report_compression();
    end_step();
  }
  try {
    return hook_->result_of(result);
  } catch (...) {
    Series(Family::kHookErrors,
           {phases_->label().c_str(), hook_name_.c_str(), flight->receipt.op.c_str()})
        .add(1);
    throw;
  }
}

void TimedHook::end_step() {
  phases_->note(meter::Moment::kStepEnds);
  ++step_;
  flights_.clear();
  parsed_ = 0;
}

void TimedHook::report_compression() {
  std::optional<bool> compressed;
  Loss loss;
  for (const auto& flight : flights_) {
    const Receipt& receipt = flight->receipt;
    if (!receipt.compressed.has_value()) continue;
    compressed = compressed.value_or(false) || *receipt.compressed;
    loss.whole += receipt.loss.whole;
    loss.lost += receipt.loss.lost;
  }
  if (!compressed.has_value()) return;
  has_reported_compression_ = true;
  const auto labels = {phases_->label().c_str(), hook_name_.c_str()};
  Series(Family::kCompressionActive, labels).set(*compressed ? 1 : 0);
  const Series error(Family::kCompressionError, labels);
  if (const double ratio = loss.lost / loss.whole; std::isfinite(ratio))
    error.set(std::sqrt(ratio));
}

}  // namespace ddpd
