#include "backend/generator.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "backend/device.h"
#include "backend/graph.h"

namespace torch_vk {
namespace {

// What `get_state` returns, as bytes. Users store it, so every later release must read it.
struct SavedState {
  static constexpr uint64_t kVersion = 1;

  uint64_t version;
  PhiloxState philox;
};

struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex device)
      : c10::GeneratorImpl(c10::Device(kVk, device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  static c10::DeviceType device_type() { return kVk; }

  void check_not_capturing() const {
    TORCH_CHECK(!is_current_stream_capturing(device().index()),
                "Cannot seed a generator while a graph is being captured. Seed it before the replay.");
  }

  void set_current_seed(uint64_t seed) override {
    check_not_capturing();
    state = {.seed = seed, .offset = 0};
  }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state.seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const SavedState saved{.version = SavedState::kVersion, .philox = state};
    const at::TensorBase bytes = at::detail::empty_cpu({static_cast<int64_t>(sizeof(saved))}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &saved, sizeof(saved));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    SavedState saved{};
    TORCH_CHECK(bytes.numel() == sizeof(saved), "The RNG state of a \"vk\" generator has ", sizeof(saved),
                " bytes, but this one has ", bytes.numel());
    std::memcpy(&saved, bytes.data(), sizeof(saved));
    TORCH_CHECK(saved.version == SavedState::kVersion, "This RNG state has format ", saved.version,
                ", and this torch-vk reads format ", SavedState::kVersion);
    if (saved.philox.seed != state.seed) check_not_capturing();
    state = saved.philox;
  }

  Generator* clone_impl() const override {
    auto* clone = new Generator(device().index());
    clone->state = state;
    return clone;
  }

  PhiloxState state{.seed = c10::default_rng_seed_val, .offset = 0};
};

}  // namespace

at::Generator make_generator(c10::DeviceIndex device) {
  return at::make_generator<Generator>(device < 0 ? current_device() : device);
}

const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto* const generators = [] {
    auto* all = new std::array<at::Generator, kMaxDevices>;
    for (c10::DeviceIndex index = 0; index < kMaxDevices; ++index) {
      (*all)[index] = make_generator(index);
      (*all)[index].get<Generator>()->state.seed = c10::detail::getNonDeterministicRandom();
    }
    return all;
  }();
  TORCH_CHECK(device < kMaxDevices, "There is no device vk:", +device);
  return (*generators)[device < 0 ? current_device() : device];
}

PhiloxState advance_generator(const std::optional<at::Generator>& generator, c10::Device device, uint64_t count) {
  auto* source = at::get_generator_or_default<Generator>(generator, default_generator(device.index()));
  const std::scoped_lock lock(source->mutex_);
  const PhiloxState first = source->state;
  source->state.offset += count;
  return first;
}

}  // namespace torch_vk
