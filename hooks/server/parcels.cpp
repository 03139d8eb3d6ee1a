#include "hooks/server/parcels.hpp"

namespace ddpd::rpc {

Parcels::Greeting Parcels::greeting() {
  try {
    reserve(0);
    return {host_identity(), ticket()};
  } catch (const std::system_error&) {
    return {};
  }
}

bool Parcels::can_open(const Greeting& other) {
  try {
    if (other.host == host_identity()) other_ = std::make_unique<SharedMemory>(other.ticket);
  } catch (const std::system_error&) {
    return false;
  }
  return other_ != nullptr;
}

Bytes Parcels::reserve(size_t size) {
  // With room to spare, since the size of a sparse gradient differs from step to step.
  if (!own_ || own_->size() < size) own_ = std::make_unique<SharedMemory>(size + (size / 8) + 1);
  return {own_->data(), size};
}

Parcels::Ticket Parcels::pack(ConstBytes payload) {
  copy_bytes(reserve(payload.size()), payload);
  return ticket();
}

ConstBytes Parcels::open(const Ticket& ticket, size_t size) {
  try {
    if (!other_ || other_->ticket().inode != ticket.inode)
      other_ = std::make_unique<SharedMemory>(ticket);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    throw LostPeer("a parameter server's connection has gone");
  }
  if (other_->size() < size)
    throw std::system_error(EMSGSIZE, std::generic_category(), "a payload is cut short");
  return {other_->data(), size};
}

}  // namespace ddpd::rpc
