#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace ddpd {

/// The resolved choice of hook, which the daemon hands to its workers in their environment.
struct Plan {
  std::string hook = "allreduce";

  /// Validated by the daemon. Options that are left out have the catalogue's default.
  std::map<std::string, std::string> options;

  /// What happens when the training code registers a hook too: keep, override or fail.
  std::string script_hook = "keep";

  std::string text(const std::string& option) const;
  int64_t integer(const std::string& option) const { return std::stoll(text(option)); }
  double real(const std::string& option) const;

  /// How many parameter servers the hook needs.
  int servers() const {
    return options.contains("servers") ? static_cast<int>(integer("servers")) : 0;
  }

  std::map<std::string, std::string> to_environment() const;

  /// Outside ddpd this is the default plan.
  static Plan from_environment();
};

}  // namespace ddpd
