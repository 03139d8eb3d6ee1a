#include "hooks/catalog/plan.hpp"

#include <charconv>
#include <cstdlib>
#include <sstream>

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

Plan Plan::with_optional_shm() const {
  Plan plan = *this;
  if (insists_on_shm()) plan.options["transport"] = "auto";
  return plan;
}

std::string Plan::describe() const {
  std::string text = hook;
  for (const auto& [option, value] : options)
    text.append(" ").append(option).append("=").append(value);
  return text;
}

std::string Plan::encode() const {
  std::string encoded = hook + '\0';
  for (const auto& [option, value] : options) (((encoded += option) += '\0') += value) += '\0';
  return encoded;
}

Plan Plan::decode(std::string_view encoded) {
  std::istringstream words{std::string(encoded)};
  Plan plan;
  std::getline(words, plan.hook, '\0');
  for (std::string option; std::getline(words, option, '\0');)
    std::getline(words, plan.options[option], '\0');
  return plan;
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
