#include "comm/compat/reducer.hpp"

#include <torch/csrc/distributed/c10d/logger.hpp>

#include "comm/compat/private_member.hpp"

namespace ddpd::compat {

struct HookSlot {
  using Pointer = std::unique_ptr<c10d::CommHookInterface> c10d::Reducer::*;
  friend Pointer member_of(HookSlot);
};
template struct Expose<HookSlot, &c10d::Reducer::comm_hook_>;

namespace {

// After torch 2.10 the constructor also wants a list of buckets' sizes.
template <typename Reducer, typename... Arguments>
std::shared_ptr<Reducer> construct(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<Reducer, Arguments...>) {
    return std::make_shared<Reducer>(arguments...);
  } else {
    return std::make_shared<Reducer>(arguments..., std::vector<int64_t>{});
  }
}

struct Protected : c10d::Reducer {
  using Reducer::buckets_;
  using Reducer::div_factor_;
  using Reducer::find_unused_parameters_;
  using Reducer::has_rebuilt_bucket_;
  using Reducer::initialize_bucket_views;
  using Reducer::local_used_map_;
  using Reducer::params_;
  using Reducer::process_group_;
  using Reducer::rebuilt_param_indices_;
  using Reducer::rebuilt_params_;
  using Reducer::static_graph_;
};

}  // namespace

int divisor_of(const c10d::Reducer& reducer) {
  const int divisor = reducer.*&Protected::div_factor_;
  return divisor > 0 ? divisor : group_of(reducer)->getSize();
}

const c10::intrusive_ptr<c10d::ProcessGroup>& group_of(const c10d::Reducer& reducer) {
  return reducer.*&Protected::process_group_;
}

std::vector<size_t> unused_in_bucket(const c10d::Reducer& reducer, size_t bucket) {
  std::vector<size_t> unused;
  if (!(reducer.*&Protected::find_unused_parameters_) || reducer.*&Protected::static_graph_)
    return unused;
  const int* is_used = (reducer.*&Protected::local_used_map_).const_data_ptr<int>();
  const auto& parameters = (reducer.*&Protected::buckets_).at(bucket).variable_indices;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_used[parameters[i]] == 0) unused.push_back(i);
  }
  return unused;
}

void reallocate_buckets(c10d::Reducer& reducer) {
  const at::NoGradGuard no_grad;
  for (auto& bucket : reducer.*&Protected::buckets_) {
    if (bucket.expect_sparse_gradient) continue;
    bucket.gradients = bucket.gradients.clone();
    bucket.bucket_views_in.clear();
    (reducer.*&Protected::initialize_bucket_views)(bucket);  // also moves gradients that are views
  }
}

std::vector<int64_t> rebuild_order(const c10d::Reducer& reducer) {
  if (!(reducer.*&Protected::has_rebuilt_bucket_))
    return reducer.*&Protected::rebuilt_param_indices_;
  std::vector<int64_t> order;
  for (const auto& bucket : reducer.*&Protected::buckets_)
    order.insert(order.end(), bucket.variable_indices.begin(), bucket.variable_indices.end());
  return order;
}

bool set_rebuild_order(c10d::Reducer& reducer, const std::vector<int64_t>& order) {
  if (rebuild_order(reducer) == order) return true;
  const std::vector<at::Tensor>& parameters = reducer.*&Protected::params_;
  if (!reducer.should_rebuild_buckets() || reducer.*&Protected::static_graph_ ||
      order.size() != parameters.size())
    return false;
  std::vector<at::Tensor> ordered;
  ordered.reserve(order.size());
  for (const int64_t index : order) ordered.push_back(parameters.at(index));
  reducer.*& Protected::rebuilt_params_ = std::move(ordered);
  reducer.*& Protected::rebuilt_param_indices_ = order;
  return true;
}

std::unique_ptr<c10d::CommHookInterface>& hook_slot_of(c10d::Reducer& reducer) {
  return reducer.*member_of(HookSlot{});
}

std::shared_ptr<c10d::Reducer> make_reducer(const ReducerOptions& options) {
  const int64_t first_bytes =
      std::min<int64_t>(c10d::kDefaultFirstBucketBytes, options.bucket_bytes);
  // Buckets are rebuilt in the order of the first backward pass, so one will do until then. With
  // find_unused_parameters they never are.
  std::vector<size_t> limits{std::numeric_limits<int64_t>::max()};
  if (options.find_unused_parameters)
    limits = {static_cast<size_t>(first_bytes), static_cast<size_t>(options.bucket_bytes)};
  auto buckets = std::get<0>(
      c10d::compute_bucket_assignment_by_size(options.parameters, limits, options.is_sparse));
  std::ranges::reverse(buckets);
  const auto reducer = construct<c10d::Reducer>(
      options.parameters, buckets, options.group, options.is_sparse, options.bucket_bytes,
      options.find_unused_parameters, options.gradient_as_bucket_view, options.names, first_bytes,
      /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false);
  // The reducer crashes without a logger, yet refers to it only weakly. The logger owns the
  // reducer.
  const auto logger = std::make_shared<c10d::Logger>(reducer);
  reducer->set_logger(logger);
  return {logger, reducer.get()};
}

}  // namespace ddpd::compat
