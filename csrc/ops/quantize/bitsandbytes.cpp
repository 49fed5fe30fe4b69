// What bitsandbytes' operators are made of, beside the packed products. torch_vk/_quantizers/ calls these.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/quantize/blocks.h"
#include "kernels/quantize/step.h"
#include "kernels/reduce/rowwise.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::ScalarType;
using at::Tensor;
using kernels::ceil_div;
using kernels::StepRule;

void check_floats(const char* name, const char* what, ScalarType dtype) {
  TORCH_CHECK(dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat, name, ": expected ", what,
              " to be float16, bfloat16 or float32, but got ", dtype);
}

void check_tensor(const char* name, const char* what, const Tensor& tensor, c10::Device device, ScalarType dtype,
                  int64_t count) {
  TORCH_CHECK(tensor.device() == device, name, ": expected ", what, " on ", device, ", but got ", tensor.device());
  TORCH_CHECK(tensor.scalar_type() == dtype && tensor.numel() == count, name, ": expected ", what, " to hold ", count,
              " of ", dtype, ", but got ", tensor.scalar_type(), " of shape ", tensor.sizes());
}

// Checks the table and the block size too.
int64_t codes_per_byte(const char* name, const Tensor& table, c10::Device device, int64_t block_size) {
  const int64_t count = table.numel() == 16 ? 2 : 1;
  check_tensor(name, "the table (code)", table, device, at::kFloat, count == 2 ? 16 : 256);
  TORCH_CHECK(block_size > 0 && block_size % count == 0, name,
              ": the block size must be positive, and even for 4 bits, but got ", block_size);
  return count;
}

std::tuple<Tensor, Tensor> quantize_blocks(const Tensor& values, const Tensor& table, int64_t block_size) {
  constexpr const char* kName = "quantize_blocks";
  check_floats(kName, "the values", values.scalar_type());
  const int64_t bytes = ceil_div(values.numel(), codes_per_byte(kName, table, values.device(), block_size));
  const kernels::Blocks blocks{
      .codes = empty({bytes}, values.options().dtype(at::kByte)),
      .absmax = empty({ceil_div(values.numel(), block_size)}, values.options().dtype(at::kFloat)),
      .table = table.contiguous(),
      .block_size = block_size};
  kernels::quantize(blocks, values.contiguous());
  return {blocks.codes, blocks.absmax};
}

Tensor dequantize_blocks(const Tensor& codes, const Tensor& absmax, const Tensor& table, int64_t block_size,
                         at::IntArrayRef shape, ScalarType dtype) {
  constexpr const char* kName = "dequantize_blocks";
  check_floats(kName, "the result", dtype);
  const int64_t count = c10::multiply_integers(shape);
  const int64_t bytes = ceil_div(count, codes_per_byte(kName, table, codes.device(), block_size));
  check_tensor(kName, "the codes", codes, codes.device(), at::kByte, bytes);
  check_tensor(kName, "the scales (absmax)", absmax, codes.device(), at::kFloat, ceil_div(count, block_size));
  Tensor out = empty(shape, codes.options().dtype(dtype));
  kernels::dequantize(out, {codes.contiguous(), absmax.contiguous(), table.contiguous(), block_size});
  return out;
}

// The CPU rounds the threshold to the dtype of the values that it compares with it.
kernels::RowwiseCall int8_call(const char* name, const Tensor& values, ScalarType dtype, const Tensor& peaks,
                               double threshold) {
  check_floats(name, "the values", values.scalar_type());
  if (dtype == at::kHalf) threshold = c10::Half(static_cast<float>(threshold));
  if (dtype == at::kBFloat16) threshold = c10::BFloat16(static_cast<float>(threshold));
  return {.rows = kernels::Rows::along(values.sizes(), -1), .x = values, .weight = peaks, .eps = threshold};
}

// The largest magnitude in each column. Undefined where no outlier can lie in another row.
Tensor column_peaks(const Tensor& values, double threshold) {
  if (threshold <= 0 || values.numel() <= values.size(-1)) return {};
  return at::linalg_vector_norm(values.reshape({-1, values.size(-1)}), INFINITY, 0);
}

std::tuple<Tensor, Tensor> quantize_rows(const Tensor& values, double threshold) {
  static const kernels::Rowwise kernel("quantize_rows", "quantize/rowwise_int8.glsl", "CODES");
  auto call = int8_call("quantize_rows", values, values.scalar_type(), column_peaks(values, threshold), threshold);
  call.out = empty(values.sizes(), values.options().dtype(at::kChar));
  call.mean = empty({call.rows.count()}, values.options().dtype(at::kFloat));
  if (values.numel() == 0) call.mean.zero_();
  kernel(call);
  return {call.out, call.mean};
}

