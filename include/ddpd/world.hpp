#pragma once

namespace ddpd {

struct World {
  int world_size;
  int rank;
};

struct RankAndWorldSize {
  int rank;
  int world_size;
};

}  // namespace ddpd
