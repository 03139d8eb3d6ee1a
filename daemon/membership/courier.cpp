#include "daemon/membership/courier.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/signals.hpp"
#include "common/text.hpp"

namespace ddpd::cluster {
namespace {

// Of a courier that has stopped reading. The nodes then miss their beats, and act on that.
constexpr size_t kMostUnsentBytes = 64 << 20;

constexpr off_t kMostErrorBytes = 64 << 10;

}  // namespace

Courier::Courier(Services& services, keeper::Launch launch, const Address& store,
                 const std::string& inbox, Duration patience, int listening, Listener listener)
    : listener_(std::move(listener)),
      errors_(checked(::memfd_create("ddpd-courier", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                      "memfd_create")) {
  // It cannot grow, whatever c10d has to say of strangers at its port in a month.
  checked(::ftruncate(errors_.get(), kMostErrorBytes), "ftruncate");
  ::fcntl(errors_.get(), F_ADD_SEALS, F_SEAL_GROW);
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  socket_.reset(ends[0]);
  const UniqueFd theirs(ends[1]);

  std::map<int, int> descriptors{
      {STDIN_FILENO, theirs.get()}, {STDOUT_FILENO, theirs.get()}, {STDERR_FILENO, errors_.get()}};
  launch.arguments.insert(
      launch.arguments.end(),
      {store.host, std::to_string(store.port), inbox,
       std::to_string(std::chrono::ceil<std::chrono::seconds>(patience).count())});
  if (listening >= 0) {
    descriptors[keeper::kStoreFd] = listening;
    launch.arguments.push_back(std::to_string(keeper::kStoreFd));
  }
  launch.ignored_signals = {kOutsideSignals.begin(), kOutsideSignals.end()};
  launch.keeps_file_limit = true;
  process_.emplace(
      services.loop, services.children, std::move(launch), "courier", std::move(descriptors),
      KeptProcess::Listener{.on_start = [](pid_t) {},
                            .on_unhandled = [](int) {},
                            .on_exit = [this](int status, Time) { wait_status_ = status; },
                            .on_gone =
                                [this] {
                                  while (read_some()) {
                                  }
                                  const auto on_end = listener_.on_end;
                                  on_end(last_words());
                                }});
  watch_.emplace(services.loop, socket_.get(), [this] {
    write_some();
    read_some();
  });
}

void Courier::send(const std::string& inbox, const Json& message) {
  if (unsent_.size() > kMostUnsentBytes) return;
  ((unsent_ += inbox) += ' ') += dump(message);
  if (watch_) watch_->wait_for(Watch::kBoth);
}

void Courier::hang_up() {
  is_hanging_up_ = true;
  write_some();
}

void Courier::write_some() {
  const ssize_t size = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (size >= 0 || errno != EAGAIN) unsent_.erase(0, size >= 0 ? size : unsent_.size());
  if (!unsent_.empty()) return;
  if (watch_) watch_->wait_for(Watch::kReading);
  if (is_hanging_up_) ::shutdown(socket_.get(), SHUT_WR);
}

bool Courier::read_some() {
  std::array<char, 32768> chunk;
  const ssize_t size = ::read(socket_.get(), chunk.data(), chunk.size());
  if (size == 0 || (size < 0 && errno != EAGAIN)) watch_.reset();
  if (size <= 0) return false;
  splitter_.feed({chunk.data(), chunk.data() + size}, [this](std::string_view line, char /*end*/) {
    line.empty() ? listener_.on_connected() : listener_.on_message(line);
  });
  return true;
}

std::string Courier::last_words() const {
  if (WIFSIGNALED(wait_status_))
    return "the store's process was killed by " + signal_name(WTERMSIG(wait_status_));
  std::string text(kMostErrorBytes, '\0');
  text.resize(std::max<ssize_t>(0, ::pread(errors_.get(), text.data(), text.size(), 0)));
  const std::string_view said = trimmed(std::string_view(text).substr(0, text.find('\0')));
  return printable(said.substr(said.rfind('\n') + 1).substr(0, 500));
}

}  // namespace ddpd::cluster
