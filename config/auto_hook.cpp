#include "config/auto_hook.hpp"

#include <fmt/ranges.h>

#include "common/text.hpp"
#include "config/hook_reader.hpp"

namespace ddpd::config {
namespace {

constexpr size_t kMaxAllowedHooks = 16;

HookSpec read_allowed_hook(const Field& item) {
  const Choices allowable(AutoHook::kAllowable.begin(), AutoHook::kAllowable.end());
  const std::optional<Field> name = item.is(Node::Kind::kMap) ? item["name"] : item;
  if (!name) item.fail("needs a name, as in {name: powersgd, rank: 8}");
  const std::string word = lower_case(trimmed(name->node().text));
  if (word.find(',') != std::string::npos) name->expected("a list, as in [bf16, int8]");
  if (word == "allreduce") name->fail("need not name allreduce, which auto may always choose");
  if (std::ranges::count(allowable, word) == 0 &&
      std::ranges::count(catalog::kHooks, word, &catalog::Entry::name) > 0) {
    name->fail(fmt::format("cannot be {}: auto tries only the lossy hooks {}", word,
                           fmt::join(allowable, ", ")));
  }
  name->choice(allowable);
  return read_hook(item).with_optional_shm();  // as after any live switch
}

// Of two PowerSGD hooks, the one with the higher rank loses less.
auto order_of_loss(const HookSpec& hook) {
  return std::tuple(std::ranges::find(AutoHook::kAllowable, hook.name),
                    hook.options.contains("rank") ? -hook.integer("rank") : 0, hook.options);
}

std::vector<HookSpec> read_allow(const Field& allow) {
  std::vector<HookSpec> hooks;
  if (allow.is(Node::Kind::kEmpty)) return hooks;
  for (const Field& item : allow.is(Node::Kind::kList) ? allow.items() : std::vector{allow}) {
    HookSpec hook = read_allowed_hook(item);
    if (std::ranges::count(hooks, hook) == 0) hooks.push_back(std::move(hook));
    if (hooks.size() > kMaxAllowedHooks)
      allow.fail(fmt::format("has more than {} hooks", kMaxAllowedHooks));
  }
  std::ranges::sort(hooks, {}, order_of_loss);
  return hooks;
}

}  // namespace

AutoHook AutoHook::read(const Field& hook) {
  AutoHook options;
  if (!hook.is(Node::Kind::kMap)) return options;
  hook.allow_keys({"name", "allow", "max_error"}, "auto's option");
  if (const auto allow = hook["allow"]) options.allow = read_allow(*allow);
  if (const auto max_error = hook["max_error"]) options.max_error = max_error->real(0, 1);
  return options;
}

HookSpec AutoHook::as_hook_spec() const {
  HookSpec hook_spec{std::string(kName)};
  std::vector<std::string> names;
  std::ranges::transform(allow, std::back_inserter(names), brief_yaml);
  if (!names.empty()) hook_spec.options["allow"] = fmt::format("[{}]", fmt::join(names, ", "));
  if (max_error) hook_spec.options["max_error"] = fmt::to_string(*max_error);
  return hook_spec;
}

AutoHook AutoHook::of(const HookSpec& hook_spec) {
  return read(Field(parse_document(brief_yaml(hook_spec), {"hook", "/", false}), "hook"));
}

std::vector<HookSpec> AutoHook::candidates() const {
  std::vector<HookSpec> hooks{first_hook(), parse_hook("{transport: process_group}")};
  hooks.insert(hooks.end(), allow.begin(), allow.end());
  return hooks;
}

HookSpec AutoHook::first_hook() { return parse_hook("allreduce"); }

std::string brief_yaml(const HookSpec& hook_spec) {
  const HookSpec plain{hook_spec.name};
  std::string options;
  for (const auto& [option, value] : hook_spec.options) {
    if (is_auto(hook_spec) || value != plain.text(option))
      options += fmt::format(", {}: {}", option, value);
  }
  return options.empty() ? hook_spec.name : fmt::format("{{name: {}{}}}", hook_spec.name, options);
}

}  // namespace ddpd::config
