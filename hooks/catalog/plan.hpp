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

  /// With `auto` for `transport: shm`. A live switch is refused where that is known to fail, and a
  /// failure that shows only later must not end the training.
  Plan with_optional_shm() const;
  bool insists_on_shm() const {
    return options.contains("transport") && options.at("transport") == "shm";
  }

  /// "powersgd rank=4 ...", for people.
  std::string describe() const;

  /// The hook and its options, without `script_hook`.
  std::string encode() const;
  static Plan decode(std::string_view encoded);

  std::map<std::string, std::string> to_environment() const;

  /// Outside ddpd this is the default plan.
  static Plan from_environment();
};

}  // namespace ddpd
