#pragma once

#include <torch/csrc/distributed/c10d/reducer.hpp>

// What we need of c10d::Reducer beyond its stable, public interface. A torch that changes one of
// these members fails to compile here.
namespace ddpd::compat {

/// Whether the autograd engine is running this thread. A rank in join() calls hooks outside it.
bool in_backward();

/// What plain DDP would divide this rank's gradients by. Under join() it can be less than the
/// group's size. A rank that has joined has a stale one, but sends zeros.
int divisor_of(const c10d::Reducer& reducer);

const c10::intrusive_ptr<c10d::ProcessGroup>& group_of(const c10d::Reducer& reducer);

/// The one place for a hook, which register_comm_hook() fills and nothing empties.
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

/// With the buckets that Python's DistributedDataParallel starts with.
std::shared_ptr<c10d::Reducer> make_reducer(const ReducerOptions& options);

}  // namespace ddpd::compat
