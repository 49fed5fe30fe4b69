#include "kernels/product/epilogue.h"

#include <sstream>

#include "kernels/launch/offsets.h"

namespace torch_vk::kernels {
namespace {

constexpr std::array kTypeNames{"Operand0", "Operand1", "Operand2", "Operand3",
                                "Operand4", "Operand5", "Operand6", "Operand7"};
constexpr std::array kLayoutNames{"LAYOUT0", "LAYOUT1", "LAYOUT2", "LAYOUT3",
                                  "LAYOUT4", "LAYOUT5", "LAYOUT6", "LAYOUT7"};

// An operand's layout has a bit for each axis along which it varies, and then these. Mirrors epilogue.glsl.
constexpr int kInVectors = 1 << 5;
constexpr int kConjugate = 1 << 6;

std::string declare_function(const EpilogueCode& code) {
  TORCH_CHECK(code.operands.size() <= kTypeNames.size(), "An epilogue takes at most ", kTypeNames.size(),
              " tensors, but got ", code.operands.size());
  std::ostringstream text;
  const auto define_for_each = [&](const char* macro, size_t count) {
    text << "#define " << macro << "(F)";
    for (size_t i = 0; i < count; ++i) text << " F(" << i << ")";
    text << '\n';
  };
  define_for_each("FOR_EACH_OPERAND", code.operands.size());
  define_for_each("FOR_EACH_SCALAR", code.scalars.size());
  text << "#define EPILOGUE_INPUTS " << code.operands.size() + code.scalars.size() << '\n';
  text << "#define T SumValue\n" << code.declarations << "\nResultValue epilogue_function(T x";
  for (size_t i = 0; i < code.operands.size(); ++i) text << ", " << kTypeNames[i] << "Value " << code.operands[i];
  for (const std::string& scalar : code.scalars) text << ", T " << scalar;
  text << ") {\nreturn convert(Result, (" << code.expression << "));\n}\n";
  return text.str();
}

bool lies_in_vectors(const EpilogueOperand& operand, Address first, OutputVector vector) {
  if (vector.width == 1 || !vector.axis) return false;
  for (int axis = 0; axis < std::ssize(operand.strides); ++axis) {
    const int64_t stride = operand.strides[axis];
    if (axis == vector.axis ? stride != 1 : stride % vector.width != 0) return false;
  }
  return first % std::min<int64_t>(vector.width * operand.tensor->element_size(), 16) == 0;
}

// The activation sees the sum as it would have been stored: rounded, or wrapped. That gives the CPU's answers.
EpilogueFunction scaled_sum(bool adds, Activation activation) {
  EpilogueCode code{.expression = "mul(alpha, x)", .scalars = {"alpha"}};
  if (adds) code = {"add(mul(alpha, x), mul(beta, addend))", {"addend"}, {"alpha", "beta"}};
  if (activation == Activation::none) return EpilogueFunction(code);
  const bool relu = activation == Activation::relu;
  code.declarations = relu ? "T relu(T x) { return x < 0 ? T(0) : x; }" : "#include \"lib/activation.glsl\"";
  code.expression = (relu ? "relu" : "gelu") + ("(narrow(Result, " + code.expression + "))");
  return EpilogueFunction(code);
}

}  // namespace

EpilogueFunction::EpilogueFunction(const EpilogueCode& code)
    : operand_count_(code.operands.size()), scalar_count_(code.scalars.size()), declarations_(declare_function(code)) {}

const EpilogueFunction& EpilogueFunction::identity() {
  static const EpilogueFunction function({.expression = "x"});
  return function;
}

std::shared_ptr<const EpilogueFunction> EpilogueFunction::generated(const EpilogueCode& code) {
  const auto release = [](EpilogueFunction* function) {
    const std::unique_ptr<EpilogueFunction> owned(function);
    if (in_bad_fork()) return;
    for (auto& [shader, kernel] : function->kernels_) kernel.free_pipelines();
  };
  return std::shared_ptr<EpilogueFunction>(new EpilogueFunction(code), release);
}

const Kernel& EpilogueFunction::kernel(const KernelTemplate& shader) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(&shader); found != kernels_.end()) return found->second;
  std::string declarations = declarations_;
  if (shader.library != nullptr) declarations.append("#include \"").append(shader.library).append("\"\n");
  return kernels_.try_emplace(&shader, shader.name, shader.file, std::move(declarations)).first->second;
}

