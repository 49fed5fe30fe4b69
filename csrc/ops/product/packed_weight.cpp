#include "ops/product/packed_weight.h"

#include "backend/tensor.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::ceil_div;
using kernels::EpilogueFunction;
using kernels::EpilogueOperand;
using kernels::Matrices;
using kernels::PackedWeight;

bool is_wide_float(const Tensor& tensor) { return tensor.is_floating_point() && tensor.itemsize() > 1; }

// The formats with a byte for each value have a scale for each row, unless they are given a block size.
bool scales_rows(const PackedWeight& weight) { return weight.format->block_values == 1 && weight.block_size == 0; }

void check_count(const char* op, const PackedWeight& weight, size_t count) {
  TORCH_CHECK(weight.scales.size() == count, op, ": this format takes ", count, " tensors of scales, but got ",
              weight.scales.size());
}

void check_floats(const char* op, const char* name, const Tensor& tensor, int64_t count) {
  TORCH_CHECK(is_wide_float(tensor), op, ": expected ", name, " to be 16-, 32- or 64-bit floats, but got ",
              tensor.scalar_type());
  TORCH_CHECK(tensor.numel() == count, op, ": expected ", name, " to hold ", count, " numbers, but got shape ",
              tensor.sizes());
}

void check_no_scales(const char* op, PackedWeight& weight) { check_count(op, weight, 0); }

int64_t count_groups(const char* op, const PackedWeight& weight) {
  const int64_t group = weight.block_size, width = weight.format->width;
  TORCH_CHECK(group > 0 && group % width == 0 && weight.columns() % group == 0, op,
              ": the group size must be a multiple of ", width, " that divides the weight's ", weight.columns(),
              " columns, but got ", group);
  return weight.columns() / group;
}

void check_groups(const char* op, const char* name, const Tensor& tensor, int64_t group, at::IntArrayRef shape) {
  TORCH_CHECK(tensor.sizes() == shape, op, ": ", name, " of shape ", tensor.sizes(), " do not fit groups of ", group,
              ", which need ", shape);
  check_floats(op, name, tensor, tensor.numel());
}

void check_byte_scales(const char* op, PackedWeight& weight) {
  const bool has_zeros = !scales_rows(weight) && weight.scales.size() > 1;
  check_count(op, weight, has_zeros ? 2 : 1);
  const Tensor &scales = weight.scales.front(), &zeros = weight.scales.back();
  if (scales_rows(weight)) return check_floats(op, "the scales", scales, scales.numel() == 1 ? 1 : weight.rows());
  check_groups(op, "the scales", scales, weight.block_size, {weight.rows(), count_groups(op, weight)});
  TORCH_CHECK(!has_zeros || (zeros.scalar_type() == at::kChar && zeros.sizes() == scales.sizes()), op,
              ": expected the zeros to be int8 of shape ", scales.sizes(), ", but got ", zeros.scalar_type(),
              " of shape ", zeros.sizes());
}

void check_scales_then_zeros(const char* op, PackedWeight& weight) {
  check_count(op, weight, 2);
  const std::array shape{count_groups(op, weight), weight.rows()};
  check_groups(op, "the scales", weight.scales[0], weight.block_size, shape);
  check_groups(op, "the zeros", weight.scales[1], weight.block_size, shape);
}

void check_scales_and_zeros(const char* op, PackedWeight& weight) {
  check_count(op, weight, 1);
  Tensor& scales = weight.scales[0];
  check_groups(op, "the scales", scales, weight.block_size, {count_groups(op, weight), weight.rows(), 2});
  // A scale and its zero come in one load.
  if (!kernels::is_aligned(scales.const_data_ptr(), 2 * scales.itemsize())) scales = scales.clone();
}

void check_tiles(const char* op, PackedWeight& weight) {
  const Tensor& codes = weight.codes;
  TORCH_CHECK(weight.rows() % 8 == 0 && codes.is_contiguous() && kernels::is_aligned(codes.const_data_ptr(), 4), op,
              ": expected the weight's codes to be contiguous words, in tiles of 8 rows, but got shape ", codes.sizes(),
              " with strides ", codes.strides(), " from byte ", codes.storage_offset());
  check_scales_and_zeros(op, weight);
}

void check_tables(const char* op, PackedWeight& weight) {
  const auto& scales = weight.scales;
  const int64_t values = weight.rows() * weight.columns(), width = weight.format->width;
  TORCH_CHECK(scales.size() == 2 || scales.size() == 5, op,
              ": this format takes 2 tensors of scales, or with double quantization 5, but got ", scales.size());
  TORCH_CHECK(weight.block_size > 0 && weight.block_size % width == 0, op, ": the block size must be a multiple of ",
              width, ", but got ", weight.block_size);
  TORCH_CHECK(values <= INT32_MAX, op, ": a weight in this format holds fewer than 2^31 values, but got ", values);
  const int64_t blocks = ceil_div(values, weight.block_size);
  check_floats(op, "the table of codes", scales[0], 16);
  if (scales.size() == 2) return check_floats(op, "absmax", scales[1], blocks);
  TORCH_CHECK(scales[1].scalar_type() == at::kByte && scales[1].numel() == blocks, op, ": expected absmax to hold ",
              blocks, " uint8 codes, but got ", scales[1].scalar_type(), " of shape ", scales[1].sizes());
  check_floats(op, "the table of absmax's codes", scales[2], 256);
  check_floats(op, "the second absmax", scales[3], ceil_div(blocks, 256));
  check_floats(op, "absmax's offset", scales[4], 1);
}

