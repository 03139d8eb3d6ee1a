#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "metrics/record/progress.hpp"

namespace ddpd::meter {

enum class Moment : uint32_t {
  kForwardBegins,
  kForwardEnds,
  kBackwardBegins,
  kBackwardHasBegun,  // unseen, so it counts from the end of forward
  kBackwardComputed,  // all that is left is to wait for the buckets
  kBackwardEnds,
  kStepEnds,  // the reducer has all its results
};

struct Landing {
  std::string op;
  int64_t sent_bytes = -1;
  bool is_lossy = false;
  bool failed = false;
};

/// Keeps one process's books. It reads no clock: every call says when its event happened, in
/// nanoseconds, and calls come in that order. Only land() may come early or late. Events of models
/// and buckets that it does not know are ignored. Not thread-safe.
class Meter {
 public:
  Meter(region::Progress& progress, bool per_bucket)
      : progress_(progress), per_bucket_(per_bucket) {}

  void open(uint32_t number, std::string label, const std::string& group);
  void close(uint32_t number);
  void note(uint32_t number, Moment moment, uint64_t at);

  /// Buckets are numbered upwards.
  void begin_bucket(uint32_t number, uint64_t bucket, std::string hook, uint64_t bytes,
                    uint64_t at);
  void land(uint64_t bucket, Landing landing, uint64_t at);

  void begin_wait(region::Source source, uint32_t number, uint64_t at);
  void end_wait(uint64_t at);

 private:
  // Phases go by the busy clock, which stands still while the process waits.
  struct Model {
    std::string label;
    uint64_t key = 0;
    uint16_t track = region::kMaxTracks;
    region::Position position;
    uint64_t forward_began = 0;
    uint64_t forward_ended = 0;
    std::optional<uint64_t> backward_began;
    std::optional<uint64_t> idle_since;
    uint64_t last_landed = 0;
    uint64_t last_step_ended = 0;
    size_t in_flight = 0;
    uint64_t steps_unlogged = 0;
    bool is_computed = false;
  };
  struct Flight {
    uint32_t model = 0;
    std::string label;
    std::string hook;
    uint64_t bytes = 0;
    size_t index = 0;
    std::optional<uint64_t> began;
    std::optional<uint64_t> landed;
    Landing landing;
  };

  void end_phase(const Model& model, region::StepPart phase, uint64_t began, uint64_t at);
  void end_step(Model& model, uint64_t at);
  void log_step(uint64_t at);
  void record(const Flight& flight, uint64_t began, uint64_t landed);
  void count_wait(region::Source source, uint64_t from, uint64_t to);
  void show_position(const Model& model);
  void show_wait();

  region::Progress& progress_;
  bool per_bucket_;
  std::map<uint32_t, Model> models_;
  std::unordered_map<uint64_t, Flight> flights_;
  uint64_t last_bucket_ = 0;
  size_t tracks_used_ = 0;

  size_t wait_depth_ = 0;
  region::Wait outermost_;
  uint64_t wait_began_ = 0;
  uint32_t waits_ = 0;
  uint64_t counted_until_ = 0;
  uint64_t waited_ = 0;

  std::array<uint64_t, region::kStepParts> step_{};
  uint64_t pacer_ = 0;  // the key of the model whose reductions end the logged steps
  uint64_t phases_counted_until_ = 0;
  uint64_t step_began_ = 0;
  bool is_step_over_ = false;  // but for the end of its backward pass
};

}  // namespace ddpd::meter
