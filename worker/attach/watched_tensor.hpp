#pragma once

#include <ATen/core/Tensor.h>

#include "metrics/meter/abi.h"

namespace ddpd {

/// Holds a CPU tensor whose memory has no gaps, and tells whether it has been changed since.
class WatchedTensor {
 public:
  WatchedTensor() = default;

  /// A write through Python's `.data` shows only if it `compares_values`, which reads them all.
  WatchedTensor(at::Tensor tensor, bool compares_values)
      : tensor_(std::move(tensor)), version_(tensor_._version()), data_(tensor_.const_data_ptr()) {
    if (compares_values) checksum_ = ddpd_checksum(data_, tensor_.nbytes());
  }

  bool is_set() const { return tensor_.defined(); }
  const at::Tensor& tensor() const { return tensor_; }

  bool has_changed() const {
    return is_set() && (tensor_._version() != version_ || tensor_.const_data_ptr() != data_ ||
                        (checksum_ && ddpd_checksum(data_, tensor_.nbytes()) != *checksum_));
  }

 private:
  at::Tensor tensor_;
  int64_t version_ = 0;
  const void* data_ = nullptr;
  std::optional<uint32_t> checksum_;
};

}  // namespace ddpd
