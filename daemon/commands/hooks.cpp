#include <fmt/format.h>

#include "config/hook_reader.hpp"
#include "daemon/commands/commands.hpp"

namespace ddpd::commands {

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
  return print(text);
}

}  // namespace ddpd::commands
