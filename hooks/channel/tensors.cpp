#include "hooks/channel/tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/native/SparseTensorUtils.h>

namespace ddpd {
namespace {

// In the order of Scalar.
constexpr std::array kDtypes{at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};

size_t values_in(const at::Tensor& tensor) {
  return tensor.numel() * (tensor.is_complex() ? 2 : 1);
}

}  // namespace

Values::Values(const at::Tensor& tensor) : data(tensor.data_ptr()), count(values_in(tensor)) {
  const auto* found = std::ranges::find(kDtypes, c10::toRealValueType(tensor.scalar_type()));
  TORCH_CHECK(found != kDtypes.end(), "ddpd: this hook cannot reduce gradients of type ",
              tensor.scalar_type());
  TORCH_INTERNAL_ASSERT(tensor.is_cpu() && tensor.is_contiguous());
  type = static_cast<Scalar>(found - kDtypes.begin());
}

at::ScalarType dtype_of(Scalar type) { return kDtypes[static_cast<size_t>(type)]; }

size_t bytes_in(const at::Tensor& tensor) {
  if (!tensor.is_sparse()) return tensor.nbytes();
  const auto* sparse = at::sparse::get_sparse_impl(tensor);
  return sparse->indices().nbytes() + sparse->values().nbytes();
}

std::vector<Segment> segments_of(const std::vector<at::Tensor>& parameters) {
  std::vector<Segment> segments;
  segments.reserve(parameters.size());
  for (const at::Tensor& parameter : parameters) {
    const size_t rows = parameter.dim() > 1 ? parameter.size(0) : 1;
    segments.push_back({parameter.unsafeGetTensorImpl(), rows, values_in(parameter)});
  }
  return segments;
}

}  // namespace ddpd
