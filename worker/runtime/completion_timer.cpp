#include "worker/runtime/completion_timer.hpp"

#include "metrics/record/abi.h"
#include "protocol/step_event.hpp"

namespace ddpd {
namespace {

BucketTiming bucket_timing() { return static_cast<BucketTiming>(ddpd_bucket_timing()); }

}  // namespace

void CompletionTimer::watch(const FuturePtr& future, std::shared_ptr<PendingBucket> bucket,
                            c10::Device device, bool is_last) {
  const bool is_enqueued = !device.is_cpu() && future->completed() && !future->devices().empty();
  const BucketTiming timing = is_enqueued ? bucket_timing() : BucketTiming::kByHost;
  if (timing == BucketTiming::kByHost) {
    future->addCallback(
        [bucket = std::move(bucket)](c10::ivalue::Future& done) {
          if (done.hasError())
            ddpd_note_communication_error(done.tryRetrieveErrorMessage().c_str());
          bucket->complete(done.hasError());
        },
        /*uses_future=*/false);
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (timing == BucketTiming::kAtLaunch && !is_last && untimed_.empty()) {
    time_on_side_stream({future, std::move(bucket), device});
  } else {
    untimed_.push_back({future, std::move(bucket), device});
  }
}

void CompletionTimer::backward_computed() {
  const std::scoped_lock lock(mutex_);
  if (untimed_.empty() || bucket_timing() == BucketTiming::kAtReducersWait) return;
  for (const Enqueued& enqueued : std::exchange(untimed_, {})) time_on_side_stream(enqueued);
  ddpd_check_hardware_queue();
}

void CompletionTimer::end_step() {
  const std::scoped_lock lock(mutex_);
  for (const Enqueued& enqueued : std::exchange(untimed_, {})) time_on_side_stream(enqueued);
}

void CompletionTimer::time_on_side_stream(const Enqueued& enqueued) {
  if (enqueued.bucket->is_complete()) return;
  const c10::StreamGuard guard(stream_.on(enqueued.device));
  enqueued.future->wait();
  enqueued.bucket->complete(enqueued.future->hasError());
}

}  // namespace ddpd
