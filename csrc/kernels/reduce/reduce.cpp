#include "kernels/reduce/reduce.h"

#include <ATen/WrapDimUtilsMulti.h>

#include <sstream>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/launch/powers.h"
#include "kernels/launch/subgroups.h"
#include "kernels/reduce/reduce_plan.h"

namespace torch_vk::kernels {
namespace {

constexpr std::array kInputNames{"Input0", "Input1", "Input2", "Input3"};
constexpr std::array kRepeatsNames{"REPEATS0", "REPEATS1", "REPEATS2", "REPEATS3"};
constexpr std::array kTensorNames{"Tensor0", "Tensor1", "Tensor2", "Tensor3", "Tensor4",
                                  "Tensor5", "Tensor6", "Tensor7", "Tensor8", "Tensor9"};

// How many partial results one thread of the second pass loads at once. Mirrors reduce_merge.glsl.
constexpr int64_t kMergeBatch = 4;

std::string declare_operator(const ReduceOptions& options) {
  TORCH_INTERNAL_ASSERT(options.inputs.size() <= kInputNames.size() &&
                        options.parameters.size() + options.outputs.size() <= kTensorNames.size());
  std::ostringstream text;
  text << "#define INPUTS " << options.inputs.size() << "\n#define FOR_EACH_INPUT(F)";
  for (size_t i = 0; i < options.inputs.size(); ++i) text << " F(" << i << ")";
  text << "\n#define OPERATOR_ARGUMENTS";
  size_t tensor = 0;
  for (const std::string& name : options.parameters) text << ' ' << kTensorNames[tensor++] << ' ' << name << ';';
  for (const std::string& name : options.outputs) text << ' ' << kTensorNames[tensor++] << ' ' << name << ';';
  for (const std::string& name : options.scalars) text << " R " << name << ';';
  for (const std::string& name : options.divisors) text << " Divisor " << name << ';';
  text << "\n#define STATE_MEMBERS";
  for (const std::string& member : options.state) text << ' ' << member << ';';
  text << "\n#define FOR_EACH_MEMBER(F)";
  for (const std::string& member : options.state) text << " F(" << member.substr(member.find(' ') + 1) << ")";
  text << "\n#include \"reduce/reduce_operator.glsl\"\n";
  if (!options.library.empty()) text << "#include \"" << options.library << "\"\n";

  std::string open = ") {\n";
  for (const std::string& name : options.scalars) open += c10::str("const R ", name, " = args.", name, ";\n");
  text << "State identity(Offset position" << open << "return State(" << options.identity << ");\n}\n";
  text << "void accumulate(inout State s, ";
  for (const std::string& input : options.inputs) text << "T " << input << ", ";
  text << "Offset index" << open << options.step << "\n}\n";
  text << "State combine(State s, State t" << open << options.combine << "\nreturn s;\n}\n";
  text << "void finish(State s, Offset position" << open << options.finish << "\n}\n";
  return text.str();
}

// What both passes begin with; see reduce_operator.glsl.
void add_operands(Launch& launch, Variant& variant, ArgumentPack& arguments, const ReduceCall& call, Offsets offsets,
                  bool finishes) {
  const c10::ScalarType real = c10::toRealValueType(call.dtype) == at::kDouble ? at::kDouble : at::kFloat;
  variant.defines.append({{"Common", call.dtype}, {"Real", real}, offsets.define()});
  size_t count = 0;
  const auto add = [&](const at::Tensor& tensor, Address address) {
    variant.defines.emplace_back(kTensorNames[count++], tensor.defined() ? tensor.scalar_type() : real);
    arguments.add(address);
  };
  for (const at::Tensor& parameter : call.parameters) add(parameter, launch.read(parameter));
  for (const at::Tensor& output : call.outputs) add(output, finishes ? launch.write(output) : 0);
  for (const double scalar : call.scalars) {
    real == at::kDouble ? arguments.add(scalar) : arguments.add(static_cast<float>(scalar));
  }
  offsets.add_divisors(arguments, call.divisors);
}

void add_dims(ArgumentPack& arguments, Offsets offsets, const ReduceDims& dims, size_t first, size_t operands) {
  offsets.add_layout(arguments, c10::IntArrayRef(dims.sizes).slice(first), static_cast<int>(operands),
                     [&](int operand, int dim) { return dims.strides[first + dim][operand]; });
}

bool is_packed(const at::Tensor& tensor) { return !tensor.defined() || tensor.is_contiguous(); }

std::vector<at::Tensor> packed(c10::ArrayRef<at::Tensor> tensors) {
  std::vector<at::Tensor> copies;
  for (const at::Tensor& tensor : tensors) copies.push_back(is_packed(tensor) ? tensor : tensor.contiguous());
  return copies;
}

}  // namespace

Reduce::Reduce(const std::string& name, ReduceOptions options)
    : options_(std::move(options)),
      kernel_(name, "reduce/reduce.glsl", "#define MERGES 0\n" + declare_operator(options_)),
      merge_(name + "_merge", "reduce/reduce_merge.glsl", "#define MERGES 1\n" + declare_operator(options_)) {}

void Reduce::operator()(const ReduceCall& call) const {
  TORCH_INTERNAL_ASSERT(
      call.inputs.size() == options_.inputs.size() && call.parameters.size() == options_.parameters.size() &&
      call.outputs.size() == options_.outputs.size() && call.scalars.size() == options_.scalars.size() &&
      call.divisors.size() == options_.divisors.size());
  check_dtype(kernel_.name(), call.dtype, options_.dtypes);
  if (std::ranges::all_of(call.parameters, is_packed) && std::ranges::all_of(call.outputs, is_packed)) {
    return launch(call);
  }
  const std::vector<at::Tensor> outputs = packed(call.outputs);
  launch({call.inputs, call.dims, call.dtype, packed(call.parameters), outputs, call.scalars, call.divisors});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_packed(call.outputs[i])) copy(call.outputs[i], outputs[i]);
  }
}

