#include "comm/tensor/scattered_tensor.hpp"

namespace ddpd {

ScatteredTensor::ScatteredTensor(std::span<const at::Tensor> parts, const at::Tensor& flat)
    : flat_(HostBuffer(flat).bytes()) {
  storages_.reserve(parts.size());
  parts_.reserve(parts.size());
  size_t offset = 0;
  for (const at::Tensor& part : parts) {
    storages_.push_back(part.storage());
    parts_.push_back({static_cast<std::byte*>(part.data_ptr()), offset, offset + part.nbytes()});
    offset += part.nbytes();
  }
  TORCH_INTERNAL_ASSERT(offset == flat_.size());
}

void ScatteredTensor::gather() {
  std::call_once(gathering_, [this] {
    bytes().for_each_run(0, flat_.size(), [this](size_t offset, Bytes part) {
      copy_bytes(flat_.subspan(offset), part);
    });
    is_gathered_ = true;
  });
}

}  // namespace ddpd