struct NamedFormat {
  std::string_view name;
  const kernels::WeightFormat* format;
  void (*check_scales)(const char* op, PackedWeight&);
};

constexpr NamedFormat kFormats[] = {
    {"int4", &kernels::kInt4, check_scales_and_zeros},
    {"int4_signed", &kernels::kInt4Signed, check_scales_then_zeros},
    {"int4_tiles", &kernels::kInt4Tiles, check_tiles},
    {"int8", &kernels::kInt8, check_byte_scales},
    {"float8_e4m3fn", &kernels::kE4m3, check_byte_scales},
    {"float8_e5m2", &kernels::kE5m2, check_byte_scales},
    {"table4", &kernels::kTable4, check_tables},
    {"q8_0", &kernels::kQ8_0, check_no_scales},
    {"q4_0", &kernels::kQ4_0, check_no_scales},
    {"q4_k", &kernels::kQ4K, check_no_scales},
    {"q5_k", &kernels::kQ5K, check_no_scales},
    {"q6_k", &kernels::kQ6K, check_no_scales},
};

const NamedFormat& find_entry(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &NamedFormat::name);
  if (found != std::end(kFormats)) return *found;
  std::string choices;
  for (const NamedFormat& entry : kFormats) choices.append(choices.empty() ? "" : ", ").append(entry.name);
  TORCH_CHECK_VALUE(false, "\"", name, "\" is no weight format. These are: ", choices);
}

// Scaling each finished sum takes less work than scaling each value, and leaves the values exact.
kernels::Epilogue scaling_epilogue(const Tensor& scales, const Tensor& bias) {
  static const EpilogueFunction scaled({.expression = "x * T(scale)", .operands = {"scale"}});
  static const EpilogueFunction biased({.expression = "x * T(scale) + bias", .operands = {"scale", "bias"}});
  if (!bias.defined()) return {.function = &scaled, .operands = {EpilogueOperand(scales)}};
  return {.function = &biased, .operands = {EpilogueOperand(scales), EpilogueOperand(bias)}};
}

}  // namespace

const kernels::WeightFormat& find_format(std::string_view name) { return *find_entry(name).format; }

PackedWeight checked_weight(const char* op, const Tensor& codes, at::TensorList scales, std::string_view format,
                            int64_t block_size) {
  const NamedFormat& entry = find_entry(format);
  TORCH_CHECK(codes.dim() == 2 && codes.itemsize() == 1, op, ": expected the weight's codes to be a matrix of bytes, ",
              "but got ", codes.scalar_type(), " of shape ", codes.sizes());
  TORCH_CHECK(codes.size(1) % entry.format->block_bytes == 0, op, ": a row of the weight's codes has ", codes.size(1),
              " bytes, but ", format, " comes in blocks of ", entry.format->block_bytes);
  PackedWeight weight{
      .format = entry.format, .codes = codes.stride(1) == 1 ? codes : codes.contiguous(), .block_size = block_size};
  for (const Tensor& tensor : scales) {
    check_same_device(op, {&codes, &tensor});
    weight.scales.push_back(scales_rows(weight) ? tensor.flatten() : tensor.contiguous());
  }
  entry.check_scales(op, weight);
  return weight;
}

Tensor packed_linear(const char* op, const Tensor& input, PackedWeight weight, bool transposed, const Tensor& bias) {
  const int64_t inputs = transposed ? weight.rows() : weight.columns();
  const int64_t outputs = transposed ? weight.columns() : weight.rows();
  check_same_device(op, {&input, &weight.codes});
  TORCH_CHECK(is_wide_float(input) && input.dim() > 0 && input.size(-1) == inputs, op,
              ": expected the input to be 16-, 32- or 64-bit floats with ", inputs,
              " columns, to fit the weight, but got ", input.scalar_type(), " of shape ", input.sizes());
  TORCH_CHECK(!bias.defined() || (bias.dtype() == input.dtype() && bias.sizes().equals({outputs})), op,
              ": expected the bias to be ", input.scalar_type(), " of shape [", outputs, "], but got ",
              bias.scalar_type(), " of shape ", bias.sizes());

  at::DimVector sizes(input.sizes());
  sizes.back() = outputs;
  Tensor out = empty(sizes, input.options());
  if (out.numel() == 0) return out;
  // Views take the host longer than the device takes for a token, so a single matrix goes as it is.
  const int64_t rows = out.numel() / outputs;
  const bool single = input.dim() == 1 || input.size(-2) == rows;
  const Tensor flat_input = single ? input : input.reshape({rows, inputs});
  const Tensor flat_out = single ? out : out.view({rows, outputs});

  kernels::Epilogue epilogue = bias.defined() ? kernels::add_bias(EpilogueOperand(bias)) : kernels::Epilogue();
  Tensor row_scales;
  if (scales_rows(weight) && (!transposed || weight.scales[0].numel() == 1)) {
    row_scales = weight.scales.pop_back_val();
    epilogue = scaling_epilogue(row_scales, bias);
  }
  kernels::packed_matmul(Matrices(flat_out), Matrices(flat_input), weight, transposed, epilogue);
  return out;
}

}  // namespace torch_vk::ops