void Reduce::launch(const ReduceCall& call) const {
  const at::Tensor& first = call.inputs[0];
  int64_t results = 1;
  for (int64_t dim = 0; dim < first.dim(); ++dim) results *= call.dims[dim] ? 1 : first.size(dim);
  if (results == 0) return;
  int64_t largest = results;
  for (const at::Tensor& input : call.inputs) largest = std::max(largest, reach(input));
  const Offsets offsets(largest);
  Launch launch(first.device());
  const uint32_t threads = launch.threads();
  const size_t state_bytes = options_.state.size() * std::max<size_t>(value_size(call.dtype), offsets.wide() ? 8 : 4);
  const ReducePlan plan(call, options_.indexed, state_bytes, threads, launch.capabilities());
  at::Tensor partials;
  if (plan.slices > 1) {
    partials = empty({plan.slices * results * static_cast<int64_t>(state_bytes)}, first.options().dtype(at::kByte));
  }

  Variant variant{.threads = threads,
                  .defines = {{"INNER", plan.inner},
                              {"WIDTH", plan.width},
                              {"STATE_BYTES", state_bytes},
                              {"RAGGED", plan.ragged},
                              {"KEPT_RANK", layout_capacity(plan.kept.sizes.size())},
                              {"RUNS_RANK", layout_capacity(plan.reduced.sizes.size() - 1)}},
                  .subgroup_size = subgroup_size_within(launch.capabilities(), plan.registers)};
  ArgumentPack arguments;
  add_operands(launch, variant, arguments, call, offsets, /*finishes=*/plan.slices == 1);
  arguments.add(launch.write(partials));
  offsets.add(arguments, {results});
  arguments.add(std::array{to_uint(plan.slices), to_uint(plan.lanes)});
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    variant.defines.emplace_back(kInputNames[i], call.inputs[i].scalar_type());
    variant.defines.emplace_back(kRepeatsNames[i], plan.width > 1 && plan.leading().strides[0][i] == 0);
    arguments.add(launch.read(call.inputs[i]));
  }
  offsets.add(arguments, {plan.items, plan.reduced.sizes[0]});
  offsets.add_divisors(arguments, plan.vectors);
  for (size_t i = 0; i < call.inputs.size(); ++i) offsets.add(arguments, {plan.reduced.strides[0][i]});
  add_dims(arguments, offsets, plan.reduced, 1, call.inputs.size());
  add_dims(arguments, offsets, plan.kept, 0, call.inputs.size() + 1);
  // Over expanded inputs, as in `cdist`, that is far more than their bytes.
  launch.multiplies(static_cast<double>(first.numel()), first.scalar_type());
  launch(kernel_, variant, {plan.groups, plan.slices}, arguments);
  if (plan.slices == 1) return;

  const uint32_t lanes = threads / std::min(threads, to_uint(power_above(ceil_div(plan.slices, kMergeBatch))));
  Variant merge_variant{.threads = threads, .defines = {{"STATE_BYTES", state_bytes}}};
  ArgumentPack merge_arguments;
  add_operands(launch, merge_variant, merge_arguments, call, offsets, /*finishes=*/true);
  merge_arguments.add(launch.read(partials));
  offsets.add(merge_arguments, {results});
  merge_arguments.add(std::array{to_uint(plan.slices), lanes});
  launch(merge_, merge_variant, {ceil_div(results, lanes)}, merge_arguments);
}

