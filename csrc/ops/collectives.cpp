// torch.distributed's operators. Gloo knows only host memory, so each runs its CPU kernel on pinned stand-ins.
//
// Gloo pairs the ranks' calls by their order. A call on "vk" tensors joins its group's line, where a background thread
// hands it to Gloo once the device has produced the inputs. Any other call first waits for that line to empty.

// c10d's headers include all of ATen.
#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS

#include <c10/util/accumulate.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend/background.h"
#include "backend/device.h"
#include "backend/staging.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10d::OpType;
using c10d::ReduceOp;

// What an operator does with its first argument. Any other tensors are only read.
enum class Role : uint8_t { read, written, updated, from_root, to_root };

struct Collective {
  const char* name;
  OpType type;
  Role first = Role::written;
  // Each rank's part is a run of one buffer, whatever its shape. Gloo alone would split the first dimension.
  bool flat = false;
};

constexpr auto kCollectives = std::to_array<Collective>({
    {"allreduce_", OpType::ALLREDUCE, Role::updated},
    {"allreduce_coalesced_", OpType::ALLREDUCE_COALESCED, Role::updated},
    {"broadcast_", OpType::BROADCAST, Role::from_root},
    {"reduce_", OpType::REDUCE, Role::to_root},
    {"allgather_", OpType::ALLGATHER},
    {"allgather_coalesced_", OpType::ALLGATHER_COALESCED},
    {"_allgather_base_", OpType::_ALLGATHER_BASE, Role::written, /*flat=*/true},
    {"allgather_into_tensor_coalesced_", OpType::COALESCED, Role::written, /*flat=*/true},
    {"reduce_scatter_", OpType::REDUCE_SCATTER},
    {"_reduce_scatter_base_", OpType::_REDUCE_SCATTER_BASE, Role::written, /*flat=*/true},
    {"reduce_scatter_tensor_coalesced_", OpType::COALESCED, Role::written, /*flat=*/true},
    {"gather_", OpType::GATHER},
    {"scatter_", OpType::SCATTER},
    {"alltoall_", OpType::ALLTOALL},
    {"alltoall_base_", OpType::ALLTOALL_BASE},
    {"send", OpType::SEND, Role::read},
    // A message may be shorter than its buffer, whose remainder then keeps its values.
    {"recv_", OpType::RECV, Role::updated},
    {"recv_any_source_", OpType::RECVANYSOURCE, Role::updated},
    {"barrier", OpType::BARRIER, Role::read},
    {"monitored_barrier_", OpType::BARRIER, Role::read},
});

// The same nesting of lists, around `function` of each tensor.
c10::IValue map_tensors(const c10::IValue& value, c10::function_ref<Tensor(const Tensor&)> function) {
  if (value.isTensor()) return function(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, function));
  return list;
}

std::vector<Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<Tensor> tensors;
  for (const c10::IValue& value : values) map_tensors(value, [&](const Tensor& x) { return tensors.emplace_back(x); });
  return tensors;
}

std::optional<size_t> position_of(const char* argument, const c10::OperatorHandle& op) {
  return op.schema().argumentIndexWithName(argument);
}

// Gloo lacks PREMUL_SUM, which FSDP scales gradients with. Makes it a plain sum, and returns the factor.
Tensor take_premultiplier(const c10::OperatorHandle& op, c10::Stack& arguments) {
  const auto position = position_of("reduce_op", op);
  if (!position) return {};
  const auto reduction = arguments[*position].toCustomClass<ReduceOp>();
  if (reduction->op_ != ReduceOp::PREMUL_SUM) return {};
  arguments[*position] = c10::make_intrusive<ReduceOp>(ReduceOp::SUM);
  const auto& factor = static_cast<const c10d::NCCLPreMulSumSupplement&>(*reduction->supplement_);
  if (factor.tensor_factor.defined()) return factor.tensor_factor.reshape({});
  return at::scalar_tensor(factor.double_factor, at::kDouble);
}

