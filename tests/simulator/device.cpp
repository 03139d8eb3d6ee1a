#include "tests/simulator/device.hpp"

#include <dlfcn.h>

#include "tests/simulator/host_view.hpp"

namespace ddpd::sim {
namespace {

// Gaps in a strided view count as accessed.
RaceChecker::Bytes bytes_of(const at::Tensor& tensor) {
  const int64_t first = tensor.storage_offset();
  int64_t last = first;
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.size(d) - 1) * tensor.stride(d);
  return {tensor.storage().data(), first * tensor.itemsize(), (last + 1) * tensor.itemsize()};
}

bool holds_gil() {
  static const auto check = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  return check != nullptr && check() != 0;
}

}  // namespace

Device& Device::get() {
  static auto* const only = new Device;
  return *only;
}

size_t Device::begin_op(const std::string& op, StreamKey stream, const Tensors& reads,
                        const Tensors& writes) {
  trace(name_of(stream), op);
  races_.begin_op(stream);
  size_t bytes = 0;
  for (const Tensors* tensors : {&reads, &writes}) {
    for (const at::Tensor& tensor : *tensors) {
      for (const at::Tensor& part : parts_of(tensor)) {
        if (part.numel() > 0) races_.access(stream, bytes_of(part), tensors == &writes, op);
        bytes += part.nbytes();
      }
    }
  }
  return bytes;
}

void Device::launch(const std::string& op, c10::Device device, const Tensors& reads,
                    const Tensors& writes, double seconds) {
  std::unique_lock lock(mutex_);
  const double has_room = timeline_.can_launch_at();
  lock.unlock();
  sleep_until(has_room);
  lock.lock();
  const c10::Stream stream = current_stream(device);
  count(stream.id() == 0 ? "ops on the default stream" : "ops on other streams");
  const auto bytes = static_cast<double>(
      begin_op(op, key_of(stream), reads, is_stuck(device) ? Tensors() : writes));
  timeline_.run_op(key_of(stream),
                   seconds + settings_.op_seconds + (bytes * settings_.op_seconds_per_byte));
}

double Device::start_collective(const std::string& op, c10::Stream stream, const Tensors& reads,
                                const Tensors& writes) {
  const std::scoped_lock lock(mutex_);
  count("collectives");
  begin_op(op, key_of(stream), reads, writes);
  return timeline_.start_collective(key_of(stream)) + settings_.host_lateness;
}

void Device::end_collective(c10::Stream stream, double all_started, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  timeline_.end_collective(key_of(stream), all_started - settings_.host_lateness, bytes);
}

void Device::copy_to_host_later(c10::Stream stream, const at::Tensor& to,
                                const at::Tensor& values) {
  const std::scoped_lock lock(mutex_);
  copies_.push_back({races_.clock_of(key_of(stream)), to.alias(), values});
  to.fill_(std::nan(""));
}

void Device::finish_copies_to(const at::Tensor& host) {
  const std::scoped_lock lock(mutex_);
  finish_copies([&](const CopyToHost& copy) { return copy.to.is_alias_of(host); });
}

void Device::finish_copies(const std::function<bool(const CopyToHost&)>& is_due) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  copies_.remove_if(
      [&](const CopyToHost& copy) { return is_due(copy) && copy.to.copy_(copy.values).defined(); });
}

void Device::record(Event& event, c10::Stream stream, bool has_timing) {
  const std::scoped_lock lock(mutex_);
  const StreamKey key = key_of(stream);
  if (has_timing) {
    trace(name_of(key), "timing event");
    count("timing events");
    count("timing events under the GIL", holds_gil() ? 1 : 0);
  }
  event = {races_.clock_of(key), timeline_.record(key, has_timing), stream.device_index(),
           has_timing, is_capturing(stream)};
}

void Device::wait(c10::Stream stream, const Event& event) {
  const std::scoped_lock lock(mutex_);
  const StreamKey key = key_of(stream);
  if (settings_.drop_high_priority_waits != 0 && is_high_priority(key)) return;
  trace(name_of(key), "waits");
  races_.stream_waits(key, event.clock);
  timeline_.wait(key, event.time);
  if (event.is_captured && !capturing_.empty() && !is_capturing(stream)) {
    capturing_.push_back(key);
    races_.begin_op(key);  // so that a fork with no op must be joined too
  }
}

