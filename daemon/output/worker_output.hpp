#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "common/unique_fd.hpp"
#include "daemon/loop/event_loop.hpp"
#include "daemon/output/line_file.hpp"
#include "daemon/output/line_splitter.hpp"

namespace ddpd {

struct OutputSinks {
  Console* console;  // null if output goes to the files alone
  Outbox& disk;
  LogRotation rotation;
  DropCount console_dropped = std::make_shared<std::atomic<uint64_t>>();
  DropCount disk_dropped = std::make_shared<std::atomic<uint64_t>>();
};

/// Carries one worker's stdout and stderr, by whole lines, to the console's and to its log file.
/// The console shows a progress bar once a second; the file has every redraw.
class WorkerOutput {
 public:
  /// `shown` has 1 for stdout and 2 for stderr, if the console is to have them.
  WorkerOutput(EventLoop& loop, const OutputSinks& sinks, std::string prefix, int shown,
               const std::filesystem::path& log);

  /// The pipes of stdout and stderr. Call it once.
  void read_from(std::array<UniqueFd, 2> pipes);

  /// Takes what is in the pipes now, even if the sinks are busy.
  void drain();

  /// drain(), and also what has no line end.
  void finish();

  std::vector<std::string> last_lines() const { return {last_lines_.begin(), last_lines_.end()}; }

 private:
  struct Stream {
    int console_fd;
    UniqueFd pipe;
    std::optional<Watch> watch;
    LineSplitter splitter;
    bool has_news = false;
  };

  bool is_shown(const Stream& stream) const {
    return sinks_.console != nullptr && (shown_ & stream.console_fd) != 0;
  }
  void on_readable(Stream& stream);
  size_t read_some(Stream& stream);
  void forward(Stream& stream, const std::function<void(const LineSplitter::Emit&)>& split);
  void wait_for(Watch::Interest interest);
  void show_progress();

  EventLoop& loop_;
  OutputSinks sinks_;
  std::string prefix_;
  int shown_;
  LineFile log_;
  std::array<Stream, 2> streams_{Stream{STDOUT_FILENO}, Stream{STDERR_FILENO}};
  std::deque<std::string> last_lines_;
  Timer resume_;
  Timer redraw_;
};

}  // namespace ddpd
