#include "config/job_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/node_list.hpp"
#include "common/text.hpp"
#include "config/auto_hook.hpp"
#include "config/gpus.hpp"
#include "config/hook_reader.hpp"
#include "config/host.hpp"
#include "config/overrides.hpp"
#include "config/section_readers.hpp"
#include "config/shell_advice.hpp"
#include "config/shell_words.hpp"
#include "config/unexpanded.hpp"

namespace ddpd::config {
namespace {

constexpr size_t kLongestName = 127;
constexpr size_t kLongestWord = (128 << 10) - 1;  // that Linux passes to a program

// The job's other keys decide these variables, so a value from `env` could only contradict it.
constexpr auto kSetByDdpd = std::to_array<std::string_view>(
    {"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME", "ROLE_WORLD_SIZE", "WORLD_SIZE",
     "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID",
     "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", "TORCHELASTIC_ERROR_FILE",
     "TORCHELASTIC_USE_AGENT_STORE"});

const char* variable(const JobSpec& job, const JobDefaults& defaults, const char* name) {
  for (const Environment* source : {&job.env, &defaults.inherited}) {
    if (source->contains(name)) return source->at(name).c_str();
  }
  return nullptr;
}

ProgramSearch search_of(const JobSpec& job, const JobDefaults& defaults) {
  const char* path = variable(job, defaults, "PATH");
  return {job.workdir, path != nullptr ? path : kDefaultPath};
}

void fail_if_advised(const Field& field, const std::string& advice) {
  if (!advice.empty()) field.fail(advice);
}

[[noreturn]] void refuse_torchrun(const Field& command) {
  command.fail(
      "starts torchrun, whose work ddpd does; write python in its place and set "
      "workers_per_node, or give torchrun's flags to `ddpd run`");
}

std::string read_name(const Field& field) {
  std::string name = field.text();
  if (name.size() > kLongestName)
    field.expected(fmt::format("at most {} bytes long", kLongestName));
  return name;
}

std::string read_word(const Field& field, size_t taken = 0) {
  std::string word = field.verbatim();
  if (taken + word.size() > kLongestWord)
    field.fail("is too long; Linux passes on less than 128 KiB");
  return word;
}

// Shortens `text` to the longest valid name, without splitting a UTF-8 character.
std::string fitting_name(std::string_view text) {
  std::string name = as_utf8(text);
  size_t size = std::min(name.size(), kLongestName);
  while (size < name.size() && (name[size] & 0xC0) == 0x80) --size;
  return name.substr(0, size);
}

Environment read_env(const Field& field) {
  Environment env;
  for (const auto& [name, value] : field.entries()) {
    // Such a name may be part of a secret, so it is not shown.
    if (value.node().lacks_colon) {
      value.node().place.fail(
          "env has a name with no value; write NAME: value, with a space after the colon, and put "
          "a value that has a comma in quotes");
    }
    if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      value.fail("is not a variable's name; write NAME: value");
    }
    if (std::ranges::find(kSetByDdpd, name) != kSetByDdpd.end()) {
      value.fail("is set by ddpd for each worker; remove it");
    }
    env[name] = read_word(value, name.size() + 1);
  }
  return env;
}

std::vector<std::string> read_command(const Field& field, const JobDefaults& defaults) {
  std::vector<std::string> words;
  if (field.is(Kind::kList)) {
    for (const Field& item : field.items()) words.push_back(read_word(item));
  } else if (!field.is(Kind::kScalar)) {
    field.expected("a list of words, or one string");
  } else if (const auto parts = split_words(read_word(field), field.node().folds)) {
    words = *parts;
  } else {
    // The quote may be an apostrophe in a comment.
    const JobSpec unread{.workdir = field.node().place.source->folder};
    fail_if_advised(field, shell_advice(field, search_of(unread, defaults)));
    field.fail(in_quotes(field.verbatim()) + " has a quote that is never closed, or ends in \\");
  }
  if (words.empty() || words.front().empty()) field.fail("names no program");
  if (std::filesystem::path(words.front()).filename() == "torchrun") refuse_torchrun(field);
  return words;
}

int read_workers(const Field& field, const Variables& variables) {
  const std::string_view typed = trimmed(field.node().text);
  if (typed.empty() || std::isalpha(static_cast<unsigned char>(typed.front())) == 0) {
    return static_cast<int>(field.integer(1, kMaxWorkers));
  }
  const std::string device = field.choice({"auto", "gpu", "cpu"});
  const int gpus = device == "cpu" ? 0 : visible_gpus(variables);
  if (gpus == 0 && device == "gpu") field.fail("is gpu, but no GPU is visible here");
  return gpus > 0 ? gpus : usable_cpus();
}

HookSpec read_hook_spec(const Field& root) {
  const auto hook = root["hook"];
  HookSpec hook_spec = read_hook(hook.value_or(Field(std::make_shared<Node>(Kind::kMap), "hook")));
  const auto policy = root["script_hook"];
  hook_spec.script_hook = policy ? policy->choice({"auto", "keep", "override", "fail"}) : "auto";
  // `hook: auto` names no hook that the script's own could conflict with.
  if (hook_spec.script_hook == "auto")
    hook_spec.script_hook = hook && !is_auto(hook_spec) ? "fail" : "keep";
  return hook_spec;
}

void read_nodes(const Field& field, JobSpec& job) {
  const std::vector<std::string> ends = split(field.node().text, ':');
  const auto is_number = [](const std::string& end) { return parse_integer(end).has_value(); };
  if (!field.is(Kind::kScalar) || ends.size() > 2 || !std::ranges::all_of(ends, is_number))
    field.expected("a whole number, or a range such as 2:4");
  const auto fewest = static_cast<int>(field.with_text(ends.front()).integer(1, kMaxNodes));
  const auto most = static_cast<int>(field.with_text(ends.back()).integer(1, kMaxNodes));
  if (fewest > most) field.expected("MIN:MAX, with the smaller number first");
  job.nodes = most;
  if (fewest < most) job.min_nodes = fewest;
}

void read_shape(const Field& root, const JobDefaults& defaults, JobSpec& job) {
  if (const auto workers = root["workers_per_node"]) {
    job.workers_per_node = read_workers(*workers, [&](const char* name) {
      const char* value = variable(job, defaults, name);
      return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
    });
    job.counts_workers = parse_integer(workers->node().text).has_value();
  }
  if (const auto nodes = root["nodes"]) read_nodes(*nodes, job);
  if (const auto rendezvous = root["rendezvous"])
    job.rendezvous = read_rendezvous(*rendezvous, job.nodes);
  if (const auto role = root["role"]) job.role = as_utf8(read_name(*role));
  if (const auto binding = root["numa_binding"])
    job.numa_binding = binding->choice({"none", "node", "socket", "exclusive", "core-complex"});
  if (const auto is_virtual = root["virtual_local_rank"])
    job.virtual_local_rank = is_virtual->boolean();
}

// Names the cause, if the program was not found because the job is written for a shell.
void explain_missing_program(const Field& root, const Field& command, const JobDefaults& defaults,
                             const JobSpec& job) {
  const std::string advice = shell_advice(command, search_of(job, defaults), job.restart.standby);
  if (!advice.empty() && std::ranges::count(job.command, "torchrun") > 0) refuse_torchrun(command);
  fail_if_advised(command, advice);
  const auto env = root["env"];
  const auto path = env ? (*env)["PATH"] : std::nullopt;
  if (std::error_code ignored; !path ||
                               job.command.front().find_first_of("/ =") != std::string::npos ||
                               exists(job.workdir / job.command.front(), ignored))
    return;
  const std::string cause = unexpanded_in_variable("PATH", *path, defaults.inherited);
  command.fail(fmt::format("{} was not found on PATH, which env.PATH replaces{}",
                           in_quotes(without_value(job.command.front())),
                           cause.empty() ? "" : ". That " + cause));
}

void locate(const Field& root, const Field& command, const JobDefaults& defaults, JobSpec& job) {
  const auto& folder = root.node().place.source->folder;
  const auto workdir = root["workdir"];
  const auto runs_dir = root["runs_dir"];
  job.workdir = workdir ? workdir->path() : weakly_canonical(folder);
  job.runs_dir = runs_dir ? runs_dir->path() : defaults.runs_dir;
  if (job.runs_dir.empty()) job.runs_dir = weakly_canonical(folder) / "ddpd-runs";

  std::error_code ignored;
  if (workdir && !is_directory(job.workdir, ignored)) {
    fail_if_advised(*workdir, unexpanded_in_path(*workdir));
    workdir->fail(in_quotes(job.workdir.string()) + " is not a folder");
  }
  const auto [program, problem] =
      find_program(job.command.front(), job.workdir, search_of(job, defaults).path);
  if (program.empty()) {
    explain_missing_program(root, command, defaults, job);
    command.fail(in_quotes(without_value(job.command.front())) + " " + problem);
  }
  job.program = program;
}

}  // namespace

