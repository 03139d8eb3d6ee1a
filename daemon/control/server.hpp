#pragma once

#include "daemon/control/request.hpp"
#include "daemon/json/json.hpp"
#include "daemon/setting/services.hpp"
#include "metrics/export/job_directory.hpp"

// A client sends one JSON object on one line, with a `command`, and gets one back. A refusal has
// `error`, and the `exit_code` that the client should end with.
namespace ddpd::control {

/// Answers one request, now or later. It does nothing if the client or the server has gone.
struct Reply {
  std::function<void(const Json&)> send;

  void refuse(const std::string& why, int exit_code = 1) const {
    send({{"error", why}, {"exit_code", exit_code}});
  }
};

/// The control socket. It never blocks, and whatever a client does costs only that client.
class Server {
 public:
  /// What it throws becomes a refusal.
  using Handler = std::function<void(const Request& request, const Reply&)>;

  /// Throws std::system_error.
  Server(Services& services, JobDirectory& metrics, std::filesystem::path path, Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

 private:
  struct Client;

  void accept();
  bool make_room();
  void receive(uint64_t number);
  void dispatch(uint64_t number, std::string_view text);
  void answer(uint64_t number, const Json& reply);
  void send_rest(uint64_t number);
  void turn_away(uint64_t number, const char* reason, const std::string& why);

  Services& services_;
  JobDirectory& metrics_;
  std::filesystem::path path_;
  Handler handler_;
  UniqueFd listener_;
  Watch arrivals_;
  Timer resume_;
  std::map<uint64_t, std::unique_ptr<Client>> clients_;  // the oldest first
  uint64_t accepted_ = 0;
  std::shared_ptr<Server*> self_ = std::make_shared<Server*>(this);
};

}  // namespace ddpd::control
