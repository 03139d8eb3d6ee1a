#include "daemon/output/console.hpp"

#include <spdlog/sinks/callback_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>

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

std::string_view label_of(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return "error: ";
  return level == spdlog::level::warn ? "warning: " : "";
}

}  // namespace

Console::Console() {
  const auto sink = std::make_shared<spdlog::sinks::callback_sink_mt>(
      [outbox = outbox_](const spdlog::details::log_msg& message) {
        post(*outbox, Outbox::Lane::kReserved, STDERR_FILENO,
             fmt::format("ddpd: {}{}\n", label_of(message.level), message.payload), nullptr);
      });
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("ddpd", sink));
}

Console::~Console() { outbox_->flush(kPatience); }

void Console::print(int fd, std::string lines, const DropCount& dropped) {
  post(*outbox_, Outbox::Lane::kBulk, fd, std::move(lines), dropped);
}

void Console::announce(int fd, std::string lines) {
  post(*outbox_, Outbox::Lane::kReserved, fd, std::move(lines), nullptr);
}

}  // namespace ddpd
