// A kernel whose GLSL arrives at run time, from `torch.compile` or from `torch.vk.compile_shader`.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

struct CustomTensor {
  bool written;
  int64_t alignment;  // In bytes. The shader sees ALIGNED, which is 1 if every tensor has its own.
};

// The shader's arguments are, in order: a pointer for each tensor, a `Bounds` for each check, and 64-bit numbers.
// It sees LARGE, which is 1 if an offset or a position may not fit in 31 bits.
struct CustomShader {
  std::string name;
  std::string source;
  uint32_t threads;
  std::vector<std::pair<std::string, c10::ScalarType>> pointer_types;
  std::vector<CustomTensor> tensors;
  std::vector<std::string> checks;  // What each reports: an operator's name, or a message.
};

// The address of a tensor's first element, for a shader that may reach any part of its storage, as `as_strided` does.
Address declare_storage(Launch& launch, const at::Tensor& tensor, bool written);

// LARGE, for a shader that counts so many positions.
bool needs_large_indices(int64_t positions, at::TensorList tensors);

// Own it through a shared_ptr: streams and graphs keep it for as long as their commands may run.
class CustomKernel : public std::enable_shared_from_this<CustomKernel> {
 public:
  explicit CustomKernel(CustomShader shader);
  ~CustomKernel();

  // Raises any error in the source now, rather than at the first call.
  void compile(c10::Device device, size_t numbers) const;
  // `positions` is how far the shader counts, where that is more than its tensors' sizes. `aligned` is false if the
  // caller knows that runs of elements start at odd places, whatever the tensors' addresses.
  void operator()(c10::Device device, Grid grid, int64_t positions, bool aligned, at::TensorList tensors,
                  c10::IntArrayRef numbers) const;

 private:
  Variant variant(bool aligned, bool large) const;

  CustomShader shader_;
  std::vector<const char*> checks_;  // Interned, since an error may be raised after the kernel is freed.
  Kernel kernel_;
};

}  // namespace torch_vk::kernels
