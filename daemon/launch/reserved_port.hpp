#pragma once

#include "common/unique_fd.hpp"

namespace ddpd {

/// A free TCP port that the kernel gives to nobody else while this lives, but on which a worker can
/// still listen with SO_REUSEADDR, as c10d's store does. So two jobs never pick the same one.
class ReservedPort {
 public:
  ReservedPort();
  int number() const { return number_; }

 private:
  UniqueFd socket_;
  int number_ = 0;
};

}  // namespace ddpd
