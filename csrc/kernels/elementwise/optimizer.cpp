#include "kernels/elementwise/optimizer.h"

#include <ATen/OpMathType.h>

#include <cmath>

#include "backend/overlap.h"
#include "kernels/launch/tensor_table.h"

namespace torch_vk::kernels {
namespace {

using List = TensorTable::List;
using Lists = c10::SmallVector<List, 6>;
using Use = TensorTable::Use;

Address read_float(Launch& launch, const OptimizerStep& step, const char* what, const std::optional<at::Tensor>& flag) {
  if (!flag || !flag->defined()) return 0;
  TORCH_CHECK(flag->numel() == 1 && flag->scalar_type() == at::kFloat, step.name, ": ", what,
              " must be one float32 number, but has dtype ", flag->scalar_type(), " and shape ", flag->sizes());
  return launch.read(*flag);
}

// `numbers` follow `Step` in the arguments.
void dispatch(const Kernel& kernel, const OptimizerStep& step, c10::ArrayRef<List> lists, bool option,
              std::initializer_list<double> numbers) {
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

// The tensors of one parameter.
Lists at_position(const char* name, Lists lists, size_t position) {
  for (List& list : lists) list.tensors = list.tensors.slice(position, 1);
  for (const List& a : lists) {
    const auto races = [&](const List& b) {
      return &a != &b && a.use == Use::write && may_race(a.tensors[0], b.tensors[0], Reading::anywhere);
    };
    TORCH_CHECK(std::ranges::none_of(lists, races), name,
                ": unsupported operation: a parameter and its state refer to a single memory location. "
                "Please clone() the tensor before performing the operation.");
  }
  return lists;
}

// `state` follows the parameters and gradients in the table. What the step both reads and overwrites is copied first.
// Parameters that share memory are stepped one after another, as on the CPU.
void run(const Kernel& kernel, const OptimizerStep& step, c10::ArrayRef<List> state, bool option,
         std::initializer_list<double> numbers) {
  if (step.parameters.empty()) return;
  const bool unscales = step.grad_scale && step.grad_scale->defined();
  Lists lists{{"Parameter", step.parameters, Use::write},
              {"Gradient", step.gradients, unscales ? Use::write : Use::read}};
  lists.append(state.begin(), state.end());

  c10::SmallVector<at::TensorList, 6> written_lists;
  for (const List& list : lists) {
    if (list.use == Use::write) written_lists.push_back(list.tensors);
  }
  const WrittenExtents written(written_lists);
  const auto is_written = [&](const at::Tensor& tensor) { return written.meet(tensor); };
  const auto preserve = [&](const at::Tensor& tensor) { return is_written(tensor) ? tensor.clone() : tensor; };
  std::vector<std::vector<at::Tensor>> copies;
  for (List& list : lists) {
    if (list.use == Use::write || std::ranges::none_of(list.tensors, is_written)) continue;
    std::ranges::transform(list.tensors, std::back_inserter(copies.emplace_back()), preserve);
    list.tensors = copies.back();
  }
  OptimizerStep preserved = step;
  if (auto* rate = std::get_if<at::Tensor>(&preserved.learning_rate)) *rate = preserve(*rate);
  if (step.grad_scale) preserved.grad_scale = preserve(*step.grad_scale);
  if (step.found_inf) preserved.found_inf = preserve(*step.found_inf);

  const auto is_parallel = [&](const List& list) { return list.tensors.size() == step.parameters.size(); };
  if (!written.meet_each_other() || !std::ranges::all_of(lists, is_parallel))
    return dispatch(kernel, preserved, lists, option, numbers);
  for (size_t position = 0; position < step.parameters.size(); ++position)
    dispatch(kernel, preserved, at_position(step.name, lists, position), option, numbers);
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
