#include "daemon/commands/job_arguments.hpp"

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "config/daemon_reader.hpp"
#include "config/overrides.hpp"

namespace ddpd::commands {
namespace {

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && config::parse_integer(value).value_or(0) != 0;
}

// A job's file may have any name, and be a pipe.
bool is_script(const std::filesystem::path& word, bool has_flags, bool says_so) {
  const std::string extension = lower_case(word.extension().string());
  if (says_so || extension == ".py") return true;
  const bool looks_like_job = extension == ".yaml" || extension == ".yml" || extension == ".json";
  if (std::error_code ignored; is_switched_on("PET_MODULE") || is_switched_on("PET_NO_PYTHON"))
    return !looks_like_job || !exists(word, ignored);
  return has_flags && !looks_like_job;
}

std::string value_for(const config::TorchrunFlag& flag, const std::string& spelt,
                      const std::optional<std::string>& value) {
  if (flag.takes_value != value.has_value())
    throw UsageError(printable(spelt) + (value ? " takes no value" : " needs a value"));
  return value.value_or("1");
}

// "--name=value", or "-r3".
std::pair<std::string, std::optional<std::string>> name_and_value(const std::string& word) {
  const size_t end = word.starts_with("--") ? word.find('=') : 2;
  if (end >= word.size()) return {word, std::nullopt};
  return {word.substr(0, end), word.substr(word[end] == '=' ? end + 1 : end)};
}

using Word = std::vector<std::string>::const_iterator;

// Adds one of ddpd's options and its value to `rest`. Returns the last word that it took.
Word copy_own_option(Word word, Word end, bool takes_value, std::vector<std::string>& rest) {
  const auto [name, value] = name_and_value(*word);
  rest.push_back(*word);
  if (takes_value && !value && word + 1 != end) rest.push_back(*++word);
  // Or the next word, which may be a secret, would be shown as unexpected.
  if (name == "--set" && value.value_or(rest.back()).find('=') == std::string::npos)
    throw UsageError("--set takes KEY=VALUE as one word, as in --set workers_per_node=4");
  return word;
}

}  // namespace

std::vector<std::string> JobArguments::take_from(const std::vector<std::string>& words,
                                                 const OwnOptions& own) {
  std::vector<std::string> rest;
  bool has_file = false;
  bool is_told_of_script = false;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-') || *word == "-" || *word == "--") {
      if (word->starts_with("env.") && word->find('=') != std::string::npos)
        throw UsageError(in_quotes(without_value(*word)) + " needs a --set of its own");
      rest.push_back(*word);
      if (*word == "--" || std::exchange(has_file, true) ||
          !is_script(*word, !flags.empty(), is_told_of_script))
        continue;
      script.assign(word, words.end());
      break;
    }
    auto [name, value] = name_and_value(*word);
    const bool is_last = word + 1 == words.end();
    const std::optional<bool> takes_value = own(name);
    const config::TorchrunFlag* flag = takes_value ? nullptr : config::find_torchrun_flag(name);
    if (flag == nullptr && !takes_value)
      throw UsageError("neither ddpd nor torchrun has an option " + in_quotes(name));
    if (flag == nullptr) {
      word = copy_own_option(word, words.end(), takes_value == true, rest);
      continue;
    }
    if (flag->takes_value && !value && !is_last && !word[1].starts_with("--")) value = *++word;
    flags.set(*flag, value_for(*flag, name, value));
    is_told_of_script = is_told_of_script || flag->name == "module" || flag->name == "no-python";
  }
  return rest;
}

config::NodePtr JobArguments::document(bool prints_warnings) const {
  std::vector<std::string> warnings;
  config::NodePtr read = script.empty() ? config::load_with_overrides(file, {})
                                        : flags.job_of(script, current_environment(), warnings);
  if (script.empty() && read->kind == config::Kind::kMap && !config::describes_daemon(*read))
    read = flags.applied_to(read, current_environment(), warnings);
  if (!hook.empty())
    read = config::with_node(
        read, "hook",
        config::parse_document(hook, {"--hook", std::filesystem::current_path(), false}));
  for (const std::string& assignment : overrides) read = config::with_override(read, assignment);
  for (const std::string& warning : warnings) {
    if (prints_warnings) std::fprintf(stderr, "ddpd: warning: %s\n", warning.c_str());
  }
  return read;
}

// A module's name is whole, since its dots part no extension.
config::JobDefaults JobArguments::defaults() const {
  return {script.empty() || file.extension() == ".py" ? file.stem() : file.filename()};
}

}  // namespace ddpd::commands
