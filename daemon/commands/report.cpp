#include "daemon/report/report.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>

#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/commands/commands.hpp"

namespace ddpd::commands {

int report(const std::filesystem::path& folder, bool as_json, const std::filesystem::path& page) {
  const RunRecord run = read_run(folder);
  if (!page.empty()) {
    // Not by a rename, since it may be /dev/stdout.
    const UniqueFd file(::open(page.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file)
      throw UsageError(fmt::format("--html: cannot write {}: {}", in_quotes(page.string()),
                                   std::strerror(errno)));
    write_all(file.get(), html_report(run));
    if (!as_json) return 0;
  }
  return print(as_json ? json_report(run) : text_report(run));
}

}  // namespace ddpd::commands
