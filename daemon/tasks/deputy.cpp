#include "daemon/tasks/deputy.hpp"

#include <sys/wait.h>

#include <list>
#include <thread>

#include "common/files.hpp"
#include "daemon/control/socket.hpp"
#include "daemon/keeper/protocol.hpp"
#include "daemon/launch/children.hpp"
#include "daemon/tasks/fellow.hpp"

namespace ddpd::tasks {
namespace {

UniqueFd wait_for_first_task(const JobSpec& job, const Site& site) {
  for (const Time start = Clock::now();;) {
    try {
      UniqueFd socket = connect_to_first_task(site);
      if (control::peer_of(socket.get()) == ::geteuid()) return socket;
      throw std::runtime_error("another user holds the socket of this node's first task");
    } catch (const std::system_error& error) {
      const Duration waited = Clock::now() - start;
      if (waited > job.rendezvous.timeout)
        throw std::runtime_error("after " + exact(job.rendezvous.timeout) + ", " + error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(2) + (waited / 50));
    }
  }
}

class Deputy {
 public:
  Deputy(const JobSpec& job, const Site& site)
      : rank_(site.rank),
        socket_(wait_for_first_task(job, site)),
        watch_(loop_, socket_.get(), [this] { receive(); }) {
    const UniqueFd file = file_in_memory(
        "ddpd-task", Introduction::of(job, site, children_.original_open_files()).encode());
    send_packet(socket_.get(), {Packet::Kind::kHello}, {{0, file.get()}});

    // The first task gets every signal that this one does, unless somebody aims at this one alone.
    std::set<int> stopping = job.stop_signals;
    stopping.insert({SIGINT, SIGTERM, SIGQUIT});
    for (const int signal : kOutsideSignals) {
      handlers_.emplace_back(loop_, signal, [this, signal, stops = stopping.contains(signal)] {
        if (stops) send_packet(socket_.get(), {.kind = Packet::Kind::kStop, .value = signal});
      });
    }
  }

  int run() {
    loop_.run();
    if (!exit_code_)
      throw std::runtime_error("this node's first task has gone, and the job with it");
    return *exit_code_;
  }

 private:
  void receive() {
    while (const auto received = receive_packet(socket_.get())) {
      const Packet& packet = received->packet;
      if (packet.kind == Packet::Kind::kStart) start(packet.id, received->descriptors);
      if (packet.kind == Packet::Kind::kWake && pids_.contains(packet.id))
        children_.wake(pids_[packet.id]);
      if (packet.kind == Packet::Kind::kEnd) exit_code_ = packet.value;
    }
    if (errno != EAGAIN || exit_code_) loop_.stop();
  }

  void start(int id, const std::map<int, UniqueFd>& received) {
    std::map<int, int> descriptors;
    for (const auto& [number, fd] : received) descriptors[number] = fd.get();
    const auto on_exit = [this, id](int status) {
      pids_.erase(id);
      send_packet(socket_.get(), {Packet::Kind::kKeeperExit, id, status});
    };
    try {
      const pid_t pid = children_.start_with(std::to_string(rank_), descriptors, on_exit);
      pids_[id] = pid;
    } catch (const std::system_error& error) {
      ::dprintf(descriptors[STDERR_FILENO], "ddpd: %s\n", error.what());
      on_exit(W_EXITCODE(126, 0));
    }
  }

  int rank_;
  EventLoop loop_;
  Children children_{loop_, Layout(), -1};
  UniqueFd socket_;
  Watch watch_;
  std::list<SignalHandler> handlers_;
  std::map<int, pid_t> pids_;
  std::optional<int> exit_code_;
};

}  // namespace

int serve_first_task(const JobSpec& job, const Site& site) { return Deputy(job, site).run(); }

}  // namespace ddpd::tasks