void require_known_version(const Field& root) {
  if (const auto version = root["version"]; version && parse_integer(version->text()) != kJobFormat)
    version->expected(fmt::format("{} for this release of ddpd", kJobFormat));
}

JobSpec read_job(const NodePtr& document, const JobDefaults& defaults) {
  const Field root(document, "");
  require_known_version(root);
  root.allow_keys(
      {"name",        "command",    "workdir", "env",          "workers_per_node",   "nodes",
       "backend",     "rendezvous", "role",    "numa_binding", "virtual_local_rank", "hook",
       "script_hook", "restart",    "keep",    "stop_grace",   "stop_signals",       "stall",
       "guard",       "console",    "logs",    "metrics",      "runs_dir",           "version"});
  const auto command = root["command"];
  if (!command) root.fail("has no command; add one, such as `command: [python, train.py]`");

  JobSpec job{.name = fitting_name(defaults.name), .command = read_command(*command, defaults)};
  if (const auto name = root["name"]) job.name = read_name(*name);
  if (const auto env = root["env"]) job.env = read_env(*env);
  read_shape(root, defaults, job);
  if (const auto backend = root["backend"]) job.backend = backend->choice({"auto", "gloo", "nccl"});
  job.hook_spec = read_hook_spec(root);
  if (const auto restart = root["restart"]) job.restart = read_restart(*restart, job.command);
  if (const auto keep = root["keep"]) job.keep = read_keep(*keep);
  if (const auto grace = root["stop_grace"]) job.stop_grace = grace->duration();
  if (const auto signals = root["stop_signals"]) job.stop_signals = read_stop_signals(*signals);
  if (const auto stall = root["stall"]) job.stall = read_stall(*stall);
  if (const auto guard = root["guard"]) job.guard = read_guard(*guard);
  if (const auto console = root["console"]) job.console = read_console(*console);
  if (const auto logs = root["logs"]) job.logs = read_logs(*logs);
  if (const auto metrics = root["metrics"]) job.metrics = read_metrics(*metrics);
  locate(root, *command, defaults, job);
  return job;
}

