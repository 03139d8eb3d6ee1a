#include "config/daemon_reader.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/service/service.hpp"

namespace ddpd::commands {

int serve(const JobArguments& arguments) {
  Service([arguments] {
    return config::read_daemon(config::load_with_overrides(arguments.file, arguments.overrides));
  }).run();
  return 0;
}

}  // namespace ddpd::commands
