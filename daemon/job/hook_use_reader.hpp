#pragma once

#include "daemon/job/attempt.hpp"

namespace ddpd {

/// Reads from one attempt's metrics what `hook: auto` needs besides the steps: which way the
/// gradients take, how large the compression error is, and whether the hook could be switched.
class HookUseReader {
 public:
  HookUseReader(const JobContext& context, const Attempt& attempt)
      : context_(context), attempt_(attempt) {}

  /// `hook` is the one in force.
  message::HookUse read(const HookSpec& hook);

 private:
  const JobContext& context_;
  const Attempt& attempt_;
  std::map<std::string, uint64_t> bytes_by_op_;  // at the last call
  GradientPath path_;                            // of the last gradients that were seen
};

}  // namespace ddpd
