#include "daemon/launch/kept_process.hpp"

#include <sys/socket.h>

#include "common/files.hpp"

namespace ddpd {

using keeper::Report;

KeptProcess::KeptProcess(EventLoop& loop, Starter& starter, keeper::Launch launch,
                         const std::string& title, std::map<int, int> descriptors,
                         Listener listener)
    : starter_(starter), listener_(std::move(listener)) {
  // In a file, because arguments would show the job's secrets to every user of the host.
  if (!launch.keeps_file_limit) launch.open_files = starter.original_open_files();
  const UniqueFd file = file_in_memory("ddpd-launch", launch.encode());
  descriptors[keeper::kLaunchFd] = file.get();
  keeper_ =
      starter.start(title, std::move(descriptors), [this](int status) { on_keeper_exit(status); });
  watch_.emplace(loop, keeper_.control.get(), [this] { receive(); });
}

void KeptProcess::send(keeper::Order order) const {
  if (!watch_) return;
  ::send(keeper_.control.get(), &order, sizeof order, MSG_NOSIGNAL | MSG_DONTWAIT);
  starter_.wake(keeper_.id);
}

void KeptProcess::receive() {
  while (watch_) {
    Report report{};
    const ssize_t size = ::recv(keeper_.control.get(), &report, sizeof report, 0);
    // A reset says that the keeper left an order unread. Its reports are still to come.
    if (size < 0 && (errno == EINTR || errno == ECONNRESET)) continue;
    if (size < 0 && errno == EAGAIN) return;
    if (size != sizeof report) {
      watch_.reset();
    } else if (report.kind == Report::Kind::kStarted) {
      listener_.on_start(report.value);
    } else if (report.kind == Report::Kind::kUnhandled) {
      listener_.on_unhandled(report.value);
    } else if (!std::exchange(exited_, true)) {
      listener_.on_exit(report.value, Time(Duration(report.monotonic_ns)));
    }
  }
}

void KeptProcess::on_keeper_exit(int wait_status) {
  receive();
  watch_.reset();
  keeper_.id = 0;
  if (!std::exchange(exited_, true)) listener_.on_exit(wait_status, Clock::now());
  const auto on_gone = listener_.on_gone;
  on_gone();
}

}  // namespace ddpd
