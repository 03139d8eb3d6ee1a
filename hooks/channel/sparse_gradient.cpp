#include "hooks/channel/sparse_gradient.hpp"

#include <ATen/ATen.h>
#include <ATen/native/SparseTensorUtils.h>
#include <c10/core/CPUAllocator.h>

#include "hooks/channel/tensors.hpp"
#include "hooks/device/streams.hpp"

namespace ddpd {

struct RowPool::Shelf {
  struct Block {
    c10::DataPtr memory;
    size_t size = 0;
  };

  std::mutex mutex;
  std::vector<Block> free;
};

// The pool holds no reference to what it has lent: one would keep a storage that Python has seen
// alive for ever.
struct RowPool::Loan {
  std::shared_ptr<Shelf> shelf;
  Shelf::Block block;

  static void end(void* context) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(context));
    const std::scoped_lock lock(loan->shelf->mutex);
    loan->shelf->free.push_back(std::move(loan->block));
  }
};

c10::Storage RowPool::take(size_t bytes) {
  if (!shelf_) shelf_ = std::make_shared<Shelf>();
  auto loan = std::make_unique<Loan>(shelf_);
  const auto fits = [bytes](const Shelf::Block& block) {
    return block.size >= bytes && block.size <= 2 * bytes;
  };
  {
    // Replacing one keeps the pool as large as the number of results that were ever alive at once.
    const std::scoped_lock lock(shelf_->mutex);
    auto chosen = std::ranges::find_if(shelf_->free, fits);
    if (chosen == shelf_->free.end()) chosen = shelf_->free.begin();
    if (chosen != shelf_->free.end()) {
      loan->block = std::move(*chosen);
      shelf_->free.erase(chosen);
    }
  }
  c10::Allocator* allocator = c10::GetCPUAllocator();
  if (const size_t roomy = bytes + (bytes / 8); !fits(loan->block))
    loan->block = {allocator->allocate(roomy), roomy};
  void* data = loan->block.memory.get();
  return {c10::Storage::use_byte_size_t(), bytes,
          c10::DataPtr(data, loan.release(), &Loan::end, c10::kCPU), allocator, /*resizable=*/true};
}

void SparseGradient::fetch() {
  const auto on_host = [](const at::Tensor& part) {
    return part.is_cpu() ? part : staging_for(part).copy_(part);
  };
  numbers_ =
      at::sparse::flatten_indices(on_host(gradient_._indices()), gradient_.sizes()).contiguous();
  values_ = on_host(gradient_._values()).contiguous();
  const Values values(values_);
  shape_ = {values.type, static_cast<size_t>(c10::multiply_integers(values_.sizes().slice(1))) *
                             (values_.is_complex() ? 2 : 1)};
  rows_ = {{numbers_.const_data_ptr<int64_t>(), static_cast<size_t>(numbers_.numel())},
           values.bytes().data(),
           scale_};
}

void SparseGradient::replace(RowMerger& merger, size_t count, RowPool& pool) const {
  std::vector<int64_t> sizes = values_.sizes().vec();
  sizes.front() = static_cast<int64_t>(count);
  const int64_t dimensions = gradient_.sparse_dim();
  const at::Tensor indices = at::empty({dimensions, sizes.front()}, at::kLong);
  const at::Tensor values =
      at::empty({0}, values_.options()).set_(pool.take(count * shape_.bytes()), 0, sizes);
  merger.write(indices.data_ptr<int64_t>(), Values(values).bytes().data());

  for (int64_t d = dimensions - 1; d > 0; --d) {
    indices[d].copy_(indices[0].remainder(gradient_.size(d)));
    indices[0].floor_divide_(gradient_.size(d));
  }
  auto* sparse = at::sparse::get_sparse_impl(gradient_);
  sparse->set_indices_and_values_unsafe(indices.to(gradient_.device()),
                                        values.to(gradient_.device()));
  sparse->set_coalesced(true);
}

}  // namespace ddpd
