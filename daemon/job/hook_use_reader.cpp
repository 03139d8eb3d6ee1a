#include "daemon/job/hook_use_reader.hpp"

#include <cmath>

#include "common/text.hpp"

namespace ddpd {

message::HookUse HookUseReader::read(const HookSpec& hook) {
  constexpr std::string_view kScriptPrefix = "script:";
  message::HookUse use{.hook = hook.describe(), .obstacle = attempt_.obstacle_to_switch()};
  std::map<std::string, uint64_t> bytes_by_op;
  for (int worker = 0; worker < context_.job.spec.workers_per_node; ++worker) {
    const Measurements measured = context_.metrics.of_this_attempt(worker);
    const std::string rank = attempt_.id_of(worker).name();
    if (use.obstacle.empty() && timing_of(measured.milestones) == Timing::kLaunches)
      use.obstacle = rank + " times only the launching of work, and not its device";
    for (const auto& [key, stored] : measured.scalars) {
      const auto& [model, label, op, unused] = key.labels;
      if (key.family == Family::kHookGradientBytes) {
        bytes_by_op[op] += stored;
        if (use.obstacle.empty() && label.starts_with(kScriptPrefix))
          use.obstacle =
              fmt::format("on {}, model {} runs the hook {}, which is the script's own", rank,
                          printable(model), printable(label.substr(kScriptPrefix.size())));
      } else if (key.family == Family::kCompressionError && label == hook.name) {
        if (const double error = value_of(key.family, stored); std::isfinite(error))
          use.error = std::max(use.error.value_or(0), error);
      }
    }
  }
  if (bytes_by_op != bytes_by_op_) path_ = {};
  for (const auto& [op, bytes] : bytes_by_op) {
    if (bytes > bytes_by_op_[op]) path_.add(op);
  }
  bytes_by_op_ = std::move(bytes_by_op);
  use.path = path_;
  return use;
}

}  // namespace ddpd
