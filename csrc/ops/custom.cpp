// How Python defines and launches kernels of its own; see torch_vk/vk/_kernel.py.
#include "kernels/launch/custom.h"

#include <mutex>
#include <unordered_map>

#include "backend/bindings.h"

namespace torch_vk::ops {
namespace {

using c10::IntArrayRef;
using kernels::CustomKernel;
using kernels::to_uint;

// Python holds a kernel by its number.
class Registry {
 public:
  int64_t add(kernels::CustomShader shader) {
    const std::scoped_lock lock(mutex_);
    kernels_.emplace(++last_number_, std::make_shared<CustomKernel>(std::move(shader)));
    return last_number_;
  }

  std::shared_ptr<const CustomKernel> at(int64_t number) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(number);
    TORCH_CHECK(found != kernels_.end(), "Kernel ", number, " was never defined, or has been released");
    return found->second;
  }

  void remove(int64_t number) {
    const std::scoped_lock lock(mutex_);
    kernels_.erase(number);
  }

 private:
  std::mutex mutex_;
  int64_t last_number_ = 0;
  std::unordered_map<int64_t, std::shared_ptr<const CustomKernel>> kernels_;
};

Registry& registry() {
  static auto* const kernels = new Registry;
  return *kernels;
}

c10::Device device_at(int64_t index) { return {kVk, resolve_device(static_cast<c10::DeviceIndex>(index))}; }

int64_t define_kernel(std::string name, std::string source, int64_t threads, const std::vector<std::string>& type_names,
                      const std::vector<c10::ScalarType>& dtypes, IntArrayRef written, IntArrayRef alignments,
                      std::vector<std::string> checks) {
  kernels::CustomShader shader{
      .name = std::move(name), .source = std::move(source), .threads = to_uint(threads), .checks = std::move(checks)};
  for (size_t index = 0; index < dtypes.size(); ++index) {
    shader.pointer_types.emplace_back(type_names.at(index), dtypes[index]);
  }
  for (size_t index = 0; index < written.size(); ++index) {
    shader.tensors.push_back({.written = written[index] != 0, .alignment = alignments.at(index)});
  }
  return registry().add(std::move(shader));
}

void compile_kernel(int64_t kernel, int64_t device, int64_t numbers) {
  registry().at(kernel)->compile(device_at(device), numbers);
}

// One list is the cheapest for Python to pass: the device, the grid, `positions`, `aligned`, then the shader's numbers.
void launch_kernel(int64_t kernel, at::TensorList tensors, IntArrayRef numbers) {
  constexpr size_t kHeader = 6;
  TORCH_CHECK(numbers.size() >= kHeader, "launch_kernel: expected at least ", kHeader, " numbers");
  (*registry().at(kernel))(device_at(numbers[0]), {numbers[1], numbers[2], numbers[3]}, numbers[4], numbers[5] != 0,
                           tensors, numbers.slice(kHeader));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def(
      "define_kernel(str name, str source, int threads, str[] type_names, ScalarType[] dtypes, int[] written, "
      "int[] alignments, str[] checks) -> int",
      define_kernel);
  define_binding(m, "release_kernel", [](int64_t kernel) { registry().remove(kernel); });
  m.def("compile_kernel", compile_kernel);
  m.def("launch_kernel", launch_kernel);
}

}  // namespace torch_vk::ops
