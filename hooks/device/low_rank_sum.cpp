// As algorithms/low_rank_sum.hpp.
#include <ATen/CPUGeneratorImpl.h>

#include "hooks/device/compressors.hpp"

namespace ddpd::device {
namespace {

// Gram-Schmidt, twice over, on all of a bucket's factors at once, which saves most launches. A
// column that the earlier ones already span becomes zero.
void orthonormalise(const std::vector<at::Tensor>& factors) {
  constexpr double kNothingNew = 1e-6;  // of the length
  const at::Tensor all = at::pad_sequence(factors, /*batch_first=*/true).to(at::kDouble);
  for (int64_t i = 0; i < all.size(2); ++i) {
    const at::Tensor column = all.narrow(2, i, 1);
    const at::Tensor earlier = all.narrow(2, 0, i);
    const at::Tensor before = column.norm(2, {1}, /*keepdim=*/true);
    for (int pass = 0; i > 0 && pass < 2; ++pass)
      column.sub_(earlier.bmm(earlier.mT().bmm(column)));
    const at::Tensor after = column.norm(2, {1}, /*keepdim=*/true);
    column.mul_(after.reciprocal().masked_fill_(after <= before * kNothingNew, 0));
  }
  for (int64_t i = 0; const at::Tensor& factor : factors)
    factor.copy_(all[i++].narrow(0, 0, factor.size(0)));
}

// Returns views of one tensor, which has the sums.
std::vector<at::Tensor> summed_together(c10d::ProcessGroup& group, std::vector<at::Tensor> parts,
                                        Compression& facts) {
  std::vector<at::Tensor> flat;
  flat.reserve(parts.size());
  for (const at::Tensor& part : parts) flat.push_back(part.reshape(-1));
  std::vector all{at::cat(flat)};
  group.allreduce(all)->wait();
  facts.sent_bytes += all.front().nbytes();
  for (int64_t offset = 0; at::Tensor& part : parts)
    part = all.front()
               .narrow(0, std::exchange(offset, offset + part.numel()), part.numel())
               .view(part.sizes());
  return parts;
}

class LowRankOnDevice final : public Compressor {
 public:
  explicit LowRankOnDevice(LowRankSum::Options options)
      : options_(options), random_(at::detail::createCPUGenerator(options.seed)) {}

  at::Tensor sum(c10d::ProcessGroup& group, const at::Tensor& work,
                 std::span<const Segment> segments, Compression& facts) override {
    at::Tensor result = at::empty_like(work);
    std::vector<Part> parts;
    std::vector<at::Tensor> first;
    for (int64_t offset = 0; const Segment& segment : segments) {
      const auto length = static_cast<int64_t>(segment.length);
      if (length == 0) continue;
      const auto view = [&](const at::Tensor& flat) {
        return flat.narrow(0, offset, length).view({static_cast<int64_t>(segment.rows), -1});
      };
      Part& part = parts.emplace_back(Part{view(work), view(result)});
      if (options_.compresses(segment)) part.start = &start_of(segment.key, part.work);
      first.push_back(part.start != nullptr ? part.work.mm(part.start->usable()) : part.work);
      offset += length;
    }
    first = summed_together(group, std::move(first), facts);

    std::vector<Part> matrices;
    std::vector<at::Tensor> p;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].start != nullptr) {
        matrices.push_back(parts[i]);
        p.push_back(first[i]);
      } else {
        parts[i].result.copy_(first[i]);
        parts[i].work.zero_();
      }
    }
    facts.is_active = !matrices.empty();
    if (facts.is_active) finish(group, matrices, p, facts);
    return result;
  }

 private:
  struct Start {
    at::Tensor random;
    at::Tensor last;

    // A column that is zero or not finite would stay so.
    at::Tensor usable() const {
      const at::Tensor lengths = last.norm(2, {0}, /*keepdim=*/true);
      return at::where(lengths.isfinite().logical_and_(lengths > 0), last / lengths, random);
    }
  };
  struct Part {
    at::Tensor work;
    at::Tensor result;
    Start* start = nullptr;  // null if it travels whole
  };

  Start& start_of(const void* key, const at::Tensor& matrix) {
    Start& start = starts_[key];
    if (start.last.defined() && start.last.size(0) == matrix.size(1)) return start;
    const auto on_host = at::TensorOptions(at::kFloat).pinned_memory(matrix.is_cuda());
    start.last = start.random =
        at::randn({matrix.size(1), static_cast<int64_t>(options_.rank)}, random_, on_host)
            .to(matrix.device(), /*non_blocking=*/true);
    return start;
  }

  static void finish(c10d::ProcessGroup& group, std::vector<Part>& matrices,
                     const std::vector<at::Tensor>& p, Compression& facts) {
    orthonormalise(p);
    std::vector<at::Tensor> q;
    q.reserve(matrices.size());
    for (size_t i = 0; i < matrices.size(); ++i)
      matrices[i].work.addmm_(p[i], q.emplace_back(matrices[i].work.mT().mm(p[i])).mT(), 1, -1);
    q = summed_together(group, std::move(q), facts);
    for (size_t i = 0; i < matrices.size(); ++i) {
      at::mm_out(matrices[i].result, p[i], q[i].mT());
      matrices[i].start->last = q[i];
    }
  }

  LowRankSum::Options options_;
  at::Generator random_;  // draws the same numbers on all ranks
  std::map<const void*, Start> starts_;
};

}  // namespace

std::unique_ptr<Compressor> make_low_rank_sum(LowRankSum::Options options) {
  return std::make_unique<LowRankOnDevice>(options);
}

}  // namespace ddpd::device
