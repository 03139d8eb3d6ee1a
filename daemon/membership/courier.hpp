#pragma once

#include "common/address.hpp"
#include "daemon/json/json.hpp"
#include "daemon/launch/kept_process.hpp"
#include "daemon/output/line_splitter.hpp"
#include "daemon/setting/services.hpp"

namespace ddpd::cluster {

/// The daemon's end of a courier, the side process that speaks to the store: see
/// hooks/courier/main.cpp. Destroying it kills that.
class Courier {
 public:
  /// Only on_end may destroy the Courier.
  struct Listener {
    Callback on_connected;
    std::function<void(std::string_view message)> on_message;
    std::function<void(const std::string& why)> on_end;
  };

  /// With a `listening` socket it hosts the store. Throws std::system_error.
  Courier(Services& services, keeper::Launch launch, const Address& store, const std::string& inbox,
          Duration patience, int listening, Listener listener);

  void send(const std::string& inbox, const Json& message);

  /// It ends once all that was sent is in the store.
  void hang_up();

 private:
  void write_some();
  bool read_some();
  std::string last_words() const;

  Listener listener_;
  UniqueFd socket_;
  UniqueFd errors_;
  std::optional<Watch> watch_;
  std::optional<KeptProcess> process_;
  LineSplitter splitter_;
  std::string unsent_;
  bool is_hanging_up_ = false;
  int wait_status_ = 0;
};

}  // namespace ddpd::cluster
