// Losses that compare an input with its target element by element. A sum or mean is fused with the comparison.
#include <ATen/ExpandUtils.h>
#include <ATen/core/Reduction.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/launch/assertion.h"
#include "kernels/reduce/reduce.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::DimMask;
using kernels::Elementwise;
using kernels::fold;
using kernels::Reduce;
using Tensors = c10::SmallVector<Tensor, 4>;

class Loss {
 public:
  // `value` and its derivative in x, `slope`, are expressions of the `inputs` and of one number, `limit`.
  Loss(const std::string& name, const std::string& value, const std::string& slope,
       const std::vector<std::string>& inputs = {"x", "y"})
      : each_(name, value, {.inputs = inputs, .scalars = {"limit"}, .dtypes = kFloats}),
        total_(name + "_total", fold("0", value, "a + b", "div(value, divisor)",
                                     {.inputs = inputs, .scalars = {"limit", "divisor"}, .dtypes = kFloats})),
        gradient_(name + "_backward", "(" + slope + ") * share * grad",
                  {.inputs = with_grad(inputs), .scalars = {"limit", "share"}, .dtypes = kFloats}) {}

  // In both directions, an `out` that is undefined is made.
  Tensor forward(const Tensor& out, Tensors inputs, int64_t reduction, double limit = 0) const {
    check_devices(out, inputs);
    if (reduction == at::Reduction::None) {
      at::TensorIterator iter = iterate(out, inputs);
      each_(iter, limit);
      return iter.output();
    }
    const at::ScalarType dtype = at::native::result_type(at::TensorList(inputs));
    const at::DimVector sizes = at::infer_size_dimvector(inputs[0].sizes(), inputs[1].sizes());
    for (Tensor& input : inputs) {
      if (!input.sizes().equals(sizes)) input = input.expand(sizes);
    }
    if (out.defined()) {
      TORCH_CHECK(c10::canCast(dtype, out.scalar_type()), each_.name(), ": result type ", dtype,
                  " can't be cast to the desired output type ", out.scalar_type());
      at::native::resize_output(out, {});
    }
    Tensor result = out.defined() ? out : empty({}, inputs[0].options().dtype(dtype));
    total_({.inputs = inputs,
            .dims = DimMask().flip(),
            .dtype = dtype,
            .outputs = result,
            .scalars = {limit, divisor(reduction, inputs[0].numel())}});
    return result;
  }

  Tensor backward(const Tensor& out, const Tensor& grad, Tensors inputs, int64_t reduction, double limit = 0) const {
    inputs.push_back(grad);
    check_devices(out, inputs);
    at::TensorIterator iter = iterate(out, inputs);
    gradient_(iter, limit, 1 / divisor(reduction, std::max<int64_t>(iter.numel(), 1)));
    return iter.output();
  }

 private:
  static std::vector<std::string> with_grad(std::vector<std::string> names) {
    names.emplace_back("grad");
    return names;
  }

  static double divisor(int64_t reduction, int64_t count) {
    return reduction == at::Reduction::Mean ? static_cast<double>(count) : 1.0;
  }

  static at::TensorIterator iterate(const Tensor& out, const Tensors& inputs) {
    at::TensorIteratorConfig config;
    config.promote_inputs_to_common_dtype(true).cast_common_dtype_to_outputs(true).enforce_safe_casting_to_output(true);
    config.add_owned_output(out);
    for (const Tensor& input : inputs) config.add_const_input(input);
    return config.build();
  }

  void check_devices(const Tensor& out, const Tensors& inputs) const {
    for (const Tensor& input : inputs) check_same_device(each_.name(), {inputs.data(), &input, &out});
  }

  Elementwise each_;
  Reduce total_;
  Elementwise gradient_;
};

const Loss& mse() {
  static const Loss loss("mse_loss", "(x - y) * (x - y)", "2 * (x - y)");
  return loss;
}

const Loss& smooth_l1(double beta) {
  TORCH_CHECK(beta >= 0, "smooth_l1_loss does not support negative values for beta.");
  static const Loss loss("smooth_l1_loss",
                         "abs(x - y) < limit ? (x - y) * (x - y) / (2 * limit) : abs(x - y) - limit / 2",
                         "abs(x - y) >= limit ? sgn(x - y) : (x - y) / limit");
  return loss;
}

const Loss& huber(double delta) {
  TORCH_CHECK(delta > 0, "huber_loss does not support non-positive values for delta.");
  static const Loss loss("huber_loss", "abs(x - y) < limit ? (x - y) * (x - y) / 2 : limit * (abs(x - y) - limit / 2)",
                         "minimum(maximum(x - y, -limit), limit)");
  return loss;
}

// The logarithms and the divisor are bounded as PyTorch documents.
const Loss& cross_entropy(const Tensors& inputs) {
  static const std::string value = "((y - 1) * maximum(log1p(-x), T(-100)) - y * maximum(log(x), T(-100)))";
  static const std::string slope = "(x - y) / maximum((1 - x) * x, T(1e-12))";
  static const Loss plain("binary_cross_entropy", value, slope);
  static const Loss weighted("weighted_binary_cross_entropy", value + " * w", slope + " * w", {"x", "y", "w"});
  return inputs.size() == 2 ? plain : weighted;
}

