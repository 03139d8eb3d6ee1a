#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <string_view>

namespace ddpd {

using Environment = std::map<std::string, std::string>;

inline Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

}  // namespace ddpd
