#include "config/daemon_reader.hpp"
#include "daemon/commands/commands.hpp"
#include "daemon/service/service.hpp"

namespace ddpd::commands {

int serve(const FileArguments& arguments) {
  Service([arguments] { return config::read_daemon(arguments.document()); }).run();
  return 0;
}

}  // namespace ddpd::commands
