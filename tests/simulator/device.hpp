#pragma once

#include <ATen/core/Tensor.h>

#include <mutex>
#include <shared_mutex>

#include "tests/simulator/race_checker.hpp"
#include "tests/simulator/timeline.hpp"

namespace ddpd::sim {

using Tensors = std::vector<at::Tensor>;

struct Event {
  VectorClock clock;
  double time = 0;
  c10::DeviceIndex device = 0;
  bool has_timing = false;
  bool is_captured = false;
  int polls = 0;
};

/// The simulated accelerator of one process. Its callers compute each op at once on the CPU, so
/// values are always those of a correct schedule. This class keeps the books: when a real device
/// would have run the op, and whether the program broke one of such a device's rules.
///
/// Any thread may call it. The methods that wait for the device sleep.
class Device {
 public:
  /// Never destroyed, since tensors outlive statics.
  static Device& get();

  /// Enqueues an op on the device's current stream. It takes `seconds` more than the settings say.
  void launch(const std::string& op, c10::Device device, const Tensors& reads,
              const Tensors& writes, double seconds = 0);
  /// Returns when this rank starts the collective. end_collective() must follow.
  double start_collective(const std::string& op, c10::Stream stream, const Tensors& reads,
                          const Tensors& writes);
  void end_collective(c10::Stream stream, double all_started, size_t bytes);

  /// Fills the host tensor `to` with NaN, until the host has waited for the stream's latest op.
  /// Then it gets `values`.
  void copy_to_host_later(c10::Stream stream, const at::Tensor& to, const at::Tensor& values);
  /// Finishes such copies to `host` now, because a later op of the stream uses that memory.
  void finish_copies_to(const at::Tensor& host);

  void record(Event& event, c10::Stream stream, bool has_timing);
  void wait(c10::Stream stream, const Event& event);
  bool query(Event& event);
  void destroy(const Event& event) { check_context("an event is destroyed", event.device); }

  void synchronize(const Event& event);
  void synchronize(c10::Stream stream);
  void synchronize();

  /// Checks the rules of a graph's capture on the current stream. Ops still run, and no graph is
  /// made.
  void begin_capture();
  void end_capture();
  bool is_capturing(c10::Stream stream);
  /// Whether this thread may query events while another captures.
  static bool& has_relaxed_capture_mode();

  void on_allocate(const void* block, size_t size);
  size_t on_free(const void* block);
  void record_stream(const void* block, c10::Stream stream);

  bool hangs_without_peer() const { return settings_.hangs_without_peer != 0; }
  /// Whether the current stream will never reach its next op, which must then change no value.
  bool is_stuck(c10::Device device);

  void configure(double Settings::* setting, double value);
  void count(const std::string& name, int64_t amount = 1);
  std::map<std::string, int64_t> counts();
  /// Returns how often each rule was broken since the last call.
  std::map<std::string, int64_t> take_errors();

 private:
  struct CopyToHost {
    VectorClock after;
    at::Tensor to;
    at::Tensor values;
  };

  Device() = default;

  size_t begin_op(const std::string& op, StreamKey stream, const Tensors& reads,
                  const Tensors& writes);
  void block_until(double time);
  void host_has_waited(const VectorClock& clock);
  void finish_copies(const std::function<bool(const CopyToHost&)>& is_due);
  void check_context(const std::string& what, c10::DeviceIndex device);
  void report(const std::string& error);
  void trace(const std::string& who, const std::string& what) const;

  std::recursive_mutex mutex_;
  std::shared_mutex driver_;  // shared by the threads that wait, if that blocks queries
  Settings settings_;
  Timeline timeline_{settings_};
  RaceChecker races_{[this](const std::string& race) { report(race); }};
  std::list<CopyToHost> copies_;
  std::vector<StreamKey> capturing_;  // the capture's own stream, then those that forked from it
  std::set<c10::DeviceIndex> contexts_;
  std::map<std::string, int64_t> counts_;
  std::map<std::string, int64_t> errors_;
};

}  // namespace ddpd::sim
