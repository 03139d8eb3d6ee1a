#include "daemon/control/request.hpp"

#include "daemon/json/json.hpp"

namespace ddpd::control {

Request Request::parse(std::string_view line) {
  const Json json = parse_shallow(line);
  Request request{.command = json.at("command"),
                  .job = json.value("job", ""),
                  .with_ranks = json.value("ranks", false),
                  .kills = json.value("kill", false)};
  if (request.command == "switch-hook") {
    request.hook = json.at("hook");
    request.timeout = duration_in(json.value("timeout", 60.0));
  } else if (request.command == "submit") {
    request.yaml = json.at("yaml");
    request.environment = json.at("environment").get<Environment>();
  }
  for (const auto& [name, value] : request.environment) {
    if (name.find('=') != std::string::npos || (name + value).find('\0') != std::string::npos)
      throw Json::other_error::create(0, "a variable holds NUL, or its name holds =", nullptr);
  }
  return request;
}

}  // namespace ddpd::control
