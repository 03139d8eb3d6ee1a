// The store proxy relays one daemon's messages through a c10d store, since the daemon has no
// libtorch. It is installed as lib/ddpd/courier. worker/python/courier.py does the same for a torch
// that has no native build.
//
//   courier HOST PORT INBOX SECONDS [LISTENING_FD]
//
// Each line of stdin is a queue's name, a space and a message, which the proxy pushes to that
// queue. It prints an empty line once it is connected, and then a line for each message that
// arrives in the queue INBOX, or in the one that $DDPD_PRIVATE_QUEUE names. Given a descriptor, it
// hosts the store. It exits at the end of stdin, or with status 1 when the store is lost.
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <iostream>

#include "protocol/variables.hpp"

namespace {

constexpr std::chrono::milliseconds kMaxWait = std::chrono::days(20);  // poll() takes an int

// This is short because the daemon has just seen the port answer. If it no longer does, the store
// has moved.
constexpr std::chrono::seconds kConnectTimeout{3};

[[noreturn]] void exit_with_error(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  std::fprintf(stderr, "%s\n",
               from_torch != nullptr ? from_torch->what_without_backtrace() : error.what());
  std::_Exit(1);
}

void print(std::vector<uint8_t> message) {
  message.push_back('\n');
  std::fwrite(message.data(), 1, message.size(), stdout);
  std::fflush(stdout);
}

void deliver(const c10::intrusive_ptr<c10d::Store>& store, const std::string& inbox) try {
  store->setTimeout(kMaxWait);
  while (true) print(store->queuePop(inbox, /*block=*/true));
} catch (const std::exception& error) {
  exit_with_error(error);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) throw std::runtime_error("only `ddpd run` starts the courier");
  const std::chrono::seconds timeout(std::stoi(argv[4]));
  c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(std::stoi(argv[2])),
                                .isServer = argc > 5,
                                .waitWorkers = false,
                                .timeout = argc > 5 ? timeout : std::min(timeout, kConnectTimeout)};
  if (options.isServer) options.masterListenFd = std::stoi(argv[5]);
  const auto store = c10::make_intrusive<c10d::TCPStore>(argv[1], options);
  const auto reader = store->clone();
  print({});
  std::thread(deliver, reader, argv[3]).detach();
  if (const char* queue = std::getenv(ddpd::variable::kPrivateQueue);
      queue != nullptr && *queue != 0)
    std::thread(deliver, store->clone(), queue).detach();

  store->setTimeout(timeout);
  std::ios::sync_with_stdio(false);
  for (std::string queue, message; std::getline(std::getline(std::cin, queue, ' '), message);)
    store->queuePush(queue, {message.begin(), message.end()});
  store->getNumKeys();  // a round trip, so that the last push has arrived before the exit
  std::_Exit(0);
} catch (const std::exception& error) {
  exit_with_error(error);
}
