#pragma once

// The store host's process (see protocol/store_host.hpp), for Python and for C++. `owner` is its
// end of a socket. The process that forked it keeps the other end open for as long as it lives.
extern "C" {

/// Call it in a forked child. It forks again, and returns only in the grandchild, which has a
/// session of its own, ignores the signals that stop a job, and holds no descriptor but `owner`.
void ddpd_become_store_host(int owner);

/// Call it once the store listens on `port`. It exits when the owner and all clients have gone.
[[noreturn]] void ddpd_keep_store(int owner, int port);

/// For the owner, while it connects to the store: ends this process with an error if the store host
/// at the other end of `host` dies. c10d would go on trying to connect until its timeout. Pass the
/// result to ddpd_unwatch_store_host().
void* ddpd_watch_store_host(int host);
void ddpd_unwatch_store_host(void* watch);
}
