#pragma once

namespace ddpd::sim {

/// What torch.sim.configure() sets. Times are in seconds, and a switch is on if it is not 0.
struct Settings {
  double op_seconds = 0;
  double op_seconds_per_byte = 0;
  double collective_seconds = 0;
  double collective_seconds_per_byte = 0;
  /// Multiplies the time of every op.
  double slowdown = 1;
  /// Multiplies the time of an op that starts while a collective is running or waiting for a rank.
  double contention = 1;
  /// The host blocks while this many ops are unfinished; 0 for no limit.
  double launch_queue_depth = 0;
  /// Makes the other ranks see this one's host as that much behind theirs. The hosts of a real job
  /// drift apart by themselves, but the backend keeps them in step.
  double host_lateness = 0;

  /// As under NCCL: a collective with a rank that has died never ends, and raises no error.
  double hangs_without_peer = 0;
  /// As under CUDA_DEVICE_MAX_CONNECTIONS=1: the work of all streams starts in the order of launch.
  double one_hardware_queue = 0;
  /// A query of an event blocks while another thread waits for the device, as CUDA's may.
  double queries_block = 0;

  // These ignore calls of the code under test, to show that a test would notice their absence.
  double drop_high_priority_waits = 0;
  double drop_record_stream = 0;

  /// Prints each op and wait.
  double trace = 0;
};

}  // namespace ddpd::sim
