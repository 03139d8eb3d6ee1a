#include "config/hook_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "common/text.hpp"
#include "config/auto_hook.hpp"

namespace ddpd::config {
namespace {

using catalog::Type;

constexpr size_t kMaxArgumentBytes = 32 << 10;  // workers get them in one environment variable

std::string read_import(const Field& field) {
  std::string text(trimmed(field.text()));
  const size_t colon = text.find(':');
  const auto is_dotted_name = [](std::string_view name) {
    return !name.empty() && !name.starts_with('.') && !name.ends_with('.') &&
           !name.ends_with(".py") && std::ranges::all_of(name, [](unsigned char c) {
             return std::isalnum(c) != 0 || c == '_' || c == '.' || c > 127;
           });
  };
  if (colon == std::string::npos || !is_dotted_name(text.substr(0, colon)) ||
      !is_dotted_name(text.substr(colon + 1))) {
    field.expected(R"("module:name", as for Python's import)");
  }
  return text;
}

// Converts a map of arguments to JSON. Unquoted scalars get their YAML types.
std::string read_arguments(const Field& field) {
  nlohmann::json arguments = nlohmann::json::object();
  for (const auto& [name, value] : field.entries()) {
    const std::string text = value.verbatim();
    const std::string word = lower_case(text);
    nlohmann::json& out = arguments[name] = text;
    if (value.node().is_quoted) continue;
    if (value.is(Node::Kind::kEmpty)) out = nullptr;
    if (word == "true" || word == "false") out = word == "true";
    if (const auto real = parse_real(text)) out = *real;
    if (const auto integer = parse_integer(text)) out = *integer;
  }
  std::string text = arguments.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (text.size() > kMaxArgumentBytes) field.fail("is larger than 32 KiB");
  return text;
}

std::string read_option(const Field& field, const catalog::Option& option) {
  switch (option.type) {
    case Type::kChoice:
      return field.choice({option.choices.begin(), option.choices.end()});
    case Type::kInteger:
      return fmt::to_string(
          field.integer(static_cast<int64_t>(option.min), static_cast<int64_t>(option.max)));
    case Type::kReal:
      return fmt::to_string(field.real(option.min, option.max));
    case Type::kImport:
      return read_import(field);
    case Type::kArguments:
      return read_arguments(field);
  }
  throw std::logic_error("an option has no type");
}

}  // namespace

HookSpec read_hook(const Field& hook) {
  Choices names;
  for (const catalog::Entry& entry : catalog::kHooks) names.push_back(entry.name);
  names.push_back(AutoHook::kName);

  HookSpec hook_spec;
  const bool is_map = hook.is(Node::Kind::kMap);
  if (!is_map) {
    hook_spec.name = hook.choice(names);
  } else if (const auto name = hook["name"]) {
    hook_spec.name = name->choice(names);
  } else if (hook["allow"] || hook["max_error"]) {
    hook.fail("has an option of hook auto, so it needs name: auto");
  }
  if (is_auto(hook_spec)) return AutoHook::read(hook).as_hook_spec();

  const auto options = catalog::entry_of(hook_spec.name).options;
  Choices keys{"name"};
  for (const catalog::Option& option : options) keys.push_back(option.name);
  if (is_map) hook.allow_keys(keys, hook_spec.name + "'s option");
  for (const catalog::Option& option : options) {
    const auto given = hook[option.name];
    if (!given && option.required) {
      hook.fail(fmt::format("{0} needs its option {1}, as in {{name: {0}, {1}: {2}}}",
                            hook_spec.name, option.name, range_of(option)));
    }
    if (given || !option.fallback.empty()) {
      hook_spec.options.emplace(option.name, given ? read_option(*given, option) : option.fallback);
    }
  }
  if (const auto arguments = hook["state_args"]; arguments && !hook["state"])
    arguments->fail("needs state, which takes them");
  return hook_spec;
}

HookSpec parse_hook(std::string_view text) {
  return read_hook(Field(parse_document(text, {"switch-hook", "/", false}), "hook"));
}

std::string range_of(const catalog::Option& option) {
  if (option.type == Type::kChoice) return fmt::to_string(fmt::join(option.choices, " | "));
  if (option.type == Type::kImport) return R"("module:name")";
  if (option.type == Type::kArguments) return "a map";
  return fmt::format("{} to {}", option.min, option.max);
}

}  // namespace ddpd::config
