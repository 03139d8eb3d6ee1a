#include "comm/c10d/gloo_transport.hpp"

#include "comm/tensor/host_buffer.hpp"

namespace ddpd {

void GlooTransport::do_all_reduce(DType type, void* data, size_t count, double scale,
                                  const Inspect& inspect) {
  if (count == 0) return;
  const bool is_finite = scale != 1 && kernels().convert(type, data, type, data, count, scale);
  if (!is_finite && inspect) inspect(0, count, data);
  start_all_reduce(type, data, count);
  finish();
}

void GlooTransport::start_all_reduce(DType type, void* data, size_t count) {
  std::vector tensors{at::from_blob(data, {static_cast<int64_t>(count)}, dtype_of(type))};
  c10d::AllreduceOptions options;
  options.timeout = timeout();
  in_progress_.emplace_back().add(group_->allreduce(tensors, options));
}

void GlooTransport::start_all_to_all(std::span<const ConstBytes> out, std::span<const Bytes> in) {
  // Each rank starts at its own neighbour, so that they do not all send to one at once.
  Transfers& transfers = in_progress_.emplace_back();
  for (size_t distance = 1; distance < size(); ++distance) {
    const size_t from = (rank() + size() - distance) % size();
    transfers.receive(*group_, from, in[from]);
  }
  for (size_t distance = 1; distance < size(); ++distance) {
    const size_t to = (rank() + distance) % size();
    transfers.send(*group_, to, out[to]);
  }
}

void GlooTransport::start_all_gather(ConstBytes out, std::span<const Bytes> in) {
  start_all_to_all(std::vector(size(), out), in);
}

void GlooTransport::finish() {
  in_progress_.front().wait(timeout());
  in_progress_.pop_front();
}

}  // namespace ddpd
