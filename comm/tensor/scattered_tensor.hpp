#pragma once

#include <mutex>

#include "comm/tensor/host_buffer.hpp"
#include "comm/transport/scattered_bytes.hpp"

namespace ddpd {

/// The values of a flat CPU tensor, while they are still in the separate tensors that they come
/// from. A reduction can use them where they are, or gather them into the flat tensor first.
class ScatteredTensor {
 public:
  /// The memory of each of `parts` must have no gaps. In their order, they must fill `flat`.
  ScatteredTensor(std::span<const at::Tensor> parts, const at::Tensor& flat);

  /// Copies the parts to the flat tensor, unless that has been done. Any thread may call it.
  void gather();
  bool is_gathered() const { return is_gathered_; }

  ScatteredBytes bytes() const { return ScatteredBytes(parts_); }

 private:
  std::vector<c10::Storage> storages_;  // keep the parts' memory alive
  std::vector<ScatteredBytes::Part> parts_;
  Bytes flat_;
  std::once_flag gathering_;
  std::atomic<bool> is_gathered_ = false;
};

}  // namespace ddpd
