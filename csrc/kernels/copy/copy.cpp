#include "kernels/copy/copy.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>

#include "backend/allocator.h"
#include "backend/overlap.h"
#include "backend/stream.h"
#include "kernels/copy/float8.h"
#include "kernels/copy/transpose.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/launch/launch.h"
#include "runtime/transfer.h"

namespace torch_vk::kernels {
namespace {

bool needs_conversion(const at::Tensor& target, const at::Tensor& source) {
  return target.scalar_type() != source.scalar_type() || target.is_conj() != source.is_conj() ||
         target.is_neg() != source.is_neg();
}

// The same memory, without its lazy bits, as integers. Sixteen-byte elements gain a last dimension of two.
at::Tensor as_bits(const at::Tensor& tensor) {
  const c10::ScalarType dtype = bits_dtype(tensor.scalar_type());
  const auto parts = static_cast<int64_t>(tensor.itemsize() / c10::elementSize(dtype));
  at::DimVector sizes(tensor.sizes());
  at::DimVector strides(tensor.strides());
  if (parts > 1) {
    for (int64_t& stride : strides) stride *= parts;
    sizes.push_back(parts);
    strides.push_back(1);
  }
  auto bits = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(tensor.storage()),
                                                       c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                       c10::scalarTypeToTypeMeta(dtype));
  bits.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, tensor.storage_offset() * parts);
  return bits;
}

at::TensorIterator iterate(const at::Tensor& target, const at::Tensor& source) {
  return at::TensorIteratorConfig()
      .add_owned_output(target)
      .add_owned_const_input(source)
      .resize_outputs(false)
      .check_all_same_dtype(false)
      .check_all_same_device(false)
      .build();
}

// For a target such as overlapping windows: one slice after another, so that the same value always comes last.
void copy_slices(const at::Tensor& target, const at::Tensor& source) {
  at::assert_no_internal_overlap(target);
  const at::Tensor targets = target.squeeze(), sources = source.squeeze();
  const c10::IntArrayRef sizes = targets.sizes();
  const int64_t dim = std::ranges::min_element(sizes) - sizes.begin();
  for (int64_t i = 0; i < sizes[dim]; ++i) copy(targets.select(dim, i), sources.select(dim, i));
}

void copy_within_device(const at::Tensor& target, const at::Tensor& source) {
  static const ElementwiseOptions options{.inputs = {"x"}, .keep_dtypes = true};
  static const std::array<Elementwise, 4> copies{{{"copy", "x", options},
                                                  {"copy_conj", "conj(x)", options},
                                                  {"copy_neg", "neg(x)", options},
                                                  {"copy_neg_conj", "neg(conj(x))", options}}};
  if (may_race(target, source, Reading::in_step)) {
    at::assert_no_internal_overlap(target);
    at::assert_no_partial_overlap(target, source);
    return copy_within_device(target, source.clone());
  }
  if (may_overlap_itself(*target.unsafeGetTensorImpl())) return copy_slices(target, source.expand_as(target));
  const bool converts = needs_conversion(target, source);
  if (target.dtype() != source.dtype() &&
      (c10::isFloat8Type(target.scalar_type()) || c10::isFloat8Type(source.scalar_type())))
    return convert_float8(target, source);
  at::TensorIterator iter = converts ? iterate(target, source) : iterate(as_bits(target), as_bits(source));
  const int signs = (target.is_conj() != source.is_conj() ? 1 : 0) + (target.is_neg() != source.is_neg() ? 2 : 0);
  if (signs != 0 || !try_transpose(iter)) copies[signs](iter);
}

// Both tensors are the same dense run of bytes, one on the host and one on a device.
void transfer(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  const bool uploads = source.is_cpu();
  const at::Tensor& on_device = uploads ? target : source;
  TORCH_CHECK(on_device.storage().data() != nullptr, "A tensor's data is not allocated on ", on_device.device());
  runtime::Stream& stream = current_runtime_stream(on_device.device().index());
  if (uploads) {
    runtime::upload(stream, address_of(target.mutable_data_ptr()), source.const_data_ptr(), target.nbytes(),
                    non_blocking);
  } else {
    runtime::download(stream, target.mutable_data_ptr(), address_of(source.const_data_ptr()), target.nbytes(),
                      non_blocking);
    raise_kernel_errors(stream);
  }
}

