#include "ops/support/pointwise.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

namespace torch_vk::ops {
namespace {

using kernels::Elementwise;
using kernels::ElementwiseOptions;

std::unordered_map<std::string_view, Elementwise>& kernels_by_name() {
  static std::unordered_map<std::string_view, Elementwise> kernels;
  return kernels;
}

// "add" and "Tensor" for "add.Tensor".
std::pair<std::string, std::string> split_overload(std::string_view name) {
  const size_t dot = name.find('.');
  return {std::string(name.substr(0, dot)), dot == std::string_view::npos ? "" : std::string(name.substr(dot + 1))};
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the check does not see that try_emplace moves it.
const Elementwise& define_pointwise(const char* name, const char* code, ElementwiseOptions options) {
  const auto [entry, added] = kernels_by_name().try_emplace(name, split_overload(name).first, code, std::move(options));
  TORCH_INTERNAL_ASSERT(added, name, " is defined twice");
  return entry->second;
}

const Elementwise& find_pointwise(std::string_view name) {
  const auto entry = kernels_by_name().find(name);
  TORCH_INTERNAL_ASSERT(entry != kernels_by_name().end(), "There is no elementwise kernel ", name);
  return entry->second;
}

std::string detail::out_name(std::string_view name) {
  const auto [base, overload] = split_overload(name);
  for (const std::string& candidate : {overload + "_out", "Out" + overload, std::string("grad_input")}) {
    if (c10::Dispatcher::singleton().findSchema({"aten::" + base, candidate})) return c10::str(base, '.', candidate);
  }
  return base + ".out";
}

}  // namespace torch_vk::ops
