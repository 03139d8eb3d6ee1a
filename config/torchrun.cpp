#include "config/torchrun.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/field.hpp"
#include "config/host.hpp"
#include "config/job_spec.hpp"
#include "config/overrides.hpp"

namespace ddpd::config {
namespace {

constexpr auto kFlags = std::to_array<TorchrunFlag>({
    {"nnodes", "nodes"},
    {"nproc-per-node", "workers_per_node"},
    {"rdzv-backend"},
    {"rdzv-endpoint"},
    {"rdzv-id", "rendezvous.id"},
    {"rdzv-conf"},
    {"standalone", "", false},
    {"max-restarts", "restart.max"},
    {"monitor-interval"},
    {"exit-barrier-timeout"},
    {"start-method"},
    {"event-log-handler"},
    {"role", "role"},
    {"module", "", false},
    {"no-python", "", false},
    {"run-path", "", false},
    {"log-dir", "runs_dir"},
    {"redirects", "console.redirects"},
    {"tee", "console.tee"},
    {"log-line-prefix-template", "console.prefix"},
    {"local-ranks-filter", "console.local_ranks"},
    {"duplicate-stdout-filters"},
    {"duplicate-stderr-filters"},
    {"node-rank"},
    {"master-addr"},
    {"master-port"},
    {"local-addr", "rendezvous.local_address"},
    {"logs-specs"},
    {"numa-binding", "numa_binding"},
    {"signals-to-handle", "stop_signals"},
    {"shutdown-timeout", "stop_grace"},
    {"virtual-local-rank", "", false},
    {"print-completion"},
});

// Returns the older environment variable for a flag, which torchrun still reads; empty if none.
std::string older_variable_of(std::string_view flag) {
  if (flag == "shutdown-timeout") return "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
  return flag == "log-line-prefix-template" ? "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE" : "";
}

NodePtr scalar_from(const std::string& origin, std::string text) {
  const Source source{origin, std::filesystem::current_path(), false};
  return std::make_shared<Node>(Kind::kScalar, SourceLocation{std::make_shared<Source>(source)},
                                std::move(text));
}

constexpr auto kSettings = std::to_array<std::string_view>(
    {"timeout", "join_timeout", "read_timeout", "keep_alive_interval", "keep_alive_max_attempt",
     "heartbeat_timeout", "is_host", "store_type", "last_call_timeout", "close_timeout"});

std::optional<Field> take(std::map<std::string, Field>& settings, const std::string& name) {
  auto entry = settings.extract(name);
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

// Parses a boolean in torchrun's spellings or YAML's.
bool is_true(const Field& field) {
  const std::string word = lower_case(field.verbatim());
  if (word == "1" || word == "t" || word == "y") return true;
  return word != "0" && word != "f" && word != "n" && field.boolean();
}

// Derives rendezvous.lost_after from torchrun's three timeouts: keep_alive_max_attempt missed
// heartbeats for a node, read_timeout for the store, and heartbeat_timeout for one heartbeat. It
// takes the longest, so that ddpd ends no job that torchrun would have kept running.
std::optional<Duration> take_lost_after(std::map<std::string, Field>& settings) {
  constexpr std::chrono::seconds kTorchrunsInterval{5};
  constexpr int64_t kTorchrunsAttempts = 3;
  constexpr double kMaxSeconds = 365 * 86400.0;
  std::optional<Duration> longest;
  if (const auto read = take(settings, "read_timeout")) longest = read->duration();
  const auto interval = take(settings, "keep_alive_interval");
  const auto attempts = take(settings, "keep_alive_max_attempt");
  if (interval || attempts) {
    const double seconds =
        in_seconds(interval ? interval->duration() : kTorchrunsInterval) *
        static_cast<double>(attempts ? attempts->integer(1, INT32_MAX) : kTorchrunsAttempts);
    longest = std::max(longest.value_or(Duration()), from_seconds(std::min(seconds, kMaxSeconds)));
  }
  if (const auto heartbeat = take(settings, "heartbeat_timeout"))
    longest = std::max(longest.value_or(RendezvousSpec().lost_after), heartbeat->duration());
  return longest;
}

// Warns about variables that torchrun's agent reads and ddpd ignores, and names the alternative.
void warn_of_agent_variables(const Environment& environment, std::vector<std::string>& warnings) {
  constexpr const char* kNoTimers =
      "ddpd runs no timer server; set stall.fail_after to end a job that hangs";
  const std::map<std::string, const char*> instead{
      {"TORCHELASTIC_HEALTH_CHECK_PORT", "probe /metrics at the address in metrics.listen"},
      {"TORCHELASTIC_ENABLE_FILE_TIMER", kNoTimers},
      {"TORCHELASTIC_TIMER_FILE", kNoTimers},
      {"TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT",
       "set stall.fail_after to end a job that hangs"}};
  for (const auto& [name, advice] : instead) {
    const auto found = environment.find(name);
    if (found != environment.end() && !found->second.empty() && found->second != "0")
      warnings.push_back(fmt::format("{} has no effect; {}", name, advice));
  }
}

// Translates torchrun's flags and PET_* variables into the keys of a job document.
class FlagTranslator {
 public:
  FlagTranslator(const std::map<std::string_view, std::string>& typed,
                 const Environment& environment, const NodePtr& document,
                 std::vector<std::string>& warnings)
      : original_(document), document_(document), warnings_(warnings) {
    warn_of_agent_variables(environment, warnings);
    for (const TorchrunFlag& flag : kFlags) {
      std::string variable = "PET_" + replaced(std::string(flag.name), "-", "_");
      std::ranges::transform(variable, variable.begin(),
                             [](unsigned char c) { return std::toupper(c); });
      if (!environment.contains(variable)) variable = older_variable_of(flag.name);
      if (typed.contains(flag.name)) {
        record(flag, "--" + std::string(flag.name), typed.at(flag.name));
      } else if (!variable.empty() && environment.contains(variable)) {
        record(flag, variable, environment.at(variable));
      }
    }
  }

  std::optional<Field> operator[](std::string_view flag) const {
    return given_.contains(flag) ? std::optional(given_.at(flag)) : std::nullopt;
  }

  NodePtr run() {
    refuse_what_cannot_be_honoured();
    for (const TorchrunFlag& flag : kFlags) {
      if (const auto value = (*this)[flag.name]; value && !flag.key.empty()) put(flag.key, *value);
    }
    if (const auto is_virtual = (*this)["virtual-local-rank"])
      put("virtual_local_rank", is_virtual->with_text("true"));
    if (const auto standalone = (*this)["standalone"]) {
      put("rendezvous.standalone", standalone->with_text("true"));
      warn_ignored({"rdzv-endpoint", "master-addr", "master-port"}, "--standalone");
    } else {
      translate_endpoint();
    }
    if (const auto settings = (*this)["rdzv-conf"]) translate_settings(*settings);
    return document_;
  }

 private:
  // Records a flag's value. As in torchrun, an empty value counts as unset, and so does 0 for a
  // switch.
  void record(const TorchrunFlag& flag, const std::string& origin, const std::string& text) {
    const Field field(scalar_from(origin, text), "the value");
    if (!text.empty() && (flag.takes_value || field.integer(INT32_MIN, INT32_MAX) != 0))
      given_.emplace(flag.name, field);
  }

  void put(std::string_view key, const Field& value) {
    std::optional<Field> own = Field(original_, "");
    for (const std::string& part : split(key, '.')) own = own ? (*own)[part] : std::nullopt;
    if (!own || value.node().place.source->name.starts_with("--"))
      document_ = with_node(document_, key, std::make_shared<Node>(value.node()));
  }

  void warn_ignored(std::initializer_list<std::string_view> flags, std::string_view reason) {
    for (const std::string_view flag : flags) {
      if (const auto value = (*this)[flag])
        warnings_.push_back(fmt::format("{} has no effect with {}, as under torchrun",
                                        value->node().place.source->name, reason));
    }
  }

  void refuse_what_cannot_be_honoured() const {
    const auto refuse = [this](std::string_view flag, std::string_view why,
                               const Choices& supported = {}) {
      const auto value = (*this)[flag];
      if (value && std::ranges::find(supported, value->verbatim()) == supported.end())
        value->node().place.fail(
            fmt::format("{} is not supported: {}", in_quotes(value->verbatim()), why));
    };
    refuse("rdzv-backend", "ddpd's nodes meet in a c10d store; use c10d or static",
           {"c10d", "static"});
    refuse("event-log-handler", "events go to events.jsonl in the run's folder", {"null"});
    refuse("logs-specs", "logs go to the run's folder", {"default"});
    refuse("duplicate-stdout-filters", "filter the logs in the run's folder instead");
    refuse("duplicate-stderr-filters", "filter the logs in the run's folder instead");
    refuse("print-completion", "ddpd's own completions are installed with it");
    // These have no effect in ddpd, so they are only validated.
    if (const auto timeout = (*this)["exit-barrier-timeout"]) timeout->duration();
    if (const auto interval = (*this)["monitor-interval"]) interval->duration();
    if (const auto method = (*this)["start-method"])
      method->choice({"spawn", "fork", "forkserver"});
  }

  void translate_endpoint() {
    const auto backend = (*this)["rdzv-backend"];
    const bool is_static = !backend || backend->verbatim() == "static";
    const auto rank = (*this)["node-rank"];
    if (rank && is_static) put("rendezvous.node_rank", *rank);
    if (!is_static) warn_ignored({"node-rank"}, "the c10d backend");
    if (const auto endpoint = (*this)["rdzv-endpoint"]) {
      put("rendezvous.endpoint", *endpoint);
      warn_ignored({"master-addr", "master-port"}, "--rdzv-endpoint");
      return;
    }
    const auto host = (*this)["master-addr"];
    const auto port = (*this)["master-port"];
    const auto nodes = (*this)["nnodes"];
    std::string text = host ? host->verbatim() : "";
    if (!text.starts_with('[') && std::ranges::count(text, ':') > 1) text = "[" + text + "]";
    if (port) {
      put("rendezvous.endpoint",
          port->with_text(fmt::format("{}:{}", text, port->integer(0, 65535))));
    } else if (host) {
      const bool is_alone = !nodes || split(nodes->verbatim(), ':').back() == "1";
      put("rendezvous.endpoint", host->with_text(is_alone ? text : text + ":29500"));
    }
  }

  void translate_settings(const Field& settings) {
    std::map<std::string, Field> remaining;
    for (const std::string& item : split(trimmed(settings.verbatim()), ',')) {
      const size_t equals = item.find('=');
      if (equals == std::string::npos) settings.expected("key=value,key=value");
      remaining.insert_or_assign(std::string(trimmed(item.substr(0, equals))),
                                 settings.with_text(std::string(trimmed(item.substr(equals + 1)))));
    }
    for (const char* name : {"timeout", "join_timeout"}) {
      if (const auto timeout = take(remaining, name)) put("rendezvous.timeout", *timeout);
    }
    if (const auto lost_after = take_lost_after(remaining))
      put("rendezvous.lost_after", settings.with_text(format_duration(*lost_after)));
    if (const auto is_host = take(remaining, "is_host"); is_host && is_true(*is_host))
      put("rendezvous.node_rank", is_host->with_text("0"));
    if (const auto type = take(remaining, "store_type")) type->choice({"tcp"});
    if (const auto last_call = take(remaining, "last_call_timeout"))
      put("rendezvous.last_call", *last_call);
    take(remaining, "close_timeout");  // node 0 closes the rendezvous at once
    for (const auto& [name, value] : remaining)
      warnings_.push_back(fmt::format("{}: {} has no effect, as under torchrun; {}",
                                      settings.node().place.source->name, in_quotes(name),
                                      suggestion(name, {kSettings.begin(), kSettings.end()})));
  }

  std::map<std::string_view, Field> given_;
  NodePtr original_;
  NodePtr document_;
  std::vector<std::string>& warnings_;
};

std::vector<std::string> interpreter_for(const FlagTranslator& flags, const std::string& script,
                                         const Environment& environment) {
  const auto module = flags["module"];
  if (flags["no-python"] && !flags["run-path"]) {
    if (module) module->node().place.fail("cannot go with --no-python");
    return {};
  }
  if (module && !flags["run-path"]) return {default_python(environment), "-u", "-m"};
  if (std::error_code ignored; !std::filesystem::exists(script, ignored))
    throw UsageError("there is no script " + in_quotes(script));
  return {default_python(environment), "-u"};
}

}  // namespace

std::span<const TorchrunFlag> torchrun_flags() { return kFlags; }

const TorchrunFlag* find_torchrun_flag(std::string_view word) {
  const std::map<std::string_view, std::string_view> short_flags{
      {"-m", "--module"}, {"-r", "--redirects"}, {"-t", "--tee"}};
  if (short_flags.contains(word)) word = short_flags.at(word);
  if (!word.starts_with("--") || word.size() == 2) return nullptr;
  const std::string name = replaced(std::string(word.substr(2)), "_", "-");
  std::vector<std::string_view> matches;
  for (const TorchrunFlag& flag : kFlags) {
    if (flag.name.starts_with(name)) matches.push_back(flag.name);
  }
  if (matches.size() > 1)
    throw UsageError(
        fmt::format("{} could be --{}", printable(word), fmt::join(matches, " or --")));
  return matches.empty() ? nullptr
                         : std::ranges::find(kFlags, matches.front(), &TorchrunFlag::name);
}

NodePtr TorchrunArguments::job_of(const std::vector<std::string>& script,
                                  const Environment& environment,
                                  std::vector<std::string>& warnings) const {
  const SourceLocation place = scalar_from("the command line", "")->place;
  FlagTranslator flags(typed_, environment, std::make_shared<Node>(Kind::kMap, place), warnings);
  const NodePtr document = flags.run();
  std::vector<std::string> words = interpreter_for(flags, script.front(), environment);
  words.insert(words.end(), script.begin(), script.end());
  const auto command = std::make_shared<Node>(Kind::kList, place);
  for (const std::string& word : words)
    command->items.push_back(std::make_shared<Node>(Kind::kScalar, place, word));
  return with_node(document, "command", command);
}

NodePtr TorchrunArguments::applied_to(const NodePtr& document, const Environment& environment,
                                      std::vector<std::string>& warnings) const {
  for (const char* flag : {"module", "no-python", "run-path"}) {
    if (typed_.contains(flag))
      throw UsageError(fmt::format("--{} is for a script; a job's file has its own command", flag));
  }
  return FlagTranslator(typed_, environment, document, warnings).run();
}

}  // namespace ddpd::config
