#include "hooks/channel/gloo_transport.hpp"

#include "hooks/channel/tensors.hpp"

namespace ddpd {

void GlooTransport::sum(Scalar type, void* data, size_t count, double scale) {
  if (count == 0) return;
  if (scale != 1) kernels().convert(type, data, type, data, count, scale);
  std::vector tensors{at::from_blob(data, {static_cast<int64_t>(count)}, dtype_of(type))};
  c10d::AllreduceOptions options;
  options.timeout = timeout();
  group_->allreduce(tensors, options)->wait();
}

void GlooTransport::start_exchange(std::span<const ConstBytes> out, std::span<const Bytes> in) {
  // Each rank starts at its own neighbour, so that they do not all send to one at once.
  Transfers& transfers = under_way_.emplace_back();
  for (size_t distance = 1; distance < size(); ++distance) {
    const size_t from = (rank() + size() - distance) % size();
    transfers.receive(*group_, from, in[from]);
  }
  for (size_t distance = 1; distance < size(); ++distance) {
    const size_t to = (rank() + distance) % size();
    transfers.send(*group_, to, out[to]);
  }
}

void GlooTransport::start_gather(ConstBytes out, std::span<const Bytes> in) {
  start_exchange(std::vector(size(), out), in);
}

void GlooTransport::finish() {
  under_way_.front().wait(timeout());
  under_way_.pop_front();
}

}  // namespace ddpd
