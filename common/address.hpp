#pragma once

#include <string>

namespace ddpd {

struct Address {
  std::string host;
  int port = 0;

  std::string text() const {
    const bool is_v6 = host.find(':') != std::string::npos;
    return (is_v6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }

  bool operator==(const Address&) const = default;
};

}  // namespace ddpd
