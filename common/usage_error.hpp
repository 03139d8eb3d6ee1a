#pragma once

#include <stdexcept>

namespace ddpd {

/// Input that the user has to correct. The message is complete, and the program exits 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ddpd