Tensor round_rows(const Tensor& values, double threshold) {
  static const kernels::Rowwise kernel("round_rows", "quantize/rowwise_int8.glsl", "ROUNDED");
  auto call = int8_call("round_rows", values, at::kHalf, column_peaks(values, threshold), threshold);
  call.out = empty(values.sizes(), values.options());
  kernel(call);
  return call.out;
}

Tensor round_rows_meta(const Tensor& values, double /*threshold*/) {
  return at::empty_like(values, at::MemoryFormat::Contiguous);
}

StepRule step_rule(std::string_view name, size_t averages) {
  if (name == "adam" && (averages == 2 || averages == 3)) return StepRule::adam;
  if (name == "momentum" && averages == 1) return StepRule::momentum;
  if (name == "lion" && averages == 1) return StepRule::lion;
  TORCH_CHECK(name == "rmsprop" && averages == 1, "blockwise_step: there is no rule \"", name, "\" with ", averages,
              " states");
  return StepRule::rmsprop;
}

// The lists have an entry for each state, but `absmax` and `tables` are empty for float32. See kernels/quantize/step.h.
void blockwise_step(std::string_view rule, const Tensor& parameter, const Tensor& gradient, at::TensorList states,
                    at::TensorList absmax, at::TensorList tables, at::ArrayRef<double> retentions,
                    at::ArrayRef<double> weights, double gradient_scale, double penalty, double decay, double rate,
                    double eps, double mixture, const std::optional<Tensor>& directions) {
  constexpr const char* kName = "blockwise_step";
  const c10::Device device = parameter.device();
  const int64_t count = parameter.numel();
  const bool quantized = !tables.empty();
  TORCH_CHECK(retentions.size() == states.size() && weights.size() == states.size() && absmax.size() == tables.size() &&
                  (!quantized || tables.size() == states.size()),
              kName, ": each state needs a retention and a weight, and in 8 bits its absmax and its table");
  check_floats(kName, "the parameter", parameter.scalar_type());
  check_floats(kName, "the gradient", gradient.scalar_type());
  check_tensor(kName, "the gradient", gradient, device, gradient.scalar_type(), count);

  // The state of a channels-last parameter is channels-last too.
  c10::SmallVector<std::pair<Tensor, Tensor>, 4> stand_ins;
  const auto written = [&](const char* what, const Tensor& tensor, ScalarType dtype, int64_t size) {
    check_tensor(kName, what, tensor, device, dtype, size);
    return tensor.is_contiguous() ? tensor : stand_ins.emplace_back(tensor, tensor.contiguous()).second;
  };
  kernels::BlockwiseStep step{
      .rule = step_rule(rule, states.size()),
      .parameter = written("the parameter", parameter, parameter.scalar_type(), count),
      .gradient = gradient.contiguous(),
      .directions = directions ? written("the directions", *directions, at::kFloat, count) : Tensor(),
      .gradient_scale = gradient_scale,
      .penalty = penalty,
      .decay = decay,
      .rate = rate,
      .eps = eps,
      .mixture = mixture};
  for (size_t i = 0; i < states.size(); ++i) {
    kernels::RunningAverage average{.retention = retentions[i], .weight = weights[i]};
    average.values = written("the state", states[i], quantized ? at::kByte : at::kFloat, count);
    if (quantized) {
      average.absmax = written("the state's absmax", absmax[i], at::kFloat, ceil_div(count, kernels::kStateBlockSize));
      check_tensor(kName, "the state's table (qmap)", tables[i], device, at::kFloat, 256);
      average.table = tables[i].contiguous();
    }
    step.averages.push_back(std::move(average));
  }
  kernels::take_step(step);
  for (const auto& [tensor, stand_in] : stand_ins) tensor.copy_(stand_in);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def("quantize_blocks(Tensor values, Tensor table, int block_size) -> (Tensor, Tensor)");
  m.def(
      "dequantize_blocks(Tensor codes, Tensor absmax, Tensor table, int block_size, int[] shape, ScalarType dtype) -> "
      "Tensor");
  m.def("quantize_rows(Tensor values, float threshold) -> (Tensor, Tensor)");
  m.def("round_rows(Tensor values, float threshold) -> Tensor");
  m.def(
      "blockwise_step(str rule, Tensor(a!) parameter, Tensor gradient, Tensor(b!)[] states, Tensor(c!)[] absmax, "
      "Tensor[] tables, float[] retentions, float[] weights, float gradient_scale, float penalty, float decay, "
      "float rate, float eps, float mixture, Tensor(d!)? directions) -> ()");
}

TORCH_LIBRARY_IMPL(torch_vk, PrivateUse1, m) {
  m.impl("quantize_blocks", quantize_blocks);
  m.impl("dequantize_blocks", dequantize_blocks);
  m.impl("quantize_rows", quantize_rows);
  m.impl("round_rows", round_rows);
  m.impl("blockwise_step", blockwise_step);
}

TORCH_LIBRARY_IMPL(torch_vk, Meta, m) { m.impl("round_rows", round_rows_meta); }

}  // namespace torch_vk::ops
