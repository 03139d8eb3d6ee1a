#include <unistd.h>

#include "common/text.hpp"
#include "common/unique_fd.hpp"
#include "common/usage_error.hpp"
#include "config/host.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/keeper/protocol.hpp"
#include "daemon/launch/layout.hpp"

namespace ddpd::commands {

// Only the interpreter knows its torch, so the work is done there.
int build_hooks(const std::string& python) {
  Environment environment = current_environment();
  const std::string wanted = python.empty() ? config::default_python(environment) : python;
  const config::Lookup found =
      config::find_program(wanted, std::filesystem::current_path(), environment["PATH"]);
  if (found.program.empty())
    throw UsageError("--python: " + in_quotes(wanted) + " " + found.problem);
  std::vector<std::string> words{found.program, Layout().hook_builder()};
  return checked(::execv(found.program.c_str(), keeper::pointers_to(words).data()),
                 "cannot run " + in_quotes(wanted));
}

}  // namespace ddpd::commands
