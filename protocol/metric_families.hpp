#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

// The metrics that workers write. A new one needs an enumerator, a row, and a line in
// docs/metrics.md. The numbers cross shared memory, so add at the end.
namespace ddpd {

enum class Family : uint32_t {
  kHookDuration,
  kHookGradientBytes,
  kHookSentBytes,
  kHookErrors,
  kSpanDuration,
  kStepDuration,
  kPhaseDuration,
  kCommWait,
  kSpanMisuse,
  kHookSavedBytes,
  kCompressionActive,
  kCompressionError,
  kServerLastArrivals,
  kHookBusy,
  kBucketDuration,
  kCollectiveDuration,
  kCollectiveBytes,
  kCollectiveWait,
  kStepPart,
  kSamples,
  kResidentMemory,
  kDeviceMemory,
  kCpuTime,
  kWorkerInfo,
  kPipelineStage,
};

/// What a series' 64-bit words hold.
enum class Storage {
  kHistogram,    // of nanoseconds, exported as seconds
  kCounter,      // whole numbers
  kTimeCounter,  // nanoseconds, exported as seconds
  kGauge,        // the bits of a double
};

inline constexpr size_t kMaxLabels = 4;

struct FamilyInfo {
  std::string_view name;
  Storage storage;
  std::array<std::string_view, kMaxLabels> labels;
  std::string_view help;
};

// clang-format off
inline constexpr std::array kFamilies{
    FamilyInfo{"ddpd_hook_duration_seconds", Storage::kHistogram, {"model", "hook", "op"},
               "Time from handing a gradient bucket to the hook until its result is usable."},
    FamilyInfo{"ddpd_hook_gradient_bytes_total", Storage::kCounter, {"model", "hook", "op"},
               "Bytes of gradient that were handed to the hook."},
    FamilyInfo{"ddpd_hook_sent_bytes_total", Storage::kCounter, {"model", "hook", "op"},
               "Bytes that the hook handed to its transport."},
    FamilyInfo{"ddpd_hook_errors_total", Storage::kCounter, {"model", "hook", "op"},
               "Buckets whose reduction failed."},
    FamilyInfo{"ddpd_span_duration_seconds", Storage::kHistogram, {"type", "name"},
               "Time from record_start to record_end."},
    FamilyInfo{"ddpd_step_duration_seconds", Storage::kHistogram, {"model"},
               "Time from the end of one gradient reduction to the end of the next."},
    FamilyInfo{"ddpd_phase_duration_seconds", Storage::kHistogram, {"model", "phase"},
               "Time of a forward or backward pass, without waiting for communication."},
    FamilyInfo{"ddpd_comm_wait_seconds_total", Storage::kTimeCounter, {"source"},
               "Time blocked on communication that compute did not hide."},
    FamilyInfo{"ddpd_span_misuse_total", Storage::kCounter, {"reason"},
               "Calls of record_start and record_end that did not pair up."},
    FamilyInfo{"ddpd_hook_saved_bytes_total", Storage::kCounter, {"model", "hook", "op"},
               "Bytes of gradient that compression kept from the transport."},
    FamilyInfo{"ddpd_hook_compression_active", Storage::kGauge, {"model", "hook"},
               "Whether the last step's gradients were compressed."},
    FamilyInfo{"ddpd_hook_compression_error_ratio", Storage::kGauge, {"model", "hook"},
               "Norm of what compression left out in the last step, over that of the whole."},
    FamilyInfo{"ddpd_server_last_arrivals_total", Storage::kCounter, {"last_rank"},
               "Buckets for which this rank's gradient reached the server last."},
    FamilyInfo{"ddpd_hook_busy_seconds_total", Storage::kTimeCounter, {"model", "hook", "op"},
               "Time with at least one bucket in flight."},
    FamilyInfo{"ddpd_bucket_duration_seconds", Storage::kHistogram, {"model", "hook", "bucket"},
               "The hook's latency for each of a step's buckets."},
    FamilyInfo{"ddpd_collective_duration_seconds", Storage::kHistogram, {"op", "backend", "group"},
               "Time from the start of a collective until it is complete."},
    FamilyInfo{"ddpd_collective_bytes_total", Storage::kCounter, {"op", "backend", "group"},
               "Bytes of each collective's input or output, whichever is larger."},
    FamilyInfo{"ddpd_collective_wait_seconds_total", Storage::kTimeCounter,
               {"op", "backend", "group"}, "Time for which collectives held up training."},
    FamilyInfo{"ddpd_step_part_seconds_total", Storage::kTimeCounter, {"part"},
               "Time spent on data, the optimizer, garbage collection and checkpoints."},
    FamilyInfo{"ddpd_samples_total", Storage::kCounter, {},
               "Samples from a DataLoader that the worker has trained on."},
    FamilyInfo{"ddpd_worker_resident_memory_bytes", Storage::kGauge, {},
               "Resident memory of the training process."},
    FamilyInfo{"ddpd_worker_device_memory_bytes", Storage::kGauge, {},
               "Memory that torch's allocator has reserved on the worker's device."},
    FamilyInfo{"ddpd_worker_cpu_seconds_total", Storage::kTimeCounter, {},
               "User and system time of the training process."},
    FamilyInfo{"ddpd_worker_info", Storage::kGauge, {"gpu_uuid"},
               "The worker's GPU, in its label."},
    FamilyInfo{"ddpd_worker_pipeline_stage", Storage::kGauge, {},
               "The first of the pipeline stages that the worker runs."},
};
// clang-format on

constexpr const FamilyInfo& info_of(Family family) {
  return kFamilies[static_cast<size_t>(family)];
}

}  // namespace ddpd
