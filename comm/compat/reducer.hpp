#pragma once

#include <torch/csrc/distributed/c10d/reducer.hpp>

// What we need of c10d::Reducer beyond its stable, public interface. A torch that changes one of
// these members fails to compile here.
namespace ddpd::compat {

/// Returns what plain DDP would divide this rank's gradients by. Under join() that can be less than
/// the group's size. On a rank that has joined it is out of date, which is harmless because that
/// rank sends zeros.
int divisor_of(const c10d::Reducer& reducer);

const c10::intrusive_ptr<c10d::ProcessGroup>& group_of(const c10d::Reducer& reducer);

/// The parameters of a bucket that find_unused_parameters has seen get no gradient on this rank, as
/// indices into the bucket's. Call it from the hook.
std::vector<size_t> unused_in_bucket(const c10d::Reducer& reducer, size_t bucket);

/// Copies the dense buckets to new tensors, so that a collective which still has the old ones
/// cannot change a gradient. Call it between steps.
void reallocate_buckets(c10d::Reducer& reducer);

/// The parameters' indices in the order from which the buckets were rebuilt, or are about to be. It
/// is empty before the first backward pass, and if they are never rebuilt.
std::vector<int64_t> rebuild_order(const c10d::Reducer& reducer);

/// Has the next forward pass rebuild the buckets in that order, and not only the one after it. A
/// ring allreduce rounds a value differently at another place in its bucket. Returns false if the
/// reducer cannot do so.
bool set_rebuild_order(c10d::Reducer& reducer, const std::vector<int64_t>& order);

/// Returns the reducer's only slot for a hook. register_comm_hook() fills it, and c10d never
/// empties it.
std::unique_ptr<c10d::CommHookInterface>& hook_slot_of(c10d::Reducer& reducer);

struct ReducerOptions {
  std::vector<at::Tensor> parameters;
  std::vector<bool> is_sparse;
  std::unordered_map<size_t, std::string> names;
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  int64_t bucket_bytes;
  bool find_unused_parameters;
  bool gradient_as_bucket_view;
};

/// Makes a reducer with the same initial buckets as Python's DistributedDataParallel.
std::shared_ptr<c10d::Reducer> make_reducer(const ReducerOptions& options);

}  // namespace ddpd::compat
