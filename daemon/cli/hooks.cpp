// The commands that list the hooks and build them.

#include <fmt/ranges.h>
#include <unistd.h>

#include "common/text.hpp"
#include "common/unique_fd.hpp"
#include "common/usage_error.hpp"
#include "config/auto_hook.hpp"
#include "config/hook_reader.hpp"
#include "config/host.hpp"
#include "daemon/cli/commands.hpp"
#include "daemon/process/install_paths.hpp"
#include "protocol/keeper.hpp"

namespace ddpd::cli {

int hooks() {
  std::string text;
  for (const catalog::Entry& hook : catalog::kHooks) {
    text += fmt::format("{} ({}{})\n  {}\n", hook.name, hook.name == "python" ? "may be " : "",
                        hook.lossy ? "lossy" : "lossless", hook.summary);
    for (const catalog::Option& option : hook.options) {
      text +=
          fmt::format("    {}: {}{}. {}\n", option.name, config::range_of(option),
                      option.fallback.empty() ? "" : fmt::format(" (default {})", option.fallback),
                      option.help);
    }
  }
  // It is set apart, since programs read each entry above as a hook that workers can run.
  text += fmt::format(
      "\n`auto` tries hooks on the running job, and keeps the fastest. Its options are:\n"
      "  allow: a list of {}. The lossy hooks that it may try; by default none.\n"
      "  max_error: 0 to 1. It leaves a hook whose compression error passes this.\n",
      fmt::join(config::AutoHook::kAllowable, " | "));
  return print(text);
}

// Only the interpreter knows its torch, so the work is done there.
int build_hooks(const std::string& python) {
  Environment environment = current_environment();
  const std::string wanted = python.empty() ? config::default_python(environment) : python;
  const config::FoundProgram found =
      config::find_program(wanted, std::filesystem::current_path(), environment["PATH"]);
  if (found.program.empty())
    throw UsageError("--python: " + in_quotes(wanted) + " " + found.problem);
  std::vector<std::string> words{found.program, InstallPaths().hook_builder()};
  return checked(::execv(found.program.c_str(), keeper::pointers_to(words).data()),
                 "cannot run " + in_quotes(wanted));
}

}  // namespace ddpd::cli
