#include "daemon/tasks/fellow.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "common/digest.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"
#include "daemon/control/socket.hpp"

namespace ddpd::tasks {
namespace {

constexpr std::chrono::seconds kQuietWait{10};

}  // namespace

Introduction Introduction::of(const JobSpec& job, const Site& site, uint64_t open_files) {
  uint64_t digest = digest_of(job.plan.encode(), digest_of(job.name));
  for (const std::string& word : job.command) digest = digest_of(word + '\0', digest);
  for (const auto& [name, value] : job.env)
    digest = digest_of(value + '\0', digest_of(name, digest));
  return {site.task, site.rank, open_files, digest, current_environment()};
}

// Not JSON, since a variable need not be UTF-8.
std::string Introduction::encode() const {
  std::string encoded =
      fmt::format("{1}{0}{2}{0}{3}{0}{4}", '\0', task, rank, open_files, job_digest);
  for (const auto& [name, value] : environment)
    encoded += fmt::format("{0}{1}{0}{2}", '\0', name, value);
  return encoded;
}

Introduction Introduction::decode(std::string_view encoded) {
  const std::vector<std::string> words = split(encoded, '\0');
  Introduction read{std::stoi(words.at(0)), std::stoi(words.at(1)), std::stoull(words.at(2)),
                    std::stoull(words.at(3))};
  for (size_t i = 4; i + 1 < words.size(); i += 2) read.environment[words[i]] = words[i + 1];
  return read;
}

std::vector<std::unique_ptr<Fellow>> Fellow::gather(const JobSpec& job, const Site& site) {
  std::vector<std::unique_ptr<Fellow>> fellows(site.tasks - 1);
  if (fellows.empty()) return fellows;
  const UniqueFd listening = listen_for_deputies(site);
  const Time deadline = Clock::now() + job.rendezvous.timeout;
  const uint64_t digest = Introduction::of(job, site, 0).job_digest;
  if (!becomes_ready(listening.get(), POLLIN, std::min(deadline, Clock::now() + kQuietWait)))
    spdlog::warn(
        "waiting for ddpd in this node's other {} SLURM tasks; in the shell of `srun --pty`, give "
        "--standalone",
        fellows.size());
  size_t alike = 0;
  while (std::count(fellows.begin(), fellows.end(), nullptr) > 0 &&
         becomes_ready(listening.get(), POLLIN, deadline)) {
    UniqueFd socket(::accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket || control::peer_of(socket.get()) != ::geteuid() ||
        !becomes_ready(socket.get(), POLLIN, deadline))
      continue;
    auto hello = receive_packet(socket.get());
    if (!hello) continue;
    Introduction introduction =
        Introduction::decode(read_all(hello->descriptors[0].get(), SIZE_MAX));
    if (introduction.job_digest == digest) ++alike;
    auto& place = fellows.at(introduction.task - 1);
    place = std::make_unique<Fellow>(std::move(socket), std::move(introduction));
  }
  std::vector<size_t> missing;
  for (size_t i = 0; i < fellows.size(); ++i) {
    if (!fellows[i]) missing.push_back(i + 1);
  }
  if (!missing.empty())
    throw std::runtime_error(
        fmt::format("this node's tasks did not meet within {}; missing: SLURM_LOCALID {}",
                    exact(job.rendezvous.timeout), fmt::join(missing, ", ")));
  if (alike < fellows.size())
    throw UsageError(
        "this node's tasks differ in their job's name, command, env or hook; a worker can read "
        "RANK instead");
  return fellows;
}

void Fellow::listen(EventLoop& loop, Listener listener) {
  listener_ = std::move(listener);
  watch_.emplace(loop, socket_.get(), [this] { receive(); });
}

void Fellow::dismiss(int exit_code) const {
  send_packet(socket_.get(), {.kind = Packet::Kind::kEnd, .value = exit_code});
}

pid_t Fellow::start_with(const std::string& /*title*/, std::map<int, int> descriptors,
                         OnExit on_exit) {
  if (!send_packet(socket_.get(), {Packet::Kind::kStart, ++started_}, descriptors))
    throw std::system_error(errno, std::generic_category(), "cannot reach its task");
  keepers()[started_] = std::move(on_exit);
  return started_;
}

void Fellow::wake(pid_t id) { send_packet(socket_.get(), {Packet::Kind::kWake, id}); }

void Fellow::receive() {
  while (const auto received = receive_packet(socket_.get())) {
    const Packet& packet = received->packet;
    if (packet.kind == Packet::Kind::kKeeperExit) end_keeper(packet.id, packet.value);
    if (packet.kind == Packet::Kind::kStop) listener_.on_stop_signal(packet.value);
  }
  if (errno == EAGAIN) return;
  watch_.reset();
  listener_.on_lost();
  while (!keepers().empty()) end_keeper(keepers().begin()->first, SIGKILL);
}

void Fellow::end_keeper(pid_t id, int wait_status) {
  if (const auto keeper = keepers().extract(id); keeper && keeper.mapped())
    keeper.mapped()(wait_status);
}

}  // namespace ddpd::tasks
