#include "daemon/output/worker_output.hpp"

#include <sys/ioctl.h>

namespace ddpd {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLastLines = 20;
constexpr size_t kLastLineBytes = 500;
constexpr Duration kPause = 1ms;
constexpr Duration kRedrawEvery = 1s;

}  // namespace

WorkerOutput::WorkerOutput(EventLoop& loop, const OutputSinks& sinks, std::string prefix, int shown,
                           const std::filesystem::path& log)
    : loop_(loop),
      sinks_(sinks),
      prefix_(std::move(prefix)),
      shown_(shown),
      log_(sinks.disk, Outbox::Lane::kBulk, log, sinks.disk_dropped, sinks.rotation),
      resume_(loop, [this] { wait_for(Watch::kReading); }),
      redraw_(loop, [this] { show_progress(); }) {}

void WorkerOutput::read_from(std::array<UniqueFd, 2> pipes) {
  for (size_t i = 0; i < streams_.size(); ++i) {
    Stream& stream = streams_[i];
    stream.pipe = std::move(pipes[i]);
    stream.watch.emplace(loop_, stream.pipe.get(), [this, &stream] { on_readable(stream); });
  }
}

void WorkerOutput::drain() {
  for (Stream& stream : streams_) {
    // Only so much: a descendant may go on writing for ever.
    int waiting = 0;
    if (stream.watch) ::ioctl(stream.pipe.get(), FIONREAD, &waiting);
    for (size_t size = 1; waiting > 0 && size > 0; waiting -= static_cast<int>(size))
      size = read_some(stream);
  }
}

void WorkerOutput::finish() {
  drain();
  for (Stream& stream : streams_)
    forward(stream, [&](const auto& emit) { stream.splitter.finish(emit); });
}

void WorkerOutput::on_readable(Stream& stream) {
  if ((is_shown(stream) && sinks_.console->is_busy()) || sinks_.disk.is_busy()) {
    wait_for(Watch::kNothing);
    resume_.once(kPause);
  } else {
    read_some(stream);
  }
}

size_t WorkerOutput::read_some(Stream& stream) {
  std::array<char, 32768> chunk;
  const ssize_t size = ::read(stream.pipe.get(), chunk.data(), chunk.size());
  if (size == 0) stream.watch.reset();
  if (size <= 0) return 0;
  forward(stream, [&](const auto& emit) {
    stream.splitter.feed({chunk.data(), chunk.data() + size}, emit);
  });
  stream.has_news = true;
  if (is_shown(stream) && !stream.splitter.progress().empty() && !redraw_.is_set())
    redraw_.once(kRedrawEvery);
  return size;
}

void WorkerOutput::forward(Stream& stream,
                           const std::function<void(const LineSplitter::Emit&)>& split) {
  std::string shown;
  std::string logged;
  split([&](std::string_view line, char end) {
    (logged += line) += end;
    if (end != '\n') return;
    ((shown += prefix_) += line) += end;
    if (line.empty()) return;
    if (last_lines_.size() == kLastLines) last_lines_.pop_front();
    last_lines_.emplace_back(line.substr(0, kLastLineBytes));
  });
  if (is_shown(stream) && !shown.empty())
    sinks_.console->print(stream.console_fd, std::move(shown), sinks_.console_dropped);
  if (!logged.empty()) log_.append(std::move(logged));
}

void WorkerOutput::wait_for(Watch::Interest interest) {
  for (Stream& stream : streams_) {
    if (stream.watch) stream.watch->wait_for(interest);
  }
}

void WorkerOutput::show_progress() {
  for (Stream& stream : streams_) {
    const std::string_view bar = stream.splitter.progress();
    if (!std::exchange(stream.has_news, false) || bar.empty() || !is_shown(stream)) continue;
    sinks_.console->print(stream.console_fd, prefix_ + std::string(bar) + '\n',
                          sinks_.console_dropped);
  }
}

}  // namespace ddpd
