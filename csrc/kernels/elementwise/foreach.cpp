#include "kernels/elementwise/foreach.h"

#include <ATen/OpMathType.h>

#include "backend/overlap.h"
#include "backend/tensor.h"
#include "kernels/launch/tensor_table.h"

namespace torch_vk::kernels {
namespace {

using Use = TensorTable::Use;

constexpr std::array kTypeNames{"Input0", "Input1", "Input2", "Input3"};
constexpr std::array kSourceNames{"SOURCE0", "SOURCE1", "SOURCE2", "SOURCE3"};

// Where a parameter comes from, if not from the list of that number. Mirrors foreach.glsl.
constexpr int kFromNumber = 8;
constexpr int kFromNumbers = 9;
constexpr int kFromDevice = 10;

struct ForeachArguments {
  TensorTable::Argument table;
  std::array<Address, kTypeNames.size()> addresses;
  std::array<ScalarBits, kTypeNames.size()> numbers;
};

Address table_of(Launch& launch, const std::vector<c10::Scalar>& numbers, c10::ScalarType dtype) {
  std::vector<ScalarBits> bits(numbers.size());
  std::ranges::transform(numbers, bits.begin(), [&](const c10::Scalar& number) { return scalar_bits(number, dtype); });
  return launch.table(std::as_bytes(std::span(bits)));
}

struct NormArguments {
  TensorTable::Argument table;
  Address partials;
};

struct NormRow {
  Address result;
  uint32_t first_partial;
  uint32_t partials;
};

struct UnscaleArguments {
  TensorTable::Argument table;
  Address found_inf;
  Address inverse_scale;
};

}  // namespace

Foreach::Foreach(const Elementwise& expression)
    : inputs_(expression.options().inputs.size()),
      parameters_(inputs_ + expression.options().scalars.size()),
      kernel_("foreach_" + expression.name(), "elementwise/foreach.glsl", expression.declarations()) {
  TORCH_INTERNAL_ASSERT(parameters_ <= kTypeNames.size());
}

void Foreach::operator()(at::TensorList outputs, c10::ArrayRef<Operand> operands) const {
  TORCH_INTERNAL_ASSERT(operands.size() <= parameters_);
  const c10::ScalarType dtype = outputs[0].scalar_type();
  Launch launch(outputs[0].device());
  c10::SmallVector<TensorTable::List, 4> lists{{"Output0", outputs, Use::write}};
  c10::SmallVector<Define, 16> defines{{"Common", dtype}, {"PARAMETERS", parameters_}};
  ForeachArguments arguments{};
  c10::ScalarType stored_dtype = dtype;

  const Operand one = c10::Scalar(1);
  for (size_t i = 0; i < parameters_; ++i) {
    const Operand& operand = i < operands.size() ? operands[i] : one;
    int source = 0;
    if (const auto* list = std::get_if<at::TensorList>(&operand)) {
      TORCH_INTERNAL_ASSERT(i < inputs_);
      if (list->data() != outputs.data()) {
        source = static_cast<int>(lists.size());
        lists.push_back({kTypeNames[i], *list, Use::read});
      }
    } else if (const auto* number = std::get_if<c10::Scalar>(&operand)) {
      source = kFromNumber;
      arguments.numbers[i] = scalar_bits(*number, dtype);
    } else if (const auto* stored = std::get_if<at::Tensor>(&operand)) {
      source = kFromDevice;
      stored_dtype = stored->scalar_type();
      arguments.addresses[i] = launch.read(*stored);
    } else {
      source = kFromNumbers;
      arguments.addresses[i] = table_of(launch, std::get<std::vector<c10::Scalar>>(operand), dtype);
    }
    defines.emplace_back(kSourceNames[i], source);
    if (source == 0 || source >= kFromNumber) defines.emplace_back(kTypeNames[i], dtype);
  }
  defines.emplace_back("Stored", stored_dtype);

  const TensorTable table(launch, kernel_.name(), lists);
  Variant variant = table.variant();
  variant.defines.append(defines.begin(), defines.end());
  arguments.table = table.argument();
  launch(kernel_, variant, table.grid(), arguments);
  table.finish();
}

std::vector<at::Tensor> measure_each(at::TensorList tensors, Measure measure, c10::ScalarType dtype) {
  static const Kernel kernel("foreach_norm", "elementwise/foreach_norm.glsl");
  Launch launch(tensors[0].device());
  const TensorTable table(launch, "_foreach_norm", {{"Data", tensors, Use::read}});
  const at::TensorOptions options = tensors[0].options();
  const at::Tensor partials = empty({table.grid().x, 2}, options.dtype(at::toOpMathType(dtype)));
  const auto variant = [&](bool merges) {
    Variant both = table.variant();
    both.defines.append(
        {{"Partial", partials.scalar_type()}, {"Result", dtype}, {"MEASURE", measure}, {"MERGES", merges}});
    return both;
  };
  launch(kernel, variant(false), table.grid(), NormArguments{table.argument(), launch.write(partials)});

  std::vector<at::Tensor> results;
  std::vector<NormRow> rows;
  for (uint32_t first = 0; const at::Tensor& tensor : tensors) {
    const uint32_t count = to_uint(table.groups_of(tensor));
    rows.push_back({launch.write(results.emplace_back(empty({}, options.dtype(dtype)))), first, count});
    first += count;
  }
  launch(kernel, variant(true), {std::ssize(rows)},
         NormArguments{{.rows = launch.table(std::as_bytes(std::span(rows)))}, launch.read(partials)});
  return results;
}

void unscale(at::TensorList tensors, const at::Tensor& found_inf, const at::Tensor& inverse_scale) {
  static const Kernel kernel("foreach_unscale", "elementwise/foreach_unscale.glsl");
  if (tensors.size() > 1 && WrittenExtents(tensors).meet_each_other()) {
    for (const at::Tensor& tensor : tensors) unscale(tensor, found_inf, inverse_scale);
    return;
  }
  Launch launch(tensors[0].device());
  const TensorTable table(launch, kernel.name(), {{"Data", tensors, Use::write}});
  Variant variant = table.variant();
  variant.defines.emplace_back("Float", at::kFloat);
  launch(kernel, variant, table.grid(),
         UnscaleArguments{table.argument(), launch.write(found_inf), launch.read(inverse_scale)});
  table.finish();
}

}  // namespace torch_vk::kernels
