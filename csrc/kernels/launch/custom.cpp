#include "kernels/launch/custom.h"

#include "runtime/intern.h"

namespace torch_vk::kernels {
namespace {

// Half of what a signed 32-bit index holds, as the last groups count past the end before they clamp.
constexpr int64_t kMostSmallPositions = int64_t{1} << 30;

}  // namespace

Address declare_storage(Launch& launch, const at::Tensor& tensor, bool written) {
  // A load that is masked off reads element zero instead, so it needs some memory there.
  if (tensor.numel() == 0) return launch.bounds("").error_slot;
  const c10::Storage& storage = tensor.storage();
  const Address first =
      written ? launch.write(storage.mutable_data(), storage.nbytes()) : launch.read(storage.data(), storage.nbytes());
  TORCH_CHECK(first != 0, "A tensor's data is not allocated on ", tensor.device());
  return first + tensor.storage_offset() * tensor.itemsize();
}

bool needs_large_indices(int64_t positions, at::TensorList tensors) {
  return positions > kMostSmallPositions || std::ranges::any_of(tensors, [](const at::Tensor& tensor) {
           return tensor.numel() > 0 && tensor.storage().nbytes() > INT32_MAX * tensor.itemsize();
         });
}

CustomKernel::CustomKernel(CustomShader shader)
    : shader_(std::move(shader)), kernel_(shader_.name, {}, shader_.source) {
  for (const std::string& check : shader_.checks) checks_.push_back(runtime::intern(check).c_str());
}

CustomKernel::~CustomKernel() {
  if (!in_bad_fork()) kernel_.free_pipelines();
}

Variant CustomKernel::variant(bool aligned, bool large) const {
  Variant variant{.threads = shader_.threads, .defines = {{"ALIGNED", aligned}, {"LARGE", large}}};
  for (const auto& [name, dtype] : shader_.pointer_types) variant.defines.emplace_back(name.c_str(), dtype);
  return variant;
}

void CustomKernel::compile(c10::Device device, size_t numbers) const {
  const size_t bytes =
      shader_.tensors.size() * sizeof(Address) + shader_.checks.size() * sizeof(Bounds) + numbers * sizeof(int64_t);
  kernel_.pipeline(open_device(device.index()), variant(true, false), bytes, /*skippable=*/false, runtime::Build::now);
}

void CustomKernel::operator()(c10::Device device, Grid grid, int64_t positions, bool aligned, at::TensorList tensors,
                              c10::IntArrayRef numbers) const {
  TORCH_CHECK(tensors.size() == shader_.tensors.size(), shader_.name, ": expected ", shader_.tensors.size(),
              " tensors, but got ", tensors.size());
  Launch launch(device);
  launch.keep(shared_from_this());
  ArgumentPack arguments;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const at::Tensor& tensor = tensors[index];
    const auto [written, alignment] = shader_.tensors[index];
    TORCH_CHECK(tensor.device() == device, shader_.name, ": Expected all tensors to be on the same device, but found ",
                device, " and ", tensor.device());
    const Address address = declare_storage(launch, tensor, written);
    arguments.add(address);
    aligned = aligned && (tensor.numel() == 0 || address % alignment == 0);
  }
  for (const char* check : checks_) arguments.add(launch.bounds(check));
  for (const int64_t number : numbers) arguments.add(number);
  launch(kernel_, variant(aligned, needs_large_indices(positions, tensors)), grid, arguments);
}

}  // namespace torch_vk::kernels