// Equal strides are not enough: the gaps of a view belong to someone else.
bool same_bytes(const at::Tensor& target, const at::Tensor& source) {
  if (needs_conversion(target, source) || target.sizes() != source.sizes()) return false;
  if (target.is_contiguous() && source.is_contiguous()) return true;
  return target.is_non_overlapping_and_dense() && target.strides() == source.strides();
}

// Whether the device can take part in converting from or to `dtype`.
bool device_converts(c10::Device device, c10::ScalarType dtype) {
  const bool float64 = dtype == at::kDouble || dtype == at::kComplexDouble;
  return float64 ? capabilities(device).float64 : !c10::isFloat8Type(dtype);
}

// An uninitialized tensor on `device` that a plain transfer can move `tensor` to or from.
at::Tensor counterpart(const at::Tensor& tensor, c10::Device device) {
  at::Tensor other = at::empty_like(tensor, tensor.options().device(device));
  other._set_conj(tensor.is_conj());
  other._set_neg(tensor.is_neg());
  return other;
}

// The device rearranges and converts, as it is the quicker of the two. The host only packs or unpacks
// its own side when that has gaps, and converts the dtypes that the device cannot.
void copy_with_host(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (same_bytes(target, source)) {
    return raising_out_of_memory("memory for a transfer", [&] { transfer(target, source, non_blocking); });
  }
  const bool uploads = source.is_cpu();
  const at::Tensor& on_host = uploads ? source : target;
  const at::Tensor& on_device = uploads ? target : source;
  const c10::Device device = on_device.device();
  const bool host_converts = needs_conversion(target, source) && !(device_converts(device, target.scalar_type()) &&
                                                                   device_converts(device, source.scalar_type()));
  at::Tensor between;
  if (host_converts) {
    between = counterpart(on_device, at::kCPU);
  } else {
    between = counterpart(on_host, on_host.is_non_overlapping_and_dense() ? device : at::kCPU);
  }
  // The host's step must not start before its input has arrived.
  between.copy_(source, non_blocking && (uploads || !between.is_cpu()));
  target.copy_(between, non_blocking);
}

}  // namespace

void copy(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (source.is_complex() && !target.is_complex() && target.scalar_type() != at::kBool) {
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  }
  if (target.device() == source.device()) return copy_within_device(target, source);
  TORCH_CHECK(at::is_expandable_to(source.sizes(), target.sizes()), "copy_: the source's shape ", source.sizes(),
              " cannot be broadcast to the target's shape ", target.sizes());
  at::assert_no_internal_overlap(target);
  if (target.numel() == 0) return;
  if (target.is_cpu() || source.is_cpu()) return copy_with_host(target, source, non_blocking);
  // Vulkan devices share no memory, with each other or with another backend.
  target.copy_(source.cpu(), non_blocking);
}

void fill(const at::Tensor& target, const c10::Scalar& value) {
  // The CPU rounds the number and checks its range. The device only repeats the bits.
  at::Tensor number = at::scalar_tensor(value, at::TensorOptions(target.scalar_type()));
  if (target.is_conj()) number = number.conj_physical();
  if (target.is_neg()) number = number.neg();
  const auto* words = static_cast<const int64_t*>(number.const_data_ptr());
  const at::Tensor bits = as_bits(target);
  const auto fill_bits = [](const at::Tensor& part, int64_t word) {
    static const Elementwise kernel("fill", "value", {.scalars = {"value"}});
    auto iter = at::TensorIteratorConfig()
                    .set_check_mem_overlap(false)
                    .check_all_same_dtype(false)
                    .resize_outputs(false)
                    .add_output(part)
                    .build();
    kernel(iter, word);
  };
  switch (target.itemsize()) {
    case 1:
      return fill_bits(bits, *static_cast<const uint8_t*>(number.const_data_ptr()));
    case 2:
      return fill_bits(bits, *static_cast<const int16_t*>(number.const_data_ptr()));
    case 4:
      return fill_bits(bits, *static_cast<const int32_t*>(number.const_data_ptr()));
    case 8:
      return fill_bits(bits, words[0]);
    default:
      fill_bits(bits.select(-1, 0), words[0]);
      fill_bits(bits.select(-1, 1), words[1]);
  }
}

}  // namespace torch_vk::kernels
