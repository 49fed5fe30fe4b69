// A sparse tensor is a few dense ones, its indices and its values. So many of ATen's kernels for the CPU's sparse
// tensors only call dense operators, and serve any device. This file lists them. An operator that the folder lacks is
// refused by backend/fallback.cpp.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/clone_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "backend/boxed.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::DispatchKey;
using Names = std::initializer_list<std::string>;

// Each of these takes zero to zero, and may have an in-place and an `out=` form.
const Names kUnary{"abs",   "angle",      "asin",  "asinh",   "atan", "atanh", "ceil",  "conj_physical", "deg2rad",
                   "erf",   "erfinv",     "expm1", "floor",   "frac", "isinf", "isnan", "isneginf",      "isposinf",
                   "log1p", "nan_to_num", "neg",   "rad2deg", "relu", "round", "sgn",   "sign",          "signbit",
                   "sin",   "sinh",       "sqrt",  "tan",     "tanh", "trunc"};

const Names kForEveryLayout{"_nnz",
                            "_to_sparse",
                            "_to_sparse.sparse_dim",
                            "_to_sparse_csc",
                            "_to_sparse_csr",
                            "add.Tensor",
                            "add_.Tensor",
                            "copy_",
                            "dense_dim",
                            "empty.memory_format",
                            "empty_like",
                            "mul.Tensor",
                            "mul_.Tensor",
                            "resize_as_sparse_",
                            "sparse_dim",
                            "sum",
                            "sum.dim_IntList",
                            "threshold_backward",
                            "threshold_backward.grad_input",
                            "values",
                            "zero_"};

const Names kForCoordinates{"_coalesced_",
                            "_dimI",
                            "_dimV",
                            "_indices",
                            "_sparse_broadcast_to",
                            "_sparse_coo_tensor_with_dims",
                            "_sparse_coo_tensor_with_dims_and_tensors",
                            "_values",
                            "any",
                            "cat",
                            "copy_sparse_to_sparse_",
                            "div.Tensor",
                            "div.Tensor_mode",
                            "div.out",
                            "div.out_mode",
                            "div_.Tensor",
                            "div_.Tensor_mode",
                            "floor_divide",
                            "floor_divide.out",
                            "floor_divide_.Tensor",
                            "indices",
                            "is_coalesced",
                            "mv",
                            "narrow_copy",
                            "native_norm",
                            "native_norm.ScalarOpt_dim_dtype",
                            "norm.ScalarOpt_dim",
                            "norm.ScalarOpt_dim_dtype",
                            "permute",
                            "pow.Tensor_Scalar",
                            "pow.Tensor_Scalar_out",
                            "sparse_resize_",
                            "sparse_resize_and_clear_",
                            "sub.Tensor",
                            "sub.out",
                            "sub_.Tensor",
                            "unsqueeze",
                            "view_as_complex",
                            "view_as_real",
                            "zeros.out"};

const Names kForCompressed{"_conj_physical", "_to_dense",    "ccol_indices",    "clone",
                           "col_indices",    "crow_indices", "fill_.Scalar",    "mul.Scalar",
                           "mul.out",        "mul_.Scalar",  "normal_",         "resize_",
                           "row_indices",    "select.int",   "select_copy.int", "sparse_mask"};

// The device that the call names, or else that of its first tensor here.
std::optional<c10::Device> device_of(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> found;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) return argument.toDevice();
    for_each_tensor(argument, [&](const Tensor& tensor) {
      if (!found && tensor.is_privateuseone()) found = tensor.device();
    });
  }
  return found;
}

// ATen would make blocks of a sparse tensor on the CPU.
void refuse_blocks(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<int> position = op.schema().argumentIndexWithName("blocksize");
  TORCH_CHECK_NOT_IMPLEMENTED(!position || arguments[*position].isNone(),
                              "\"vk\" cannot change a sparse tensor's blocks. Call to_dense() first.");
}

template <DispatchKey kHostKey>
void borrow_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (kHostKey != DispatchKey::CPU) refuse_blocks(op, arguments);
  // ATen makes every sparse tensor on the current device, whichever it is asked for.
  const c10::OptionalDeviceGuard guard(device_of(arguments));
  op.callBoxedForDispatchKey(kHostKey, *stack);
}

// Passes over what the CPU has no kernel for, in this layout or in this version of PyTorch.
template <DispatchKey kHostKey>
void borrow_kernels(torch::Library& m, Names particular) {
  const auto borrow = [&](const std::string& name) {
    const size_t dot = std::min(name.find('.'), name.size());
    const auto op = c10::Dispatcher::singleton().findSchema(
        {"aten::" + name.substr(0, dot), name.substr(std::min(dot + 1, name.size()))});
    if (op && op->hasKernelForDispatchKey(kHostKey))
      m.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<borrow_kernel<kHostKey>>());
  };
  for (const std::string& name : kUnary) {
    for (const char* form : {"", "_", ".out"}) borrow(name + form);
  }
  std::ranges::for_each(kForEveryLayout, borrow);
  std::ranges::for_each(particular, borrow);
}

Tensor clone(const Tensor& self, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(self.device());
  // ATen refuses every format, even the one that a parameter's `deepcopy` passes.
  return at::native::clone_sparse(self, format == at::MemoryFormat::Preserve ? std::nullopt : format);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  borrow_kernels<DispatchKey::SparseCPU>(m, kForCoordinates);
  m.impl("clone", clone);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) { borrow_kernels<DispatchKey::SparseCsrCPU>(m, kForCompressed); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const char* name :
       {"_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_bsc", "_to_sparse_bsr", "_to_sparse_csc", "_to_sparse_csr"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<borrow_kernel<DispatchKey::CPU>>());
}

}  // namespace torch_vk::ops
