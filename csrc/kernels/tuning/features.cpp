#include "kernels/tuning/features.h"

namespace torch_vk::kernels::tuning {
namespace {

using runtime::Capabilities;

struct Entry {
  Features flag;
  const char* name;
  bool (*is_in)(const Capabilities&);
  void (*hide)(Capabilities&);
};

template <auto kMember>
constexpr Entry entry(Features flag, const char* name) {
  return {.flag = flag,
          .name = name,
          .is_in = [](const Capabilities& capabilities) { return static_cast<bool>(capabilities.*kMember); },
          .hide = [](Capabilities& capabilities) { capabilities.*kMember = {}; }};
}

constexpr Entry kEntries[] = {
    entry<&Capabilities::bfloat16_matrix>(kBFloat16Matrices, "bfloat16 matrices"),
    entry<&Capabilities::bfloat16_dot>(kBFloat16Dot, "bfloat16 dot products"),
    entry<&Capabilities::int8_matrix>(kInt8Matrices, "int8 matrices"),
    entry<&Capabilities::int8_dot>(kInt8Dot, "int8 dot products"),
    entry<&Capabilities::float16_matrix>(kFloat16Matrices, "float16 matrices"),
    entry<&Capabilities::float16_dot>(kFloat16Dot, "float16 dot products"),
    entry<&Capabilities::float16>(kFloat16, "float16 arithmetic"),
    entry<&Capabilities::keeps_float16_denormals>(kDenormals, "support for denormal numbers"),
};

}  // namespace

Features features_of(const Capabilities& capabilities) {
  Features features = 0;
  for (const Entry& each : kEntries) features |= each.is_in(capabilities) ? each.flag : 0;
  return features;
}

void hide(Capabilities& capabilities, Features features) {
  features &= features_of(capabilities);
  if ((features & kFloat16) != 0) features |= kMatrices | kFloat16Dot | kBFloat16Dot;
  if ((features & kDenormals) != 0) {
    features |= kFloat16Dot;
    // A device may tie the widths together.
    capabilities.keeps_float32_denormals = capabilities.keeps_float64_denormals = false;
  }
  for (const Entry& each : kEntries) {
    if ((features & each.flag) != 0) each.hide(capabilities);
  }
}

std::string names_of(Features features) {
  std::string names;
  for (const Entry& each : kEntries) {
    if ((features & each.flag) != 0) names.append(names.empty() ? "" : ", ").append(each.name);
  }
  return names;
}

}  // namespace torch_vk::kernels::tuning
