#include "metrics/meter/sequencer.hpp"

#include <algorithm>

namespace ddpd::meter {

void Sequencer::use(std::unique_ptr<DeviceClock> device) {
  device_ = std::move(device);
  has_device_ = true;
}

// Buckets first, since the end of a step asks when they landed.
bool Sequencer::replay() {
  const std::scoped_lock one_at_a_time(replaying_);
  {
    const std::scoped_lock lock(mutex_);
    for (const Lane lane : {kInOrder, kAside}) {
      std::ranges::move(posted_[lane], std::back_inserter(taken_[lane]));
      posted_[lane].clear();
    }
  }
  std::erase_if(taken_[kAside], [this](const Pending& pending) { return run_if_due(pending); });
  auto& ordered = taken_[kInOrder];
  while (!ordered.empty() && run_if_due(ordered.front())) ordered.pop_front();
  return !ordered.empty() || !taken_[kAside].empty();
}

bool Sequencer::run_if_due(const Pending& pending) {
  const std::optional<uint64_t> at = device_->read(pending.mark);
  if (!at) return false;
  const std::scoped_lock lock(mutex_);
  pending.action(*at);
  return true;
}

}  // namespace ddpd::meter