EpilogueOperand::EpilogueOperand(const at::Tensor& tensor, int first_axis) : tensor(&tensor) {
  const c10::IntArrayRef sizes = tensor.sizes(), steps = tensor.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1) strides.at(first_axis + sizes.size() - 1 - dim) = steps[dim];
  }
}

void Epilogue::swap_axes(int one, int other) {
  for (EpilogueOperand& operand : operands) std::swap(operand.strides[one], operand.strides[other]);
}

void Epilogue::slice(int axis, int64_t first, int64_t step) {
  for (EpilogueOperand& operand : operands) {
    operand.offset += first * operand.strides[axis];
    operand.strides[axis] *= step;
  }
}

// Only the strides that are not zero are passed, so that a convolution with a bias still fits the push constants.
void Epilogue::bind(Launch& launch, Variant& variant, ArgumentPack& arguments, c10::ScalarType dtype,
                    OutputVector vector) const {
  TORCH_INTERNAL_ASSERT(operands.size() == function->operand_count() && scalars.size() == function->scalar_count());
  if (auto owner = function->weak_from_this().lock()) launch.keep(std::move(owner));
  int64_t largest = 0;
  for (const EpilogueOperand& operand : operands) largest = std::max(largest, element_span(*operand.tensor));
  const Offsets offsets(largest);
  variant.defines.emplace_back("EPILOGUE_WIDE", offsets.wide());

  for (size_t i = 0; i < operands.size(); ++i) {
    const EpilogueOperand& operand = operands[i];
    const at::Tensor& tensor = *operand.tensor;
    const Address first = launch.read(tensor) + operand.offset * tensor.itemsize();
    arguments.add(first);
    int layout = 0;
    for (int axis = 0; axis < std::ssize(operand.strides); ++axis) {
      if (operand.strides[axis] == 0) continue;
      layout |= 1 << axis;
      offsets.add(arguments, {operand.strides[axis]});
    }
    if (layout == 0) offsets.add(arguments, {0});  // GLSL has no empty arrays.
    if (lies_in_vectors(operand, first, vector)) layout |= kInVectors;
    if (tensor.is_conj()) layout |= kConjugate;
    variant.defines.append({{kTypeNames[i], tensor.scalar_type()}, {kLayoutNames[i], layout}});
  }
  for (const c10::Scalar& scalar : scalars) arguments.add_value(scalar, dtype);
  if (operands.empty() && scalars.empty()) arguments.add(uint32_t{0});  // Nor empty structures.
}

Epilogue add_bias(const EpilogueOperand& bias) {
  static const EpilogueFunction function({.expression = "add(x, bias)", .operands = {"bias"}});
  return {.function = &function, .operands = {bias}};
}

Epilogue add_scaled(const at::Tensor& addend, const c10::Scalar& alpha, const c10::Scalar& beta,
                    Activation activation) {
  using enum Activation;
  static const EpilogueFunction scaling[] = {scaled_sum(false, none), scaled_sum(false, relu), scaled_sum(false, gelu)};
  static const EpilogueFunction adding[] = {scaled_sum(true, none), scaled_sum(true, relu), scaled_sum(true, gelu)};
  const auto index = static_cast<size_t>(activation);
  if (beta.equal(0)) return {.function = &scaling[index], .scalars = {alpha}, .ignores_product = alpha.equal(0)};
  return {.function = &adding[index],
          .operands = {EpilogueOperand(addend)},
          .scalars = {alpha, beta},
          .ignores_product = alpha.equal(0)};
}

}  // namespace torch_vk::kernels