std::vector<std::string> warnings_about(const JobSpec& job, const NodePtr& document,
                                        const JobDefaults& defaults) {
  const Field root(document, "");
  // The job.yaml in a run's folder gets no warnings: they were printed when that run began.
  std::error_code ignored;
  if (root["version"] && equivalent(document->place.source->folder / "..", job.runs_dir, ignored))
    return {};

  std::vector<std::string> warnings;
  const auto warn = [&warnings](const Field& field, const std::string& advice) {
    if (!advice.empty()) warnings.push_back(field.message(advice));
  };
  if (const auto command = root["command"])
    warn(*command, shell_advice(*command, search_of(job, defaults), job.restart.standby));
  if (const auto env = root["env"]) {
    Environment known = job.env;
    known.insert(defaults.inherited.begin(), defaults.inherited.end());
    for (const auto& [name, value] : env->entries())
      warn(value, unexpanded_in_variable(name, value, known));
  }
  warn_of_unexpanded_paths(
      root, {"workdir", "runs_dir", "metrics.discovery_dir", "keep.dir", "rendezvous.secret_file"},
      warnings);
  return warnings;
}

NodePtr load_with_overrides(const std::filesystem::path& file,
                            const std::vector<std::string>& overrides) {
  NodePtr document = load_document(file);
  // An empty file becomes a map here, so that its folder stays the job's under any --set.
  if (document->kind == Kind::kEmpty)
    document = std::make_shared<Node>(Kind::kMap, document->place);
  for (const std::string& assignment : overrides) document = with_override(document, assignment);
  return document;
}

}  // namespace ddpd::config
