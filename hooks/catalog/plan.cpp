#include "hooks/catalog/plan.hpp"

#include <charconv>
#include <cstdlib>

#include "hooks/catalog/catalog.hpp"

namespace ddpd {
namespace {

constexpr const char* kHookVariable = "DDPD_HOOK";
constexpr const char* kScriptHookVariable = "DDPD_SCRIPT_HOOK";

std::string variable_of(std::string_view option) {
  return "DDPD_HOOK_OPTION_" + std::string(option);
}

}  // namespace

std::string Plan::text(const std::string& option) const {
  if (options.contains(option)) return options.at(option);
  for (const catalog::Option& known : catalog::entry_of(hook).options) {
    if (known.name == option) return std::string(known.fallback);
  }
  throw std::invalid_argument("hook " + hook + " has no option " + option);
}

double Plan::real(const std::string& option) const {
  const std::string digits = text(option);
  double value = 0;  // std::stod would follow the script's locale
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

std::map<std::string, std::string> Plan::to_environment() const {
  std::map<std::string, std::string> variables{{kHookVariable, hook},
                                               {kScriptHookVariable, script_hook}};
  for (const auto& [option, value] : options) variables[variable_of(option)] = value;
  return variables;
}

Plan Plan::from_environment() {
  Plan plan;
  if (const char* hook = std::getenv(kHookVariable)) plan.hook = hook;
  if (const char* policy = std::getenv(kScriptHookVariable)) plan.script_hook = policy;
  for (const catalog::Option& option : catalog::entry_of(plan.hook).options) {
    if (const char* value = std::getenv(variable_of(option.name).c_str())) {
      plan.options.emplace(option.name, value);
    }
  }
  return plan;
}

}  // namespace ddpd