ReduceOptions fold(const std::string& identity, const std::string& element, const std::string& combine,
                   const std::string& result, ReduceOptions options) {
  const auto take = [&](const std::string& b) { return "T a = s.value, b = " + b + ";\ns.value = " + combine + ";"; };
  options.state = {"T value"};
  options.identity = "convert(Common, " + identity + ")";
  options.step = take("convert(Common, (" + element + "))");
  options.combine = take("t.value");
  options.finish = "T value = s.value;\nput(result, (" + result + "));";
  return options;
}

ReduceOptions root_of_squares(const std::string& element, ReduceOptions options) {
  options.state = {"R sum", "R magnified"};
  options.identity = "0, 0";
  options.step = "const T term = " + element + ";\ns.sum += real(mul(term, conj(term)));\n" +
                 "if (CommonType != FLOAT16) s.magnified += magnified_square(term);";
  options.combine = "s.sum += t.sum;\ns.magnified += t.magnified;";
  options.finish = "put(result, root_of_squares(s.sum, s.magnified, R(1)));";
  options.library = "lib/squares.glsl";
  return options;
}

// Elements whose powers are below 2^-90 are summed apart, with the powers magnified by 2^24.
ReduceOptions root_of_powers(const std::string& element, ReduceOptions options) {
  const std::string gain = "const R gain = RealSize == 4 && p > 1 ? exp2(24 / p) : 1;\n";
  options.state = {"R sum", "R magnified"};
  options.identity = "0, 0";
  options.step = gain + "const R size = abs(" + element + R"();
                 const bool tiny = gain > 1 && size < exp2(-90 / p);
                 const R power = pow(tiny ? size * gain : size, p);
                 s.sum += tiny ? 0 : power;
                 s.magnified += tiny ? power : 0;)";
  options.combine = "s.sum += t.sum;\ns.magnified += t.magnified;";
  options.finish = gain + R"(const R root = pow(s.sum + s.magnified * (s.sum == 0 ? 1 : 1.0 / 16777216), reciprocal(p));
                   put(result, (s.sum == 0 ? root / gain : root));)";
  return options;
}

void sum(const at::Tensor& out, const at::Tensor& input, c10::IntArrayRef dims, std::optional<c10::ScalarType> dtype) {
  static const Reduce kernel("sum", fold("0", "x", "add(a, b)", "value"));
  const DimMask mask = dims.empty() ? DimMask().flip() : at::dim_list_to_bitset(dims, input.dim());
  if (!dtype) dtype = c10::promoteTypes(input.scalar_type(), out.scalar_type());
  kernel({.inputs = input, .dims = mask, .dtype = *dtype, .outputs = out});
}

}  // namespace torch_vk::kernels
