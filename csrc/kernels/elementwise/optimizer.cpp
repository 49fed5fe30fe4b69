#include "kernels/elementwise/optimizer.h"

#include <ATen/OpMathType.h>

#include <cmath>

#include "kernels/launch/tensor_table.h"

namespace torch_vk::kernels {
namespace {

using List = TensorTable::List;
using Use = TensorTable::Use;

Address read_float(Launch& launch, const OptimizerStep& step, const char* what, const std::optional<at::Tensor>& flag) {
  if (!flag || !flag->defined()) return 0;
  TORCH_CHECK(flag->numel() == 1 && flag->scalar_type() == at::kFloat, step.name, ": ", what,
              " must be one float32 number, but has dtype ", flag->scalar_type(), " and shape ", flag->sizes());
  return launch.read(*flag);
}

// `state` follows the parameters and gradients in the table, and `numbers` follow `Step` in the arguments.
void run(const Kernel& kernel, const OptimizerStep& step, c10::ArrayRef<List> state, bool option,
         std::initializer_list<double> numbers) {
  if (step.parameters.empty()) return;
  const c10::ScalarType dtype = step.parameters[0].scalar_type();
  check_dtype(step.name, dtype, kFloats);
  const c10::ScalarType number_dtype = at::toOpMathType(dtype);
  Launch launch(step.parameters[0].device());

  double rate = 0;
  at::Tensor rate_on_device;
  if (const auto* tensor = std::get_if<at::Tensor>(&step.learning_rate)) {
    TORCH_CHECK(tensor->numel() == 1, step.name, ": lr must be one number, but has shape ", tensor->sizes());
    if (tensor->is_cpu()) {
      rate = tensor->item<double>();
    } else {
      rate_on_device = tensor->to(number_dtype);
    }
  } else {
    rate = std::get<double>(step.learning_rate);
  }

  const Address grad_scale = read_float(launch, step, "grad_scale", step.grad_scale);
  const Address found_inf = read_float(launch, step, "found_inf", step.found_inf);
  c10::SmallVector<List, 6> lists{{"Parameter", step.parameters, Use::write},
                                  {"Gradient", step.gradients, grad_scale != 0 ? Use::write : Use::read}};
  lists.append(state.begin(), state.end());
  const TensorTable table(launch, step.name, lists);
  for (const List& list : lists) check_dtype(step.name, list.tensors[0].scalar_type(), kFloats);
  Variant variant = table.variant();
  // Variants rather than tests for null: lavapipe loads from a uniform address even in a branch not taken.
  variant.defines.append({{"Number", number_dtype},
                          {"Flag", at::kFloat},
                          {"STORED_RATE", rate_on_device.defined()},
                          {"SCALED", grad_scale != 0},
                          {"SKIPPABLE", found_inf != 0}});

  ArgumentPack arguments;
  arguments.add(table.argument());
  arguments.add(launch.read(rate_on_device));
  arguments.add(grad_scale);
  arguments.add(found_inf);
  arguments.add(uint32_t{step.maximize});
  arguments.add(uint32_t{option});
  arguments.add_value(rate, number_dtype);
  arguments.add_value(step.weight_decay, number_dtype);
  for (const double number : numbers) arguments.add_value(number, number_dtype);
  launch(kernel, variant, table.grid(), arguments);
  table.finish();
}

}  // namespace

void sgd(const OptimizerStep& step, const SgdOptions& options) {
  static const Kernel kernel("sgd", "elementwise/optimizer_sgd.glsl");
  const List buffers{"Momentum", options.momentum_buffers, Use::write};
  const bool has_momentum = options.momentum != 0 || !options.momentum_buffers.empty();
  run(kernel, step, has_momentum ? c10::ArrayRef(buffers) : c10::ArrayRef<List>(), options.first_step,
      {options.momentum, 1 - options.dampening, options.nesterov ? 1.0 : 0.0});
}

void adam(const OptimizerStep& step, const AdamOptions& options) {
  static const Kernel kernel("adam", "elementwise/optimizer_adam.glsl");
  c10::SmallVector<List, 4> state{{"Count", options.step_counts, Use::number},
                                  {"Average", options.averages, Use::write},
                                  {"Square", options.square_averages, Use::write}};
  if (options.largest_square_averages) state.push_back({"Largest", *options.largest_square_averages, Use::write});
  run(kernel, step, state, options.decoupled_weight_decay,
      {options.beta1, 1 - options.beta1, std::log(options.beta1), options.beta2, 1 - options.beta2,
       std::log(options.beta2), options.eps});
}

void adagrad(const OptimizerStep& step, const AdagradOptions& options) {
  static const Kernel kernel("adagrad", "elementwise/optimizer_adagrad.glsl");
  run(kernel, step, {{"Count", options.step_counts, Use::number}, {"Sum", options.square_sums, Use::write}}, false,
      {options.learning_rate_decay, options.eps});
}

}  // namespace torch_vk::kernels
