#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <utility>

namespace ddpd {

/// Uninitialised memory that is kept between steps.
class Scratch {
 public:
  /// What an earlier call returned is no longer valid.
  template <typename Element = std::byte>
  std::span<Element> take(size_t count) {
    constexpr size_t kAlignment = 64;
    const size_t bytes = count * sizeof(Element);
    // DDP's first bucket is the whole model, which no later one comes near.
    constexpr size_t kTakesBetweenTrims = 1024;
    recent_most_ = std::max(recent_most_, bytes);
    if (++takes_ % kTakesBetweenTrims == 0 && std::exchange(recent_most_, 0) < capacity_ / 2)
      memory_.reset();
    if (bytes > capacity_ || !memory_) {
      // With room to spare, since the size of a sparse gradient differs from step to step.
      const size_t wanted = ((bytes + (bytes / 4)) / kAlignment + 1) * kAlignment;
      memory_.reset();
      memory_.reset(std::aligned_alloc(kAlignment, wanted));
      if (!memory_) throw std::bad_alloc();
      capacity_ = wanted;
    }
    return {static_cast<Element*>(memory_.get()), count};
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  std::unique_ptr<void, Free> memory_;
  size_t capacity_ = 0;
  size_t recent_most_ = 0;
  size_t takes_ = 0;
};

}  // namespace ddpd
