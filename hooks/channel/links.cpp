#include "hooks/channel/links.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "hooks/channel/gloo_transport.hpp"
#include "hooks/transport/shm_transport.hpp"
#include "hooks/warn.hpp"

namespace ddpd {

Links::Links(c10d::ProcessGroup& group, c10::Device device)
    : rank_(group.getRank()),
      size_(group.getSize()),
      introduction_(group, device),
      shared_store_(group.getStore()),
      devices_(compat::devices_of(group)) {}

Transport& Links::transport(Route route) {
  if (route != Route::kProcessGroup && memory() == Memory::kUnknown) {
    why_not_shared_ =
        company().on_one_host ? share_memory() : "the model's ranks are not all on one host";
    const Memory shared =
        company().has_spare_cores ? Memory::kShared : Memory::kSharedWithoutSpareCores;
    memory_ = shm_ ? shared : Memory::kNotShared;
    if (!shm_ && route == Route::kAuto && company().on_one_host) {
      warn_once("gradients go through Gloo, not shared memory, because " + why_not_shared_);
    }
  }
  if (route == Route::kShm && !shm_)
    throw std::runtime_error("ddpd: transport is shm, but " + why_not_shared_);

  const bool use_shm = route != Route::kProcessGroup && shm_;
  if (!use_shm && !gloo_) {
    gloo_ = std::make_unique<GlooTransport>(
        compat::connect_gloo(store(), "gloo", rank_, size_, devices(), timeout_));
  }
  Transport& chosen = use_shm ? *shm_ : *gloo_;
  chosen.set_timeout(timeout_);
  return chosen;
}

ServerClient& Links::servers() {
  if (!servers_)
    servers_ = std::make_unique<ServerClient>(company().token, rank_, size_, company().on_one_host,
                                              devices(), timeout_);
  servers_->set_timeout(timeout_);
  return *servers_;
}

void Links::close() {
  shm_.reset();
  gloo_.reset();
  servers_.reset();
}

const Company& Links::company() {
  if (!company_) company_ = introduction_.finish();
  return *company_;
}

const StorePtr& Links::store() {
  if (!store_) {
    TORCH_CHECK(shared_store_, "ddpd: this hook needs a process group that has a store");
    store_ = c10::make_intrusive<c10d::PrefixStore>(company().token,
                                                    compat::own_connection(shared_store_));
  }
  return store_;
}

const GlooDevices& Links::devices() {
  if (devices_.empty()) devices_ = compat::default_devices();
  return devices_;
}

// Rank 0 makes the memory, every rank says whether it could open it, and all use it or none does.
// Returns why not.
std::string Links::share_memory() {
  c10d::Store& board = *store();
  std::shared_ptr<SharedMemory> memory;
  SharedMemory::Ticket ticket;
  std::string problem;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::system_error& error) {
      if (problem.empty())
        problem = c10::str("rank ", rank_, " of the model's group ", error.what());
    }
  };

  const auto raw = std::span(reinterpret_cast<uint8_t*>(&ticket), sizeof ticket);
  if (rank_ == 0) {
    attempt([&] {
      memory = std::make_shared<SharedMemory>(ShmTransport::bytes_for(size_, company().crowded));
      ticket = memory->ticket();
    });
    board.set("memory", std::vector(raw.begin(), raw.end()));
  } else {
    board.wait({"memory"}, timeout_);
    std::ranges::copy(board.get("memory"), raw.begin());
    attempt([&] { memory = std::make_shared<SharedMemory>(ticket); });
  }
  if (memory)
    attempt(
        [&] { shm_ = std::make_unique<ShmTransport>(memory, rank_, size_, company().crowded); });

  std::vector<std::string> keys;
  keys.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) keys.push_back(c10::str("opened/", rank));
  board.set(keys[rank_], problem.empty() ? "ok" : problem);
  board.wait(keys, timeout_);
  for (const auto& answer : board.multiGet(keys)) {
    if (std::string text(answer.begin(), answer.end()); text != "ok") {
      shm_.reset();
      return text;
    }
  }
  return "";
}

}  // namespace ddpd
