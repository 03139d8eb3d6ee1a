#include "hooks/timing/flight.hpp"

#include "metrics/record/series.hpp"

namespace ddpd {

Flight::Flight(std::shared_ptr<const HookLabels> labels, size_t gradient_bytes)
    : labels_(std::move(labels)), gradient_bytes_(gradient_bytes), started_(monotonic_ns()) {}

uint64_t Flight::land(bool failed) {
  uint64_t earlier = landed_.load();
  if (earlier != 0) return earlier;
  const uint64_t now = monotonic_ns();
  if (!landed_.compare_exchange_strong(earlier, now)) return earlier;

  const auto labels = {labels_->model.c_str(), labels_->hook.c_str(), receipt.op.c_str()};
  const Series duration(Family::kHookDuration, labels);
  if (!failed) duration.observe(now - started_);
  Series(Family::kHookErrors, labels).add(failed ? 1 : 0);
  Series(Family::kHookGradientBytes, labels).add(gradient_bytes_);
  if (!receipt.sent_bytes) return now;
  Series(Family::kHookSentBytes, labels).add(*receipt.sent_bytes);
  if (receipt.compressed.has_value()) {
    Series(Family::kHookSavedBytes, labels)
        .add(gradient_bytes_ - std::min(gradient_bytes_, *receipt.sent_bytes));
  }
  return now;
}

void Flight::count_error() const {
  Series(Family::kHookErrors, {labels_->model.c_str(), labels_->hook.c_str(), receipt.op.c_str()})
      .add(1);
}

}  // namespace ddpd
