#pragma once

#include <memory>

#include "common/sealed_memory.hpp"
#include "metrics/export/region_reader.hpp"

namespace ddpd {

/// The memory that the daemon shares with one worker, for one attempt. It has the worker's own
/// region, and one for each rank that the worker has started itself, as with mp.spawn.
class WorkerRegions {
 public:
  /// Throws std::system_error.
  explicit WorkerRegions(int world_size = 1);

  const SealedMemory& memory() const { return memory_; }
  void set_world_size(int world_size) { own_region().world_size = world_size; }
  RegionReader& own() { return own_; }

  class Spawned {
   public:
    Spawned(region::Region* mapped, int fd, size_t offset);

    RegionReader& reader() { return reader_; }
    /// Whether a process with this rank is alive.
    bool is_up() const;

   private:
    std::shared_ptr<region::Region> mapping_;
    RegionReader reader_;
    int fd_;
    size_t offset_;
  };

  /// Returns the spawned ranks so far, by rank.
  std::map<int, Spawned>& spawned();

 private:
  region::Region& own_region() const { return *static_cast<region::Region*>(memory_.data()); }

  SealedMemory memory_{"ddpd-metrics", sizeof(region::Region)};
  RegionReader own_{own_region()};
  std::map<int, Spawned> spawned_;
  size_t entries_read_ = 0;
};

}  // namespace ddpd
