#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "common/usage_error.hpp"
#include "config/job_reader.hpp"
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

struct JobArguments {
  std::string file;
  std::vector<std::string> overrides;

  CLI::App* declare(CLI::App* command) {
    command->add_option("JOB.yaml", file, "The job's file")->required();
    command->add_option("--set", overrides, "Overrides a key, such as restart.max=3")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    return command;
  }

  JobSpec load() const { return config::load_job(file, overrides); }
};

int dispatch(int argc, char** argv) {
  CLI::App app("Launches PyTorch DDP workers, and measures their gradient communication.", "ddpd");
  app.set_version_flag("--version", "ddpd " DDPD_VERSION);
  app.require_subcommand(0, 1);
  int exit_code = kBadUsage;

  JobArguments job;
  job.declare(app.add_subcommand("run", "Runs one job in the foreground"))->callback([&] {
    exit_code = commands::run(job.load());
  });
  job.declare(app.add_subcommand("check", "Validates a job, and prints what it resolves to"))
      ->callback([&] { exit_code = commands::check(job.load()); });
  app.add_subcommand("hooks", "Lists the hooks and their options")->callback([&] {
    exit_code = commands::hooks();
  });

  std::string run_folder;
  bool as_json = false;
  CLI::App* report = app.add_subcommand("report", "Prints how a run ended, and its latency table");
  report->add_option("RUN", run_folder, "A run's folder, such as ddpd-runs/latest")->required();
  report->add_flag("--json", as_json, "As JSON, with times in seconds");
  report->callback([&] { exit_code = commands::report(run_folder, as_json); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stderr);
  return exit_code;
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
