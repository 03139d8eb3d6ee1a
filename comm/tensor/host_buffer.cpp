#include "comm/tensor/host_buffer.hpp"

#include <ATen/ATen.h>
#include <ATen/native/SparseTensorUtils.h>

namespace ddpd {
namespace {

// In the order of DType.
constexpr std::array kDtypes{at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};

}  // namespace

HostBuffer::HostBuffer(const at::Tensor& tensor)
    : data(tensor.data_ptr()), count(values_in(tensor)) {
  const auto* found = std::ranges::find(kDtypes, c10::toRealValueType(tensor.scalar_type()));
  TORCH_CHECK(found != kDtypes.end(), "ddpd: this hook cannot reduce gradients of type ",
              tensor.scalar_type());
  TORCH_INTERNAL_ASSERT(tensor.is_cpu() && tensor.is_contiguous());
  type = static_cast<DType>(found - kDtypes.begin());
}

at::ScalarType dtype_of(DType type) { return kDtypes[static_cast<size_t>(type)]; }

std::optional<DType> real_dtype_of(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(kDtypes, tensor.scalar_type());
  if (found == kDtypes.end()) return std::nullopt;
  return static_cast<DType>(found - kDtypes.begin());
}

size_t bytes_in(const at::Tensor& tensor) {
  if (!tensor.is_sparse()) return tensor.nbytes();
  const auto* sparse = at::sparse::get_sparse_impl(tensor);
  return sparse->indices().nbytes() + sparse->values().nbytes();
}

}  // namespace ddpd
