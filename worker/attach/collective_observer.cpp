#include "worker/attach/collective_observer.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "comm/compat/capture.hpp"
#include "comm/compat/groups.hpp"
#include "ddpd/record.h"
#include "protocol/collectives.hpp"
#include "worker/runtime/training_session.hpp"

namespace ddpd {
namespace {

using region::Op;

thread_local std::optional<TimedCollectives> coalesced;

struct FirstDevice {
  std::atomic_flag is_known;
  std::function<void(c10::Device)> use;
};

FirstDevice& first_device() {
  static auto* const only = new FirstDevice;
  return *only;
}

Op op_named(std::string_view name) {
  // The first part that the name contains decides.
  constexpr std::array<std::pair<std::string_view, Op>, 14> kParts{{
      {"allreduce", Op::kAllReduce},
      {"all_reduce", Op::kAllReduce},
      {"allgather", Op::kAllGather},
      {"all_gather", Op::kAllGather},
      {"alltoall", Op::kAllToAll},
      {"all_to_all", Op::kAllToAll},
      {"reduce_scatter", Op::kReduceScatter},
      {"broadcast", Op::kBroadcast},
      {"reduce", Op::kReduce},
      {"gather", Op::kGather},
      {"scatter", Op::kScatter},
      {"barrier", Op::kBarrier},
      {"send", Op::kSend},
      {"recv", Op::kRecv},
  }};
  for (const auto& [part, op] : kParts) {
    if (name.find(part) != std::string_view::npos) return op;
  }
  return Op::kOther;
}

// Returns the bytes of a tensor or of nested lists of them, and sets the rest to theirs.
uint64_t bytes_and_device(const c10::IValue& value, c10::Device& device, bool& is_sparse) {
  if (value.isList()) {
    uint64_t bytes = 0;
    for (const c10::IValue& item : value.toListRef())
      bytes += bytes_and_device(item, device, is_sparse);
    return bytes;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return 0;
  const at::Tensor& tensor = value.toTensor();
  device = tensor.device();
  is_sparse = tensor.is_sparse();
  return tensor.is_sparse() ? tensor._indices().nbytes() + tensor._values().nbytes()
                            : tensor.numel() * tensor.element_size();
}

// The kernel of one operator. It is boxed, since the schemas grow from one torch to the next.
class Observer final : public c10::OperatorKernel {
 public:
  Observer(const c10::FunctionSchema& schema, size_t group)
      : op_(op_named(schema.name())),
        arguments_(schema.arguments().size()),
        group_(group),
        peer_(schema.argumentIndexWithName(op_ == Op::kSend ? "dst" : "src")),
        is_async_(schema.argumentIndexWithName("async_op")),
        returns_work_(!schema.returns().empty() &&
                      schema.returns().back().type() == c10::getCustomClassType<WorkPtr>()) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const auto launch = [&] {
      noting_errors([&] {
        op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER,
                                                      c10::DispatchKey::BackendSelect),
                           stack);
      });
    };
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, arguments_);
    c10::Device device = c10::kMeta;
    const std::optional<TimedCollective> collective = open(arguments, device);
    if (!collective) return launch();
    const bool is_async = !is_async_ || arguments[*is_async_].toBool();

    // On a device the launch blocks the stream if it is synchronous, and the host while NCCL
    // connects. Gloo's launch does not block.
    const bool may_block = !device.is_cpu() || !returns_work_;
    WorkPtr work;
    bool is_complete = false;
    {
      if (may_block) collective->enter();
      const auto leave = c10::make_scope_exit([&] {
        if (may_block) collective->leave(is_complete);
      });
      launch();
      if (returns_work_) work = stack->back().toCustomClass<c10d::Work>();
      is_complete = !work && !coalesced;  // a synchronous call of NCCL returns no Work
    }
    if (coalesced) return coalesced->push_back(*collective);
    if (!work) return collective->complete();
    // Only these of Gloo's have a future. Any other collective is complete when it has been
    // awaited.
    if (is_async && device.is_cpu() &&
        dynamic_cast<c10d::ProcessGroupGloo::AsyncWork*>(work.get()) != nullptr)
      work->getFuture()->addCallback(
          [timed = *collective](c10::ivalue::Future& /*done*/) { timed.complete(); },
          /*uses_future=*/false);
    stack->back() = timed_work(std::move(work), {*collective});
  }

 private:
  // Returns none for a call that is not to be timed.
  std::optional<TimedCollective> open(c10::ArrayRef<c10::IValue> arguments,
                                      c10::Device& device) const {
    uint64_t bytes = 0;
    bool is_sparse = false;
    for (const c10::IValue& argument : arguments.slice(0, group_))
      bytes = std::max(bytes, bytes_and_device(argument, device, is_sparse));
    // A barrier's tensor is a dummy, perhaps on a GPU that this rank never uses. It blocks the
    // host.
    if (op_ == Op::kBarrier) bytes = 0;
    const bool is_on_device = !device.is_cpu() && op_ != Op::kBarrier;
    if (device.is_meta()) return std::nullopt;
    if (is_on_device && compat::is_capturing(device)) {
      ddpd_collective_captured();
      return std::nullopt;
    }

    const auto group = arguments[group_].toCustomClass<c10d::ProcessGroup>();
    const std::string backend = compat::backend_name(*group, device.type());
    if (backend == "fake") return std::nullopt;  // torch's stand-in for tracing
    const std::string name = compat::name_of(*group);
    const std::string& description = group->getGroupDesc();
    const bool is_described = !description.empty() && description != "undefined";
    const ddpd_collective_info info{
        .op = static_cast<uint32_t>(op_),
        .backend = backend.c_str(),
        .group_name = name.c_str(),
        .group_label = is_described   ? description.c_str()
                       : name.empty() ? "default_pg"
                                      : name.c_str(),
        .rank = group->getRank(),
        .size = group->getSize(),
        .peer = peer_ ? static_cast<int>(arguments[*peer_].toInt()) : -1,
        .bytes = bytes,
        .is_on_device = is_on_device ? 1 : 0,
        .needs_equal_sizes =
            (op_ == Op::kAllReduce || op_ == Op::kBroadcast) && !is_sparse ? 1 : 0};
    if (TrainingSession::is_in_hook()) {
      ddpd_collective_count(&info);
      return std::nullopt;
    }
    if (is_on_device && !first_device().is_known.test_and_set()) first_device().use(device);
    return TimedCollective(info);
  }

  Op op_;
  size_t arguments_;
  size_t group_;  // the index of that argument; the tensors come before it
  std::optional<int> peer_;
  std::optional<int> is_async_;
  bool returns_work_;
};

void add_observers(torch::Library& library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "c10d" ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) continue;
    const std::optional<int> group = op->schema().argumentIndexWithName("process_group");
    if (!group) continue;
    library.impl(
        c10::toString(name).c_str(),
        torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Observer>(op->schema(), *group)));
  }
}

}  // namespace

void observe_collectives(std::function<void(c10::Device)> use_device) {
  static std::atomic_flag has_begun;
  if (ddpd_attached() == 0 || has_begun.test_and_set()) return;
  first_device().use = std::move(use_device);
  // Never destroyed, since collectives may run while the process exits.
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  add_observers(*library);
}

void begin_coalescing() { coalesced.emplace(); }

WorkPtr end_coalescing(WorkPtr work) {
  TimedCollectives collectives =
      std::exchange(coalesced, std::nullopt).value_or(TimedCollectives());
  if (work && !collectives.empty()) return timed_work(std::move(work), std::move(collectives));
  for (const TimedCollective& collective : collectives) collective.complete_here();
  return work;
}

}  // namespace ddpd