// A query that says yes orders all that came before the event, which hides races. So it says so as
// late as it can, and an event with timing, which a profiler may poll at any rate, orders nothing.
bool Device::query(Event& event) {
  constexpr int kPollsUntilDone = 8;
  {
    const std::unique_lock after_all_waits(driver_);
  }
  const std::scoped_lock lock(mutex_);
  check_context("an event is queried", event.device);
  if (event.is_captured) report("capture: a captured event is queried");
  if (!capturing_.empty() && !has_relaxed_capture_mode()) report("capture: an event is queried");
  if (now() < event.time) return false;
  if (event.has_timing || races_.host_has_seen(event.clock)) return true;
  if (++event.polls < kPollsUntilDone) return false;
  host_has_waited(event.clock);
  return true;
}

void Device::synchronize(const Event& event) {
  block_until(event.time);
  const std::scoped_lock lock(mutex_);
  host_has_waited(event.clock);
}

void Device::synchronize(c10::Stream stream) {
  Event end;
  record(end, stream, /*has_timing=*/false);
  synchronize(end);
}

void Device::synchronize() {
  std::unique_lock lock(mutex_);
  const double idle = timeline_.all_idle_at();
  lock.unlock();
  block_until(idle);
  lock.lock();
  races_.host_waits_for_all();
  host_has_waited({});
}

void Device::block_until(double time) {
  std::shared_lock in_driver(driver_, std::defer_lock);
  std::unique_lock lock(mutex_);
  count("host waits");
  trace("host", "waits");
  if (!capturing_.empty()) report("capture: the host waits for the device");
  const bool blocks_queries = settings_.queries_block != 0;
  lock.unlock();
  if (blocks_queries) in_driver.lock();
  sleep_until(time);
}

void Device::host_has_waited(const VectorClock& clock) {
  races_.host_waits(clock);
  finish_copies([this](const CopyToHost& copy) { return races_.host_has_seen(copy.after); });
}

void Device::begin_capture() {
  const std::scoped_lock lock(mutex_);
  capturing_ = {key_of(current_stream(current_device()))};
}

void Device::end_capture() {
  const std::scoped_lock lock(mutex_);
  VectorClock joined = races_.clock_of(capturing_.at(0));
  for (const StreamKey fork : std::exchange(capturing_, {})) {
    VectorClock own = races_.clock_of(fork);
    if (joined[fork] < own[fork]) report("capture: " + name_of(fork) + " forks and never joins");
  }
}

bool Device::is_capturing(c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::find(capturing_, key_of(stream)) != capturing_.end();
}

bool& Device::has_relaxed_capture_mode() {
  thread_local bool is_relaxed = false;
  return is_relaxed;
}

void Device::on_allocate(const void* block, size_t size) {
  const std::scoped_lock lock(mutex_);
  contexts_.insert(current_device().index());
  races_.allocate(block, size, key_of(current_stream(current_device())));
}

size_t Device::on_free(const void* block) {
  const std::scoped_lock lock(mutex_);
  return races_.free(block);
}

void Device::record_stream(const void* block, c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (settings_.drop_record_stream == 0) races_.record_stream(block, key_of(stream));
}

// CUDA's runtime makes a context, of some hundred megabytes, on the calling thread's device.
void Device::check_context(const std::string& what, c10::DeviceIndex device) {
  const std::scoped_lock lock(mutex_);
  const c10::Device own = current_device();
  if (own.index() != device && !contexts_.contains(own.index()))
    report(c10::str("context: ", what, " on a thread whose device is ", own));
}

bool Device::is_stuck(c10::Device device) {
  const std::scoped_lock lock(mutex_);
  return timeline_.record(key_of(current_stream(device)), /*has_timing=*/false) == kNever;
}

void Device::configure(double Settings::* setting, double value) {
  const std::scoped_lock lock(mutex_);
  settings_.*setting = value;
}

void Device::count(const std::string& name, int64_t amount) {
  const std::scoped_lock lock(mutex_);
  counts_[name] += amount;
}

std::map<std::string, int64_t> Device::counts() {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::map<std::string, int64_t> Device::take_errors() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(errors_, {});
}

void Device::report(const std::string& error) {
  if (errors_[error]++ == 0) std::fprintf(stderr, "sim: %s\n", error.c_str());
}

void Device::trace(const std::string& who, const std::string& what) const {
  if (settings_.trace != 0) std::fprintf(stderr, "sim: %-8s %s\n", who.c_str(), what.c_str());
}

}  // namespace ddpd::sim
