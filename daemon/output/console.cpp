#include "daemon/output/console.hpp"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "common/files.hpp"

namespace ddpd {
namespace {

constexpr std::chrono::seconds kPatience{3};

void post(Outbox& outbox, Outbox::Lane lane, int fd, std::string lines, const DropCount& dropped) {
  const auto drop = [dropped, count = std::ranges::count(lines, '\n')] {
    if (dropped) *dropped += count;
  };
  const size_t bytes = lines.capacity();
  const bool queued = outbox.post(lane, bytes, [fd, drop, lines = std::move(lines)] {
    try {
      write_all(fd, lines);
    } catch (const std::system_error&) {
      drop();
    }
  });
  if (!queued) drop();
}

bool streams_are_one_file() {
  struct stat out{};
  struct stat err{};
  ::fstat(STDOUT_FILENO, &out);
  ::fstat(STDERR_FILENO, &err);
  return out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

std::string_view label_of(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return "error: ";
  return level == spdlog::level::warn ? "warning: " : "";
}

// systemd names the stream that it has connected to the journal.
bool goes_to_journal() {
  const char* journal = std::getenv("JOURNAL_STREAM");
  struct stat err{};
  return journal != nullptr && ::fstat(STDERR_FILENO, &err) == 0 &&
         fmt::format("{}:{}", err.st_dev, err.st_ino) == journal;
}

// The journal has the program's name already, and takes each line's priority from its start.
std::string format_message(const spdlog::details::log_msg& message, bool for_journal) {
  std::string text =
      fmt::format("{}{}{}{}\n", message.logger_name, message.logger_name.size() > 0 ? ": " : "",
                  label_of(message.level), message.payload);
  if (!for_journal) return "ddpd: " + text;
  int priority = message.level >= spdlog::level::err ? LOG_ERR : LOG_INFO;
  if (message.level == spdlog::level::warn) priority = LOG_WARNING;
  std::istringstream lines(std::exchange(text, {}));
  for (std::string line; std::getline(lines, line);)
    text += fmt::format("<{}>{}\n", priority, line);
  return text;
}

class OutboxSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit OutboxSink(std::shared_ptr<Outbox> outbox) : outbox_(std::move(outbox)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    post(*outbox_, Outbox::Lane::kReserved, STDERR_FILENO, format_message(message, for_journal_),
         nullptr);
  }
  void flush_() override {}

  std::shared_ptr<Outbox> outbox_;
  bool for_journal_ = goes_to_journal();
};

}  // namespace

Console::Console() : err_(streams_are_one_file() ? out_ : std::make_shared<Outbox>()) {
  const auto sink = std::make_shared<OutboxSink>(err_);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("", sink));
}

Console::~Console() {
  out_->flush(kPatience);
  err_->flush(kPatience);
}

Outbox& Console::outbox_of(int fd) const { return fd == STDOUT_FILENO ? *out_ : *err_; }

void Console::print(int fd, std::string lines, const DropCount& dropped) {
  post(outbox_of(fd), Outbox::Lane::kBulk, fd, std::move(lines), dropped);
}

void Console::announce(int fd, std::string lines) {
  post(outbox_of(fd), Outbox::Lane::kReserved, fd, std::move(lines), nullptr);
}

}  // namespace ddpd