// Completes when the results are on the device, so any stream may use them after `wait`.
class StagedWork final : public c10d::Work {
 public:
  StagedWork(const Collective& collective, const c10::OperatorHandle& op, c10::Stack arguments, int rank,
             c10::Device device)
      : Work(rank, collective.type),
        op_(op),
        arguments_(std::move(arguments)),
        results_(tensors_in(arguments_.front())),
        staging_(device),
        future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device})) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    collective.type == OpType::ALLTOALL ? stage_as_two_buffers() : stage_each_tensor(collective);
    staging_.start_downloads();
  }

  void hand_to_gloo() {
    try {
      staging_.finish_downloads();
      c10::Stack stack = arguments_;
      op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
      gloo_work_ = stack.back().toCustomClass<Work>();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  // Runs the future's callbacks, which may themselves wait for collectives.
  void complete() {
    try {
      if (error_) std::rethrow_exception(error_);
      gloo_work_->wait();
      if (opType_ == OpType::RECV || opType_ == OpType::RECVANYSOURCE) source_rank_ = gloo_work_->sourceRank();
      staging_.upload();
    } catch (...) {
      error_ = std::current_exception();
    }
    gloo_work_.reset();
    arguments_.clear();
    error_ ? future_->setError(error_) : future_->markCompleted(results_);
    finish(error_);
  }

  std::vector<Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  int sourceRank() const override { return source_rank_; }

 private:
  void stage_each_tensor(const Collective& collective) {
    const Tensor factor = take_premultiplier(op_, arguments_);
    for (c10::IValue& argument : arguments_) {
      const Role role = &argument == &arguments_.front() ? role_on_this_rank(collective.first) : Role::read;
      argument = map_tensors(argument, [&](const Tensor& tensor) {
        const Tensor host = staging_.make_stand_in(tensor.sizes(), tensor.scalar_type());
        const Tensor source = role == Role::written ? Tensor() : factor.defined() ? tensor * factor : tensor;
        staging_.add(host, source, role == Role::read ? Tensor() : tensor);
        return collective.flat ? host.view(-1) : host;
      });
    }
  }

  // Turns an all-to-all of lists, which Gloo lacks before PyTorch 2.13, into one of two buffers and their splits.
  void stage_as_two_buffers() {
    op_ = c10::Dispatcher::singleton().findSchemaOrThrow("c10d::alltoall_base_", "");
    for (const size_t list : {0, 1}) {
      const std::vector<Tensor> tensors = tensors_in(arguments_[list]);
      TORCH_CHECK(!tensors.empty(), "all_to_all needs a tensor for each rank, but got an empty list");
      std::vector<int64_t> splits(tensors.size());
      std::ranges::transform(tensors, splits.begin(), &Tensor::numel);
      const Tensor buffer = staging_.make_stand_in(c10::sum_integers(splits), tensors.front().scalar_type());
      const std::vector<Tensor> parts = buffer.split_with_sizes(splits);
      for (size_t peer = 0; peer < tensors.size(); ++peer) {
        const Tensor& tensor = tensors[peer];
        staging_.add(parts[peer].view(tensor.sizes()), list == 0 ? Tensor() : tensor, list == 0 ? tensor : Tensor());
      }
      arguments_[list] = buffer;
      arguments_.emplace(arguments_.begin() + static_cast<ptrdiff_t>(*position_of("output_split_sizes", op_) + list),
                         splits);
    }
  }

  Role role_on_this_rank(Role role) const {
    if (role != Role::from_root && role != Role::to_root) return role;
    const bool is_root = arguments_[*position_of("root_rank", op_)].toInt() == rank_;
    if (role == Role::to_root) return is_root ? Role::updated : Role::read;
    // A root that passes several tensors broadcasts one of them to the others too.
    return !is_root ? Role::written : results_.size() == 1 ? Role::read : Role::updated;
  }

  c10::OperatorHandle op_;
  c10::Stack arguments_;  // With the stand-ins for tensors. They also keep the group alive.
  std::vector<Tensor> results_;
  Staging staging_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  c10::intrusive_ptr<Work> gloo_work_;
  std::exception_ptr error_;
  std::atomic<int> source_rank_ = -1;
};

class CollectiveKernel final : public c10::OperatorKernel {
 public:
  explicit CollectiveKernel(const Collective& collective) : collective_(collective) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const {
    keys = keys.remove(c10::DispatchKey::BackendSelect);
    const size_t count = op.schema().arguments().size();
    const auto arguments = torch::jit::last(*stack, count);
    const auto group = arguments[*position_of("process_group", op)].toCustomClass<c10d::ProcessGroup>();
    const bool stages = keys.highestPriorityTypeId() == c10::DispatchKey::PrivateUse1 &&
                        !op.schema().returns().empty() && group->getBackend(kVk)->getBackendName() == "gloo";
    if (!stages) {
      wait_for_line(group.get());
      return op.redispatchBoxed(keys, stack);
    }

    const std::vector<Tensor> tensors = tensors_in(arguments);
    const c10::Device device = std::ranges::find_if(tensors, &Tensor::is_privateuseone)->device();
    const auto work = c10::make_intrusive<StagedWork>(collective_, op, arguments.vec(), group->getRank(), device);
    run_in_line(group.get(), [work] {
      work->hand_to_gloo();
      run_in_background([work] { work->complete(); });
    });
    // An operator returns its work, and before that may return its first argument.
    torch::jit::drop(*stack, count - (op.schema().returns().size() - 1));
    stack->emplace_back(c10::intrusive_ptr<c10d::Work>(work));
  }

 private:
  const Collective& collective_;
};

// Lets collectives that nobody waited for end before the interpreter does. One whose peer never comes is abandoned.
void finish_collectives() {
  if (!in_bad_fork()) wait_for_background(std::chrono::seconds(5));
}

}  // namespace

// The last key before the devices', and so the one place that sees the calls on "vk" and on the CPU alike.
TORCH_LIBRARY_IMPL(c10d, BackendSelect, m) {
  for (const Collective& collective : kCollectives) {
    m.impl(collective.name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<CollectiveKernel>(collective)));
  }
}

TORCH_LIBRARY_FRAGMENT(torch_vk, m) { m.def("finish_collectives", finish_collectives); }

}  // namespace torch_vk::ops
