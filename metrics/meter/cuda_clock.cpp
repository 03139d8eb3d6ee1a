#include "metrics/meter/cuda_clock.hpp"

#include <dlfcn.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

namespace ddpd::meter {
namespace {

using Handle = void*;  // a context, a stream or an event

constexpr int kSuccess = 0;
constexpr int kNotReady = 600;
constexpr int kRelaxedCapture = 2;
// The driver gives a float of milliseconds, which is exact to a tenth of a microsecond this far.
constexpr float kLongestFromAnchorMs = 1000;

// Only from a library that torch has loaded already.
template <typename... Arguments>
class Imported {
 public:
  Imported(const char* library, const char* name) {
    if (void* loaded = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD))
      function_ = reinterpret_cast<decltype(function_)>(::dlsym(loaded, name));
    if (function_ == nullptr)
      throw std::runtime_error(std::string("there is no ") + name + " in " + library);
  }
  int operator()(Arguments... arguments) const { return function_(arguments...); }

 private:
  int (*function_)(Arguments...) = nullptr;
};

class CudaClock final : public DeviceClock {
 public:
  explicit CudaClock(int device) : device_(device) {
    int handle = 0;
    if (Imported<int*, int>(kDriver, "cuDeviceGet")(&handle, device) != kSuccess ||
        Imported<Handle*, int>(kDriver, "cuDevicePrimaryCtxRetain")(&context_, handle) != kSuccess)
      throw std::runtime_error("the driver does not know GPU " + std::to_string(device));
  }

  // An event in a graph that is being captured could never be read.
  Mark mark() override {
    const InContext in_context(*this);
    Handle stream = nullptr;
    int is_capturing = 0;
    if (current_stream_(device_, &stream) != kSuccess ||
        is_capturing_(stream, &is_capturing) != kSuccess || is_capturing != 0)
      return nullptr;
    Handle event = take();
    if (event == nullptr || record_(event, stream) == kSuccess) return event;
    give_back(event);
    return nullptr;
  }

  std::optional<uint64_t> read(Mark event) override {
    const InContext in_context(*this);
    // Or a query would spoil the graph that another thread is capturing.
    int mode = kRelaxedCapture;
    exchange_capture_mode_(&mode);
    const std::optional<uint64_t> at = time_of(event);
    exchange_capture_mode_(&mode);
    return at;
  }

 private:
  static constexpr const char* kDriver = "libcuda.so.1";

  // The calling thread may have another device's context, or none.
  class InContext {
   public:
    explicit InContext(const CudaClock& clock)
        : clock_(clock), is_pushed_(clock.push_(clock.context_) == kSuccess) {}
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() {
      if (Handle popped = nullptr; is_pushed_) clock_.pop_(&popped);
    }

   private:
    const CudaClock& clock_;
    bool is_pushed_;
  };

  // The driver tells only the time between two events, so each is measured from an earlier one.
  // After an error of the device, events still get a time, and the queue does not grow.
  std::optional<uint64_t> time_of(Handle event) {
    if (query_(event) == kNotReady) return std::nullopt;
    float ms = 0;
    if (anchor_ == nullptr) {
      anchor_ns_ = monotonic_ns();
    } else if (elapsed_(&ms, anchor_, event) != kSuccess) {
      ms = 0;
    }
    const uint64_t at = anchor_ns_ + std::llround(static_cast<double>(ms) * 1e6);
    if (anchor_ == nullptr || ms > kLongestFromAnchorMs) {
      std::swap(anchor_, event);
      anchor_ns_ = at;
    }
    if (event != nullptr) give_back(event);
    return at;
  }

  Handle take() {
    const std::scoped_lock lock(mutex_);
    Handle event = nullptr;
    if (pool_.empty()) return create_(&event, 0) == kSuccess ? event : nullptr;
    event = pool_.back();
    pool_.pop_back();
    return event;
  }

  void give_back(Handle event) {
    const std::scoped_lock lock(mutex_);
    pool_.push_back(event);
  }

  Imported<int32_t, Handle*> current_stream_{"libtorch_cuda.so",
                                             "aoti_torch_get_current_cuda_stream"};
  Imported<Handle> push_{kDriver, "cuCtxPushCurrent_v2"};
  Imported<Handle*> pop_{kDriver, "cuCtxPopCurrent_v2"};
  Imported<Handle, int*> is_capturing_{kDriver, "cuStreamIsCapturing"};
  Imported<int*> exchange_capture_mode_{kDriver, "cuThreadExchangeStreamCaptureMode"};
  Imported<Handle*, unsigned> create_{kDriver, "cuEventCreate"};
  Imported<Handle, Handle> record_{kDriver, "cuEventRecord"};
  Imported<Handle> query_{kDriver, "cuEventQuery"};
  Imported<float*, Handle, Handle> elapsed_{kDriver, "cuEventElapsedTime"};

  int device_;
  Handle context_ = nullptr;
  Handle anchor_ = nullptr;
  uint64_t anchor_ns_ = 0;
  std::mutex mutex_;
  std::vector<Handle> pool_;
};

}  // namespace

std::unique_ptr<DeviceClock> make_cuda_clock(int device) {
  return std::make_unique<CudaClock>(device);
}

}  // namespace ddpd::meter
