// When a fused operator must give way to plain ones, which PyTorch can map and differentiate in every way.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <initializer_list>

namespace torch_vk::ops {

// Whether forward-mode differentiation follows one of these, or a transform of `torch.func` is running. Even `vjp`
// counts, since its result may be mapped or differentiated after it has returned.
inline bool is_transformed(std::initializer_list<const at::Tensor*> tensors) {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode) ||
         std::ranges::any_of(tensors, [](const at::Tensor* tensor) {
           return tensor->defined() && tensor->_fw_grad(/*level=*/0).defined();
         });
}

}  // namespace torch_vk::ops
