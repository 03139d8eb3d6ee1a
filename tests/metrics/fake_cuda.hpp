#pragma once

#include <deque>

/// The state of a stand-in for CUDA's driver, with one stream. It is strict about contexts.
struct FakeCuda {
  double enqueued_ms = 0;
  double finished_ms = 0;
  bool is_capturing = false;
  int contexts = 0;
  int capture_mode = 0;
  int misuses = 0;
  std::deque<double> events;
};

FakeCuda& fake_cuda();
