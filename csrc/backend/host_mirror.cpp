#include "backend/host_mirror.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/zeros.h>

#include "backend/tensor.h"

namespace torch_vk {
namespace {

// The bytes of one storage that a call uses, and their copy.
struct Span {
  int64_t begin = std::numeric_limits<int64_t>::max();
  int64_t end = 0;
  at::Tensor on_host;
};

bool has_data(const at::Tensor& tensor) { return tensor.numel() > 0 && !tensor._is_zerotensor(); }

void extend(Span& span, const at::Tensor& tensor) {
  // Aligned to the largest element, so that every view of the copy starts at a whole offset.
  constexpr int64_t kAlignment = 16;
  const int64_t first = tensor.storage_offset() * tensor.element_size();
  const auto bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  span.begin = std::min(span.begin, first / kAlignment * kAlignment);
  span.end = std::max(span.end, first + static_cast<int64_t>(bytes));
}

at::Tensor download(const at::Tensor& tensor, const Span& span) {
  TORCH_CHECK(span.end <= static_cast<int64_t>(tensor.storage().nbytes()), "A tensor's data is not allocated on ",
              tensor.device());
  return empty({0}, tensor.options().dtype(at::kByte))
      .set_(tensor.storage(), span.begin, {span.end - span.begin})
      .cpu();
}

at::Tensor view_like(const at::Tensor& tensor, const Span& span) {
  at::Tensor view = at::detail::empty_cpu({0}, tensor.scalar_type());
  view.set_(span.on_host.storage(), tensor.storage_offset() - span.begin / tensor.element_size(), tensor.sizes(),
            tensor.strides());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

}  // namespace

HostMirror::HostMirror(c10::ArrayRef<at::Tensor> tensors) {
  std::unordered_map<const c10::StorageImpl*, Span> spans;
  for (const at::Tensor& tensor : tensors) {
    if (has_data(tensor)) extend(spans[tensor.storage().unsafeGetStorageImpl()], tensor);
  }
  for (const at::Tensor& tensor : tensors) {
    at::Tensor& mirror = mirrors_[tensor.unsafeGetTensorImpl()];
    if (!has_data(tensor)) {
      mirror = at::zeros(tensor.sizes(), tensor.scalar_type());
      continue;
    }
    Span& span = spans[tensor.storage().unsafeGetStorageImpl()];
    if (!span.on_host.defined()) {
      span.on_host = download(tensor, span);
      bytes_copied_ += span.end - span.begin;
    }
    mirror = view_like(tensor, span);
  }
}

void HostMirror::write_back(const at::Tensor& tensor) {
  const at::Tensor& mirror = on_host(tensor);
  if (mirror.sizes() != tensor.sizes()) resize(*tensor.unsafeGetTensorImpl(), mirror.sizes(), mirror.strides());
  tensor.copy_(mirror);
  bytes_copied_ += static_cast<int64_t>(mirror.nbytes());
}

at::Tensor HostMirror::upload(const at::Tensor& result, c10::Device device) {
  at::Tensor uploaded = result.to(device);
  bytes_copied_ += static_cast<int64_t>(uploaded.nbytes());
  return uploaded;
}

}  // namespace torch_vk
