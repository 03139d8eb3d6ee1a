// ATen's operators on the device. Nearly all run the CPU's kernel on views of the same memory.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "tests/simulator/device.hpp"
#include "tests/simulator/host_view.hpp"
#include "tests/simulator/memory.hpp"

namespace ddpd::sim {
namespace {

constexpr c10::DispatchKeySet kDenseKeys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(with_index(device.value_or(kType)));
  return at::detail::empty_generic(size, device_allocator(), kDenseKeys,
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<c10::Device> device, std::optional<bool> /*pinned*/) {
  const c10::DeviceGuard guard(with_index(device.value_or(kType)));
  return at::detail::empty_strided_generic(size, stride, device_allocator(), kDenseKeys,
                                           c10::dtype_or_default(dtype));
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  Device& device = Device::get();
  const c10::Stream stream = current_stream((is_on_device(from) ? from : to).device());
  device.launch("copy_", stream.device(), {from}, {to});
  if (is_on_device(from) != is_on_device(to)) {
    const at::Tensor& host = is_on_device(from) ? to : from;
    if (!non_blocking) device.synchronize(stream);
    if (non_blocking && !is_pinned(host.const_data_ptr())) device.count("pageable async copies");
    device.finish_copies_to(host);
  }
  if (non_blocking && !is_on_device(to) && to.is_floating_point()) {
    device.copy_to_host_later(stream, to, host_view(from).clone());
  } else if (!is_on_device(to) || !to.is_floating_point() || !device.is_stuck(stream.device())) {
    // Indices are copied even on a stream that is stuck, or the CPU's kernels would refuse them.
    host_view(to).copy_(host_view(from));
  }
  return to;
}

at::Scalar local_scalar(const at::Tensor& tensor) {
  Device::get().launch("item", tensor.device(), {tensor}, {});
  Device::get().synchronize(current_stream(tensor.device()));
  return host_view(tensor).item();
}

void record_stream(at::Tensor& tensor, c10::Stream stream) {
  Device::get().record_stream(tensor.storage().data(), stream);
}

// For the CPU's kernels that only arrange sizes, strides and storages, and so suit any device.
template <c10::DispatchKey Key>
void run_without_launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(Key), stack);
}

void replace_tensors(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& with) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = with(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList replaced(value.toList().elementType());
    for (c10::IValue item : value.toListRef()) {
      replace_tensors(item, with);
      replaced.push_back(item);
    }
    value = replaced;
  }
}

// One call of an operator. It gives the CPU's kernel views for its arguments, and notes which
// tensors that kernel reads and writes.
class CpuCall {
 public:
  explicit CpuCall(std::string name) : name_(std::move(name)) {}

  void replace_argument(const c10::Argument& argument, c10::IValue& value) {
    if (value.isDevice() && value.toDevice().type() == kType) {
      device_ = with_index(value.toDevice());
      value = c10::Device(c10::kCPU);
    }
    replace_tensors(value, [&](const at::Tensor& tensor) { return view_of(argument, tensor); });
  }

  void launch(std::span<c10::IValue> results) {
    const c10::DeviceGuard guard(device_);
    for (const at::Tensor& tensor : writes_) {
      if (!is_unchangeable(tensor)) write_back(tensor, views_[tensor.unsafeGetTensorImpl()]);
    }
    for (c10::IValue& value : results) {
      replace_tensors(value, [this](const at::Tensor& result) {
        const auto found = written_.find(result.unsafeGetTensorImpl());
        return found != written_.end() ? found->second
                                       : writes_.emplace_back(placed_on(device_, result));
      });
    }
    Device::get().launch(name_, device_, reads_, writes_);
  }

 private:
  static bool is_unchangeable(const at::Tensor& tensor) {
    return tensor.numel() > 0 && Device::get().is_stuck(tensor.device());
  }

  at::Tensor view_of(const c10::Argument& argument, const at::Tensor& tensor) {
    if (!is_on_device(tensor)) {
      TORCH_CHECK(tensor.dim() == 0 || argument.name() == "indices", name_,
                  ": expected all tensors on one device, but ", argument.name(), " is on the CPU");
      return tensor;
    }
    const c10::AliasInfo* alias = argument.alias_info();
    TORCH_CHECK(alias == nullptr || alias->isWrite(), name_,
                " makes a view: list it under run_without_launch");
    device_ = tensor.device();
    at::Tensor& view = views_[tensor.unsafeGetTensorImpl()];
    if (!view.defined()) view = host_view(tensor);
    if (alias != nullptr && is_unchangeable(tensor)) view = view.clone();
    if (alias != nullptr) written_[view.unsafeGetTensorImpl()] = tensor;
    (alias != nullptr ? writes_ : reads_).push_back(tensor);
    return view;
  }

  std::string name_;
  c10::Device device_ = current_device();
  Tensors reads_;
  Tensors writes_;
  std::map<c10::TensorImpl*, at::Tensor> views_;    // by the device's tensor
  std::map<c10::TensorImpl*, at::Tensor> written_;  // the device's tensors, by their view
};

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  TORCH_CHECK(!schema.name().starts_with("c10d::"), "simccl does not support sparse tensors");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  CpuCall call(schema.name());
  const size_t first = stack->size() - schema.arguments().size();
  for (size_t i = first; i < stack->size(); ++i)
    call.replace_argument(schema.arguments()[i - first], (*stack)[i]);
  op.callBoxed(stack);
  call.launch(std::span(*stack).subspan(first));
}

template <c10::BoxedKernel::BoxedKernelFunction* Kernel>
void add_kernel(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<Kernel>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_local_scalar_dense", local_scalar);
  library.impl("record_stream", record_stream);
  add_kernel<run_without_launch<c10::DispatchKey::CPU>>(
      library, {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
                "resize_", "is_set_to", "set_.source_Tensor", "set_.source_Storage",
                "set_.source_Storage_storage_offset"});
  // A composite kernel wins over the fallback. That of each of these chooses by device, misjudges
  // the result's size, or launches an op for each tensor where CUDA's kernel launches one.
  add_kernel<run_on_cpu>(library,
                         {"convolution", "convolution_backward", "mse_loss", "smooth_l1_loss",
                          "_foreach_copy_", "_foreach_zero_", "_foreach_norm.Scalar"});
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, library) {
  constexpr auto kSparse = run_without_launch<c10::DispatchKey::SparseCPU>;
  add_kernel<kSparse>(library, {"_sparse_coo_tensor_with_dims", "empty.memory_format", "empty_like",
                                "_sparse_coo_tensor_with_dims_and_tensors", "clone", "copy_"});
  add_kernel<kSparse>(library, {"_indices", "_values", "indices", "values", "_nnz", "sparse_dim",
                                "dense_dim", "is_coalesced", "_coalesced_"});
  add_kernel<kSparse>(library, {"copy_sparse_to_sparse_", "resize_as_sparse_", "sparse_resize_",
                                "sparse_resize_and_clear_", "zero_"});
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}
TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}
TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

}  // namespace
}  // namespace ddpd::sim