Tensor& written(Tensor& out, const Tensor& /*result*/) { return out; }

Tensor mse_loss(const Tensor& x, const Tensor& y, int64_t reduction) { return mse().forward({}, {x, y}, reduction); }

Tensor& mse_loss_out(const Tensor& x, const Tensor& y, int64_t reduction, Tensor& out) {
  return written(out, mse().forward(out, {x, y}, reduction));
}

Tensor mse_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t reduction) {
  return mse().backward({}, grad, {x, y}, reduction);
}

Tensor& mse_loss_backward_out(const Tensor& grad, const Tensor& x, const Tensor& y, int64_t reduction, Tensor& out) {
  return written(out, mse().backward(out, grad, {x, y}, reduction));
}

// The four forms of a loss that takes a number.
template <auto loss>
void register_limited(torch::Library& m, const std::string& name, const std::string& backward_out) {
  m.impl(name.c_str(), [](const Tensor& x, const Tensor& y, int64_t reduction, double limit) {
    return loss(limit).forward({}, {x, y}, reduction, limit);
  });
  m.impl((name + ".out").c_str(),
         [](const Tensor& x, const Tensor& y, int64_t reduction, double limit, Tensor& out) -> Tensor& {
           return written(out, loss(limit).forward(out, {x, y}, reduction, limit));
         });
  m.impl((name + "_backward").c_str(),
         [](const Tensor& grad, const Tensor& x, const Tensor& y, int64_t reduction, double limit) {
           return loss(limit).backward({}, grad, {x, y}, reduction, limit);
         });
  m.impl(
      (name + "_backward." + backward_out).c_str(),
      [](const Tensor& grad, const Tensor& x, const Tensor& y, int64_t reduction, double limit,
         Tensor& out) -> Tensor& { return written(out, loss(limit).backward(out, grad, {x, y}, reduction, limit)); });
}

using Weight = const std::optional<Tensor>&;

Tensors with_weight(const Tensor& x, const Tensor& y, Weight weight) {
  return weight && weight->defined() ? Tensors{x, y, *weight} : Tensors{x, y};
}

// Without waiting: the error comes at the next synchronization.
void check_probabilities(const Tensor& tensor, const char* complaint) {
  static const Reduce all_in_range("is_probability",
                                   fold("1", "x >= 0 && x <= 1", "min(a, b)", "value", {.dtypes = kFloats}));
  if (!tensor.is_floating_point()) return;
  const Tensor valid = empty({}, tensor.options().dtype(at::kBool));
  all_in_range({.inputs = tensor, .dims = DimMask().flip(), .dtype = tensor.scalar_type(), .outputs = valid});
  kernels::assert_async(valid, complaint);
}

Tensor bce_into(const Tensor& out, const Tensor& x, const Tensor& y, Weight weight, int64_t reduction) {
  check_same_device("binary_cross_entropy", {&x, &y});
  check_probabilities(x, "binary_cross_entropy: all elements of input should be between 0 and 1");
  check_probabilities(y, "binary_cross_entropy: all elements of target should be between 0 and 1");
  const Tensors inputs = with_weight(x, y, weight);
  return cross_entropy(inputs).forward(out, inputs, reduction);
}

Tensor bce(const Tensor& x, const Tensor& y, Weight weight, int64_t reduction) {
  return bce_into({}, x, y, weight, reduction);
}

Tensor& bce_out(const Tensor& x, const Tensor& y, Weight weight, int64_t reduction, Tensor& out) {
  return written(out, bce_into(out, x, y, weight, reduction));
}

Tensor bce_backward(const Tensor& grad, const Tensor& x, const Tensor& y, Weight weight, int64_t reduction) {
  const Tensors inputs = with_weight(x, y, weight);
  return cross_entropy(inputs).backward({}, grad, inputs, reduction);
}

Tensor& bce_backward_out(const Tensor& grad, const Tensor& x, const Tensor& y, Weight weight, int64_t reduction,
                         Tensor& out) {
  const Tensors inputs = with_weight(x, y, weight);
  return written(out, cross_entropy(inputs).backward(out, grad, inputs, reduction));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("mse_loss", mse_loss);
  m.impl("mse_loss.out", mse_loss_out);
  m.impl("mse_loss_backward", mse_loss_backward);
  m.impl("mse_loss_backward.grad_input", mse_loss_backward_out);
  register_limited<smooth_l1>(m, "smooth_l1_loss", "grad_input");
  register_limited<huber>(m, "huber_loss", "out");
  m.impl("binary_cross_entropy", bce);
  m.impl("binary_cross_entropy.out", bce_out);
  m.impl("binary_cross_entropy_backward", bce_backward);
  m.impl("binary_cross_entropy_backward.grad_input", bce_backward_out);
}

}  // namespace torch_vk::ops
