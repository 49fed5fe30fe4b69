// Operators that only move elements: joining, rolling, flipping and shuffling.
#include <ATen/core/IListRef.h>
#include <ATen/native/IndexKernel.h>
#include <ATen/ops/cat_meta.h>
#include <ATen/ops/flip_native.h>
#include <ATen/ops/roll_native.h>

#include "backend/tensor.h"
#include "kernels/copy/concatenate.h"
#include "kernels/copy/flip.h"
#include "ops/support/indexing.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

void cat(const at::meta::structured_cat::meta_return_ty& checked, const at::ITensorListRef& tensors, int64_t /*dim*/,
         const Tensor& out) {
  for (const Tensor& tensor : tensors) check_same_device("cat", {&out, &tensor});
  kernels::concatenate(out, tensors, checked.dim);
}

void flip(at::TensorIterator& iter, bool /*quantized*/) { kernels::flip(iter); }

Tensor channel_shuffle(const Tensor& self, int64_t groups) {
  TORCH_CHECK(self.dim() > 2, "channel_shuffle expects input with > 2 dims, but got input with sizes ", self.sizes());
  TORCH_CHECK(groups > 0, "Number of groups to divide channels in must be positive. Value of groups:", groups);
  TORCH_CHECK(self.size(1) % groups == 0, "Number of channels must be divisible by groups. Got ", self.size(1),
              " channels and ", groups, " groups.");
  const int64_t members = self.size(1) / groups;
  Tensor out = empty(self.sizes(), self.options().memory_format(self.suggest_memory_format()));
  out.unflatten(1, {members, groups}).copy_(self.unflatten(1, {groups, members}).transpose(1, 2));
  return out;
}

Tensor& narrow_copy_out(const Tensor& self, int64_t dim, int64_t start, int64_t length, Tensor& out) {
  const Tensor part = self.narrow(dim, start, length);
  prepare_out("narrow_copy", out, part.sizes(), self.scalar_type(), {&self});
  return out.copy_(part);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_cat>(m, "cat", "cat.out", cat);
  at::native::flip_stub.set_privateuse1_dispatch_ptr(flip);
  m.impl("flip", at::native::flip);
  m.impl("channel_shuffle", channel_shuffle);
  m.impl("roll", at::native::roll);
  m.impl("narrow_copy.out", narrow_copy_out);
}

}  // namespace torch_vk::ops
