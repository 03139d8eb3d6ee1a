#pragma once

#include <filesystem>

namespace ddpd {

/// Where the daemon's other parts are, relative to its own program.
class Layout {
 public:
  /// Throws if they are not there.
  Layout();

  std::filesystem::path keeper() const { return private_ / "keeper"; }
  std::filesystem::path server() const { return private_ / "server"; }
  std::filesystem::path courier() const { return private_ / "courier"; }
  std::filesystem::path python_courier() const { return private_ / "courier.py"; }
  std::filesystem::path server_finder() const { return private_ / "server.py"; }
  std::filesystem::path hook_builder() const { return private_ / "build_hooks.py"; }
  std::filesystem::path pusher() const { return private_ / "pusher.so"; }

  /// The folders that go on a worker's PYTHONPATH: the start-up shim's and the package's.
  std::filesystem::path startup() const { return private_ / "startup"; }
  std::filesystem::path python() const { return private_ / "python"; }

 private:
  std::filesystem::path private_;
};

}  // namespace ddpd
