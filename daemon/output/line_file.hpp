#pragma once

#include <filesystem>

#include "config/daemon_spec.hpp"
#include "daemon/output/console.hpp"

namespace ddpd {

/// x.log for age 0, then x.log.1, x.log.2, and so on.
inline std::string rotated_name(const std::filesystem::path& log, int age) {
  return log.string() + (age == 0 ? "" : "." + std::to_string(age));
}

/// A file that grows by whole lines, written by the disk's Outbox. It and its folder are made in
/// the background. A failed write is logged once and counted, and later ones are tried again.
class LineFile {
 public:
  LineFile(Outbox& disk, Outbox::Lane lane, std::filesystem::path path, DropCount dropped,
           LogRotation rotation = {});
  LineFile(const LineFile&) = delete;
  LineFile& operator=(const LineFile&) = delete;
  ~LineFile();

  void append(std::string lines);

 private:
  struct File;

  Outbox& disk_;
  Outbox::Lane lane_;
  DropCount dropped_;
  std::shared_ptr<File> file_;
};

}  // namespace ddpd
