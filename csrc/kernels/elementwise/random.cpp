#include "kernels/elementwise/random.h"

#include <ATen/MemoryOverlap.h>

#include <sstream>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/elementwise/philox.h"
#include "kernels/launch/tensor_table.h"

namespace torch_vk::kernels {
namespace {

std::string declare(const std::string& expression, const DistributionOptions& options) {
  std::ostringstream text;
  text << "#define EXPRESSION " << expression << "\n#define MASK_EXPRESSION "
       << (options.mask.empty() ? "true" : options.mask) << "\n#define REQUIREMENT "
       << (options.requirement.empty() ? "true" : options.requirement) << "\n#define FOR_EACH_SCALAR(F)";
  for (const std::string& scalar : options.scalars) text << " F(" << scalar << ")";
  text << '\n';
  return text.str();
}

bool has_dtype(const at::Tensor& tensor, c10::ScalarType dtype) {
  return tensor.defined() && tensor.scalar_type() == dtype;
}

bool allows_vectors(const at::Tensor& tensor) { return !tensor.defined() || is_aligned(tensor.const_data_ptr(), 16); }

}  // namespace

Distribution::Distribution(const std::string& name, const std::string& expression, DistributionOptions options)
    : options_(std::move(options)), kernel_(name, "elementwise/random.glsl", declare(expression, options_)) {}

void Distribution::operator()(const Tensors& tensors, const std::optional<at::Generator>& generator,
                              c10::ArrayRef<c10::Scalar> scalars) const {
  const at::Tensor& output = tensors.output;
  check_dtype(kernel_.name(), output.scalar_type(), options_.dtypes);
  at::assert_no_internal_overlap(output);
  if (output.numel() == 0) return;

  Tensors dense = tensors;
  if (!output.is_non_overlapping_and_dense()) dense.output = empty(output.sizes(), output.options());
  for (at::Tensor* input : {&dense.input, &dense.other}) {
    if (!input->defined() || (input->device() == output.device() && same_dense_layout(*input, dense.output))) continue;
    const at::Tensor given = *input;
    *input = empty_strided(output.sizes(), dense.output.strides(), output.options().dtype(given.dtype()));
    copy(*input, given);
  }
  launch(dense, generator, scalars);
  if (!dense.output.is_same(output)) copy(output, dense.output);
}

void Distribution::launch(const Tensors& tensors, const std::optional<at::Generator>& generator,
                          c10::ArrayRef<c10::Scalar> scalars) const {
  const auto& [output, input, mask, other] = tensors;
  const bool precise = has_dtype(output, at::kDouble) || has_dtype(input, at::kDouble);
  const c10::ScalarType number = options_.draw == Draw::bits ? at::kUInt64 : precise ? at::kDouble : at::kFloat;
  const int width = options_.draw == Draw::many ? 1 : output.itemsize() <= 2 ? 8 : 4;
  const RandomSource source = next_random_source(generator, output.device());

  Launch launch(output.device());
  const Variant variant{.threads = launch.threads(),
                        .defines = {{"Output", output.scalar_type()},
                                    {"Input", (input.defined() ? input : output).scalar_type()},
                                    {"Mask", at::kBool},
                                    {"Number", number},
                                    {"DRAW", options_.draw},
                                    {"WIDTH", width},
                                    {"HAS_INPUT", input.defined()},
                                    {"HAS_OTHER", other.defined()},
                                    {"HAS_MASK", mask.defined()},
                                    source.define()}};
  ArgumentPack arguments;
  arguments.add(source.argument);
  arguments.add(launch.bounds(options_.complaint));
  arguments.add(launch.write(output));
  arguments.add(launch.read(input));
  arguments.add(launch.read(other));
  arguments.add(launch.write(mask));
  arguments.add(output.numel());
  arguments.add(uint32_t{allows_vectors(output) && allows_vectors(input) && allows_vectors(mask)});
  for (const c10::Scalar& scalar : scalars) arguments.add_value(scalar, number);
  launch(kernel_, variant, {ceil_div(output.numel(), int64_t{variant.threads} * width)}, arguments);
}

}  // namespace torch_vk::kernels
