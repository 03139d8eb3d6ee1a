#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <span>

#include "common/usage_error.hpp"
#include "daemon/commands/commands.hpp"

namespace ddpd {
namespace {

constexpr int kBadUsage = 2;

void prepare_process() {
  // A closed stream's number would otherwise go to the next file that is opened.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  // Both become errors of the write that caused them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Each thread that answered a scrape would otherwise keep a heap of its own.
  ::mallopt(M_ARENA_MAX, 1);
}

// Every user of the host can see a command line.
void hide_secrets(std::span<char*> words) {
  constexpr std::array kKeys{"env.", "env=", "metrics.push=", "metrics="};
  for (char* word : words) {
    std::string_view rest = word;
    if (rest.starts_with("--set=")) rest.remove_prefix(std::strlen("--set="));
    if (std::ranges::none_of(kKeys, [rest](const char* key) { return rest.starts_with(key); }))
      continue;
    if (const size_t equals = rest.find('='); equals != std::string_view::npos)
      std::fill_n(word + (rest.data() - word) + equals + 1, rest.size() - equals - 1, '*');
  }
}

// Declares the commands. Only one of them runs, so they share their variables.
class CommandLine {
 public:
  explicit CommandLine(CLI::App& app) : app_(app) {
    declare_daemons();
    declare_descriptions();
    declare_clients();
  }

  /// torchrun's flags are read first, since a script's own arguments may look like anything.
  void parse(std::vector<std::string> words) {
    if (const auto found = takes_job_.find(words.empty() ? "" : words.front());
        found != takes_job_.end()) {
      words = file_.take_from({words.begin() + 1, words.end()}, [&found](const std::string& name) {
        const CLI::Option* option = found->second->get_option_no_throw(name);
        return option != nullptr ? std::optional(option->get_expected_min() > 0) : std::nullopt;
      });
      words.insert(words.begin(), found->first);
    }
    std::ranges::reverse(words);
    app_.parse(words);
  }

  int exit_code() const { return exit_code_; }

 private:
  CLI::App* add(const char* name, const char* help, const std::function<int()>& action) {
    return app_.add_subcommand(name, help)->callback([this, action] { exit_code_ = action(); });
  }

  CLI::App* with_file(CLI::App* command, const char* name, const char* help) {
    command->add_option(name, file_.file, help)->required();
    command->add_option("--set", file_.overrides, "Overrides a key, such as restart.max=3")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    return command;
  }

  CLI::App* with_file_or_script(
      CLI::App* command, const char* help = "A job's file; or a script, and then its arguments") {
    takes_job_[command->get_name()] = with_file(command, "JOB.yaml|SCRIPT", help);
    command->add_option("--hook", file_.hook, "Overrides the key `hook`")->type_name("HOOK");
    std::string flags;
    for (const config::TorchrunFlag& flag : config::torchrun_flags()) (flags += " --") += flag.name;
    return command->footer(
        "It also takes torchrun's flags and their PET_ variables, and refuses those that it cannot "
        "honour:" +
        flags);
  }

  CLI::App* with_socket(CLI::App* command) {
    command
        ->add_option("--socket", target_.socket, "The daemon's socket; by default it is looked for")
        ->type_name("PATH")
        ->envname("DDPD_SOCKET");
    return command;
  }

  CLI::App* with_job(CLI::App* command,
                     const char* help = "The job's name; by default the only live one") {
    command->add_option("JOB", target_.job, help);
    return with_socket(command);
  }

  void declare_daemons() {
    with_file_or_script(add("run", "Runs one job in the foreground",
                            [this] { return commands::run(file_, target_.socket); }))
        ->add_option("--socket", target_.socket, "Where to put the control socket")
        ->type_name("PATH");
    with_file(add("serve", "Runs the service: many jobs, one metrics endpoint",
                  [this] { return commands::serve(file_); }),
              "DAEMON.yaml", "The service's file");

    CLI::App* compare =
        with_file_or_script(add("compare", "Runs a job briefly under several hooks", [this] {
          return commands::compare(file_, hooks_, steps_, as_json_);
        }));
    compare->get_option("--hook")->group("");  // known only so that it can be refused
    compare->add_option("--hooks", hooks_, "Such as 'allreduce,fp16,{name: powersgd, rank: 8}'")
        ->required();
    compare->add_option("--steps", steps_, "How many to time under each hook")
        ->check(CLI::Range(5, 1'000'000))
        ->capture_default_str();
    compare->add_flag("--json", as_json_, "As JSON, with times in seconds");
  }

