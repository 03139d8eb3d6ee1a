#include "daemon/runs/tuning_state.hpp"

#include <fmt/ranges.h>

#include "common/usage_error.hpp"
#include "config/auto_hook.hpp"
#include "config/hook_reader.hpp"

namespace ddpd {
namespace {

HookSpec stored_hook(const Json& text) try {
  return config::parse_hook(text.get<std::string>());
} catch (const UsageError&) {
  throw std::runtime_error("it names a hook that this release does not know");
}

}  // namespace

TuningState TuningState::initial(const HookSpec& requested) {
  return {.requested = requested,
          .choice = config::AutoHook::first_hook(),
          .detail = "hook auto is measuring the first steps"};
}

std::string TuningState::describe_bans() const {
  return banned.empty() ? "" : fmt::format(". Banned: {}", fmt::join(banned, ", "));
}

Json as_json(const TuningState& state) {
  Json trials = Json::array();
  for (const HookTrial& trial : state.trials) {
    trials.push_back({{"hook", trial.hook},
                      {"steps", trial.steps},
                      {"step", trial.times.step},
                      {"transfer", trial.times.exposed},
                      {"busy", trial.times.busy},
                      {"hook_latency", trial.times.latency},
                      {"compression_error_ratio", trial.error}});
  }
  return {{"state", TuningState::kPhaseNames[state.phase]},
          {"requested", config::brief_yaml(state.requested)},
          {"choice", config::brief_yaml(state.choice)},
          {"detail", state.detail},
          {"trials", trials},
          {"banned", state.banned}};
}

TuningState tuning_state_from(const Json& json) {
  const auto& names = TuningState::kPhaseNames;
  const auto* phase = std::ranges::find(names, json.at("state").get<std::string>());
  if (phase == names.end()) throw std::runtime_error("the state of hook auto is unknown");
  TuningState state{.requested = stored_hook(json.at("requested")),
                    .choice = stored_hook(json.at("choice")),
                    .phase = static_cast<TuningState::Phase>(phase - names.begin()),
                    .detail = json.at("detail"),
                    .banned = json.at("banned")};
  if (!config::is_auto(state.requested) ||
      std::ranges::count(config::AutoHook::of(state.requested).candidates(), state.choice) == 0)
    throw std::runtime_error("hook auto cannot have made this choice");
  for (const Json& trial : json.at("trials")) {
    state.trials.push_back(
        {trial.at("hook"),
         trial.at("steps"),
         {trial.at("step"), trial.at("transfer"), trial.at("busy"), trial.at("hook_latency")},
         trial.at("compression_error_ratio").get<std::optional<double>>()});
  }
  return state;
}

}  // namespace ddpd
