// How Python ends a product or a convolution in GLSL of its own, as `torch.classes.torch_vk.Epilogue`.
#include <ATen/ExpandUtils.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include "kernels/convolution/convolution.h"
#include "kernels/product/matmul.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Matrices;
using Names = std::vector<std::string>;
using Sizes = std::vector<int64_t>;

// The caller gives the output, with any strides and dtype. It must overlap no input, but may be one of the operands.
class GeneratedEpilogue : public torch::CustomClassHolder {
 public:
  GeneratedEpilogue(std::string expression, Names operands, Names scalars, std::string declarations)
      : function_(kernels::EpilogueFunction::generated(
            {std::move(expression), std::move(operands), std::move(scalars), std::move(declarations)})) {}

  void matmul(const Tensor& out, const Tensor& a, const Tensor& b, const std::vector<Tensor>& operands,
              const std::vector<double>& scalars) const {
    check_tensors(out, a, b, 2, 3);
    kernels::check_dtype("matmul", a.scalar_type(), kernels::kNumbers);
    TORCH_CHECK(a.size(-1) == b.size(-2) && out.size(-2) == a.size(-2) && out.size(-1) == b.size(-1) &&
                    (out.dim() == 2 || (a.size(0) == out.size(0) && b.size(0) == out.size(0))),
                "Epilogue: shapes ", a.sizes(), " and ", b.sizes(), " do not multiply to ", out.sizes());
    kernels::matmul(Matrices(out), Matrices(a), Matrices(b), with(out, operands, scalars));
  }

  void convolution(const Tensor& out, const Tensor& input, const Tensor& weight, const Sizes& stride,
                   const Sizes& padding, const Sizes& dilation, bool transposed, int64_t groups,
                   const std::vector<Tensor>& operands, const std::vector<double>& scalars) const {
    check_tensors(out, input, weight, 4, 5);
    kernels::check_dtype("convolution", input.scalar_type(), kernels::kIntegers | kernels::kFloats);
    const auto fits = [&](const Sizes& values, int64_t least) {
      return std::ssize(values) == out.dim() - 2 && std::ranges::min(values) >= least;
    };
    TORCH_CHECK(fits(stride, 1) && fits(padding, 0) && fits(dilation, 1),
                "Epilogue: expected a stride, a padding and a dilation for each spatial dimension");
    const Tensor &wide = transposed ? out : input, &narrow = transposed ? input : out;
    TORCH_CHECK(groups > 0 && weight.size(0) % groups == 0 && out.size(0) == input.size(0) &&
                    narrow.size(1) == weight.size(0) && wide.size(1) == weight.size(1) * groups,
                "Epilogue: an input of shape ", input.sizes(), " and a weight of shape ", weight.sizes(), " in ",
                groups, " groups do not convolve to ", out.sizes());
    (transposed ? kernels::convolve_transposed : kernels::convolve)(
        out, input, weight, {stride, padding, dilation, groups}, with(out, operands, scalars));
  }

 private:
  static void check_tensors(const Tensor& out, const Tensor& a, const Tensor& b, int64_t least, int64_t most) {
    TORCH_CHECK(out.dim() >= least && out.dim() <= most && a.dim() == out.dim() && b.dim() == out.dim(),
                "Epilogue: expected three tensors of ", least, " or of ", most, " dimensions, but got shapes ",
                out.sizes(), ", ", a.sizes(), " and ", b.sizes());
    TORCH_CHECK(a.dtype() == b.dtype(), "Epilogue: expected both factors to have the same dtype, but got ",
                a.scalar_type(), " and ", b.scalar_type());
    for (const Tensor* tensor : {&out, &a, &b}) check_not_negated(*tensor);
  }

  // The dispatcher resolves this bit for an operator, but a method does not pass through it.
  static void check_not_negated(const Tensor& tensor) {
    TORCH_CHECK(!tensor.is_neg(), "Epilogue: got a lazily negated tensor. Call resolve_neg() first.");
  }

  kernels::Epilogue with(const Tensor& out, const std::vector<Tensor>& operands,
                         const std::vector<double>& scalars) const {
    TORCH_CHECK(operands.size() == function_->operand_count() && scalars.size() == function_->scalar_count(),
                "Epilogue: expected ", function_->operand_count(), " tensors and ", function_->scalar_count(),
                " scalars, but got ", operands.size(), " and ", scalars.size());
    kernels::Epilogue epilogue{.function = function_.get(), .scalars = {scalars.begin(), scalars.end()}};
    for (const Tensor& operand : operands) {
      TORCH_CHECK(at::is_expandable_to(operand.sizes(), out.sizes()), "Epilogue: a tensor of shape ", operand.sizes(),
                  " cannot be broadcast to the output's shape ", out.sizes());
      check_not_negated(operand);
      epilogue.operands.emplace_back(operand);
    }
    return epilogue;
  }

  std::shared_ptr<const kernels::EpilogueFunction> function_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.class_<GeneratedEpilogue>("Epilogue")
      .def(torch::init<std::string, Names, Names, std::string>())
      .def("matmul", &GeneratedEpilogue::matmul)
      .def("convolution", &GeneratedEpilogue::convolution);
}

}  // namespace torch_vk::ops
