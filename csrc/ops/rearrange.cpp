// Operators that only move elements: joining, rolling, flipping and shuffling.
#include <ATen/core/IListRef.h>
#include <ATen/native/IndexKernel.h>
#include <ATen/ops/cat_meta.h>
#include <ATen/ops/channel_shuffle_native.h>
#include <ATen/ops/flip_native.h>
#include <ATen/ops/roll_native.h>

#include "kernels/concatenate.h"
#include "kernels/flip.h"
#include "ops/indexing.h"
#include "ops/structured.h"

namespace torch_vk {
namespace {

using at::Tensor;

void cat(const at::meta::structured_cat::meta_return_ty& checked, const at::ITensorListRef& tensors, int64_t /*dim*/,
         const Tensor& out) {
  for (const Tensor& tensor : tensors) check_same_device("cat", {&out, &tensor});
  kernels::concatenate(out, tensors, checked.dim);
}

void flip(at::TensorIterator& iter, bool /*quantized*/) { kernels::flip(iter); }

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
  m.impl("channel_shuffle", at::native::channel_shuffle);
  m.impl("roll", at::native::roll);
  m.impl("narrow_copy.out", narrow_copy_out);
}

}  // namespace torch_vk
