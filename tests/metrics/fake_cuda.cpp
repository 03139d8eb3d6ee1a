#include "tests/metrics/fake_cuda.hpp"

#include <utility>

FakeCuda& fake_cuda() {
  static FakeCuda only;
  return only;
}

namespace {

int in_context() {
  fake_cuda().misuses += fake_cuda().contexts == 1 ? 0 : 1;
  return 0;
}

double& time_of(void* event) { return *static_cast<double*>(event); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's
extern "C" {
int aoti_torch_get_current_cuda_stream(int /*device*/, void** /*stream*/) { return 0; }
int cuDeviceGet(int* /*handle*/, int device) { return device == 0 ? 0 : 101; }
int cuDevicePrimaryCtxRetain(void** /*context*/, int /*handle*/) { return 0; }
int cuCtxPushCurrent_v2(void* /*context*/) { return fake_cuda().contexts++; }
int cuCtxPopCurrent_v2(void** /*context*/) { return --fake_cuda().contexts; }
int cuStreamIsCapturing(void* /*stream*/, int* status) {
  *status = fake_cuda().is_capturing ? 1 : 0;
  return in_context();
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, fake_cuda().capture_mode);
  return 0;
}
int cuEventCreate(void** event, unsigned /*flags*/) {
  *event = &fake_cuda().events.emplace_back();
  return in_context();
}
int cuEventRecord(void* event, void* /*stream*/) {
  time_of(event) = fake_cuda().enqueued_ms;
  return in_context();
}
int cuEventQuery(void* event) {
  fake_cuda().misuses += fake_cuda().capture_mode == 2 ? 0 : 1;
  return time_of(event) <= fake_cuda().finished_ms ? in_context() : 600;
}
int cuEventElapsedTime(float* ms, void* from, void* to) {
  *ms = static_cast<float>(time_of(to) - time_of(from));
  return in_context();
}
}
// NOLINTEND(readability-identifier-naming)