  void declare_descriptions() {
    with_file_or_script(add("check", "Validates a file, and prints what it resolves to",
                            [this] { return commands::check(file_); }),
                        "A job's file or a service's; or a script, and then its arguments");
    add("hooks", "Lists the hooks and their options", commands::hooks);
    add("build-hooks", "Builds the native hooks for an interpreter's torch",
        [this] { return commands::build_hooks(python_); })
        ->add_option("--python", python_, "By default the one that `ddpd run SCRIPT` takes")
        ->type_name("PATH");
    CLI::App* report =
        add("report", "Prints how a run ended, where its time went, and its latency table",
            [this] { return commands::report(file_.file, as_json_, page_); });
    report->add_option("RUN", file_.file, "A run's folder, such as ddpd-runs/latest")->required();
    report->add_option("--html", page_, "Writes a page with plots instead")->type_name("FILE");
    report->add_flag("--json", as_json_, "As JSON, with times in seconds");
  }

  void declare_clients() {
    CLI::App* submit = add("submit", "Hands a job to the service",
                           [this] { return commands::submit(file_, target_.socket, stays_); });
    with_socket(with_file_or_script(submit))
        ->add_flag("--wait", stays_, "Waits for its end, and exits with its code");

    CLI::App* status = add("status", "Lists the jobs, or one job's ranks",
                           [this] { return commands::status(target_, as_json_, stays_); });
    with_job(status, "A job's name; by default all")
        ->add_flag("--json", as_json_, "As JSON, with times in seconds");
    status->add_flag("-w,--watch", stays_, "Shows every rank, anew each second");

    CLI::App* logs = add("logs", "Prints a job's output",
                         [this] { return commands::logs(target_, stays_, ranks_); });
    with_job(logs)->add_flag("-f,--follow", stays_, "Goes on until the job ends");
    logs->add_option("--rank", ranks_, "Only this rank; may be repeated")->allow_extra_args(false);

    with_job(add("stop", "Stops a job, and waits for its end", [this] {
      return commands::stop(target_, kills_);
    }))->add_flag("--kill", kills_, "With no stop_grace");
    with_job(add("reload", "Makes a daemon read its files again, as SIGHUP does",
                 [this] { return commands::reload(target_); }),
             "A job of that daemon; by default the service");

    CLI::App* switch_hook = add("switch-hook", "Changes the hook of a running job", [this] {
      if (words_.size() == 2) target_.job = words_.front();
      return commands::switch_hook(target_, words_.back(), timeout_);
    });
    with_socket(switch_hook)
        ->add_option("JOB_AND_HOOK", words_,
                     "[JOB] HOOK, such as `resnet fp16` or `'{name: powersgd, rank: 8}'`")
        ->required()
        ->expected(1, 2);
    switch_hook->add_option("--timeout", timeout_, "How long the ranks may take to reach a step")
        ->capture_default_str();
  }

  CLI::App& app_;
  std::map<std::string, CLI::App*> takes_job_;
  int exit_code_ = kBadUsage;
  commands::JobArguments file_;
  commands::Target target_;
  std::vector<std::string> words_;
  std::vector<int> ranks_;
  std::string timeout_ = "60s";
  std::filesystem::path page_;
  std::string hooks_;
  std::string python_;
  int steps_ = 30;
  bool as_json_ = false;
  bool stays_ = false;
  bool kills_ = false;
};

int dispatch(int argc, char** argv) {
  CLI::App app("Launches PyTorch DDP workers, and measures their gradient communication.", "ddpd");
  app.set_version_flag("--version", "ddpd " DDPD_VERSION);
  app.require_subcommand(0, 1);
  CommandLine commands(app);
  std::vector<std::string> words(argv + 1, argv + argc);
  hide_secrets({argv + 1, argv + argc});
  try {
    commands.parse(std::move(words));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stderr);
  return commands.exit_code();
}

}  // namespace
}  // namespace ddpd

int main(int argc, char** argv) {
  int exit_code = 1;
  try {
    ddpd::prepare_process();
    exit_code = ddpd::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddpd: error: %s\n", error.what());
    if (dynamic_cast<const ddpd::UsageError*>(&error) != nullptr) exit_code = ddpd::kBadUsage;
  }
  // A thread may be stuck in a write, and must not see the destructors of statics run.
  std::fflush(nullptr);
  std::_Exit(exit_code);
}
