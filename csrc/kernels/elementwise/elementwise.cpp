#include "kernels/elementwise/elementwise.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/OpMathType.h>
#include <c10/core/DynamicCast.h>

#include <sstream>

#include "kernels/launch/iterator.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

using Access = Elementwise::Access;

constexpr std::array kOutputNames{"Output0", "Output1", "Output2"};
constexpr std::array kInputNames{"Input0", "Input1", "Input2", "Input3", "Input4", "Input5", "Input6", "Input7"};
constexpr std::array kAccessNames{"ACCESS0", "ACCESS1", "ACCESS2", "ACCESS3",
                                  "ACCESS4", "ACCESS5", "ACCESS6", "ACCESS7"};

// Without vectors, a thread takes this many elements so that enough loads are in flight.
constexpr int kStridedWidth = 4;

void define_for_each(std::ostream& text, const char* macro, size_t count) {
  text << "#define " << macro << "(F)";
  for (size_t i = 0; i < count; ++i) text << " F(" << i << ")";
  text << '\n';
}

std::string declare_apply(const std::string& code, const ElementwiseOptions& options) {
  const bool expression = options.outputs.empty();
  const std::vector<std::string> outputs = expression ? std::vector<std::string>{"result_"} : options.outputs;
  TORCH_INTERNAL_ASSERT(options.inputs.size() <= kInputNames.size() && outputs.size() <= kOutputNames.size());

  std::ostringstream text;
  text << "#include \"lib/math.glsl\"\n";
  text << "#define T CommonValue\n#define number(x) convert(Common, x)\n#define INDEXED " << options.indexed << '\n';
  if (options.failure != nullptr)
    text << "#define MAY_FAIL\nbool failed = false;\nvoid expect(bool holds) { failed = failed || !holds; }\n";
  if (!options.library.empty()) text << "#include \"" << options.library << "\"\n";
  text << "#define INPUTS " << options.inputs.size() << "\n#define OUTPUTS " << outputs.size() << '\n';
  define_for_each(text, "FOR_EACH_INPUT", options.inputs.size());
  define_for_each(text, "FOR_EACH_SCALAR", options.scalars.size());
  define_for_each(text, "FOR_EACH_OUTPUT", outputs.size());

  text << "void apply(";
  for (size_t i = 0; i < options.inputs.size(); ++i) text << kInputNames[i] << "Value input" << i << "_, ";
  for (const std::string& scalar : options.scalars) text << "T " << scalar << ", ";
  if (options.indexed) text << "int64_t index, ";
  for (size_t i = 0; i < outputs.size(); ++i)
    text << (i > 0 ? ", out " : "out ") << kOutputNames[i] << "Value " << outputs[i];
  text << ") {\n";
  for (size_t i = 0; i < options.inputs.size(); ++i) {
    const std::string type = kInputNames[i];
    const std::string input = "input" + std::to_string(i) + "_";
    if (options.keep_dtypes) {
      text << type << "Value " << options.inputs[i] << " = " << input << ";\n";
    } else {
      // As on the CPU, an input is first rounded to the common dtype.
      text << "T " << options.inputs[i] << " = " << type << "Type == CommonType ? convert(Common, " << input
           << ") : narrow(Common, " << input << ");\n";
    }
  }
  if (expression) {
    // Likewise the result, when `out=` has another dtype.
    text << "#if Output0Type == CommonType || Output0Type == BOOL\nresult_ = convert(Output0, (" << code << "));\n"
         << "#else\nresult_ = convert(Output0, narrow(Common, (" << code << ")));\n#endif\n";
  } else {
    text << code << '\n';
  }
  text << "}\n";
  return text.str();
}

// An input that is a number on the CPU, converted as a tensor would be: it wraps rather than overflows.
c10::Scalar fetch_number(const at::TensorIteratorBase& iter, int operand, c10::ScalarType dtype) {
  c10::Scalar number;
  AT_DISPATCH_V2(dtype, "elementwise",
                 AT_WRAP([&] { number = c10::fetch_and_cast<scalar_t>(iter.dtype(operand), iter.data_ptr(operand)); }),
                 AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool, at::kHalf,
                 at::kBFloat16, at::kComplexHalf);
  return number;
}

// The narrowest operand gets 16-byte accesses, unless a thread would then hold too much of the widest.
int vector_width(const at::TensorIteratorBase& iter) {
  int64_t narrowest = 16;
  int64_t widest = 1;
  for (int operand = 0; operand < iter.ntensors(); ++operand) {
    if (iter.is_cpu_scalar(operand)) continue;
    narrowest = std::min(narrowest, iter.element_size(operand));
    widest = std::max(widest, iter.element_size(operand));
  }
  return static_cast<int>(std::min({16 / narrowest, 32 / widest, int64_t{8}}));
}

// Whether the operand is contiguous along `dim`, and each of its lines starts with an aligned vector.
bool has_vectors_along(const at::TensorIteratorBase& iter, int operand, int dim, int width) {
  const int64_t size = iter.element_size(operand), alignment = std::min<int64_t>(16, size * width);
  if (!is_aligned(iter.data_ptr(operand), alignment)) return false;
  if (iter.numel() == 1) return true;
  const c10::IntArrayRef strides = iter.strides(operand);
  for (int other = 0; other < iter.ndim(); ++other) {
    if (other == dim ? strides[other] != size : strides[other] % alignment != 0) return false;
  }
  return true;
}

Access access_for(const at::TensorIteratorBase& iter, int operand, int width) {
  if (iter.is_cpu_scalar(operand)) return Access::constant;
  if (iter.numel() > 1 && iter.strides(operand)[0] == 0)
    return operand < iter.noutputs() ? Access::strided : Access::broadcast;
  return has_vectors_along(iter, operand, 0, width) ? Access::vector : Access::strided;
}

// The dimension along which a transposed input has its vectors, or zero. Read along the output's first dimension, such
// an input would take a cache line for each element. Small tensors are not worth another compile.
int crossed_dim(const at::TensorIteratorBase& iter, int width) {
  constexpr int64_t kFewestElements = 1 << 16;
  if (iter.numel() < kFewestElements || iter.shape()[0] < 16 || width == 1) return 0;
  for (int operand = iter.noutputs(); operand < iter.ntensors(); ++operand) {
    if (iter.strides(operand)[0] <= iter.element_size(operand)) continue;
    for (int dim = 1; dim < iter.ndim(); ++dim) {
      if (iter.shape()[dim] % width == 0 && has_vectors_along(iter, operand, dim, width)) return dim;
    }
  }
  return 0;
}

// With a `crossed` dimension, one vector of it comes before all the others.
void add_iterator_layout(ArgumentPack& arguments, const at::TensorIteratorBase& iter, int crossed, int width) {
  const auto stride = [&](int operand, int dim) { return iter.strides(operand)[dim] / iter.element_size(operand); };
  if (crossed == 0) return add_layout(arguments, iter.shape(), iter.ntensors(), stride);
  at::DimVector sizes(iter.shape());
  sizes[crossed] /= width;
  sizes.insert(sizes.begin(), width);
  add_layout(arguments, sizes, iter.ntensors(), [&](int operand, int dim) {
    if (dim == 0) return stride(operand, crossed);
    return sizes[dim] == 1 ? 0 : stride(operand, dim - 1) * (dim - 1 == crossed ? width : 1);
  });
}

}  // namespace

const Kernel& Elementwise::kernel() const {
  std::call_once(declared_, [this] {
    declarations_ = declare_apply(code_, options_);
    kernel_.emplace(name_, "elementwise/elementwise.glsl", declarations_);
  });
  return *kernel_;
}

const std::string& Elementwise::declarations() const {
  kernel();
  return declarations_;
}

void Elementwise::run(at::TensorIteratorBase& iter, c10::ArrayRef<c10::Scalar> scalars) const {
  TORCH_INTERNAL_ASSERT(std::cmp_equal(iter.ninputs(), options_.inputs.size()) &&
                        scalars.size() == options_.scalars.size() && (!options_.indexed || iter.ndim() <= 1));
  const c10::ScalarType common = options_.keep_dtypes || iter.ninputs() == 0 ? iter.dtype() : iter.common_dtype();
  check_dtype(name(), common, options_.dtypes);
  if (iter.numel() == 0) return;
  if (iter.can_use_32bit_indexing()) return launch(iter, common, scalars);
  for (at::TensorIterator& part : iter.with_32bit_indexing()) launch(part, common, scalars);
}

void Elementwise::launch(at::TensorIteratorBase& iter, c10::ScalarType common,
                         c10::ArrayRef<c10::Scalar> scalars) const {
  const int outputs = iter.noutputs();
  const int operands = iter.ntensors();
  int width = vector_width(iter);
  c10::SmallVector<Access, 8> accesses;
  for (int operand = 0; operand < operands; ++operand) accesses.push_back(access_for(iter, operand, width));
  const bool vectorized =
      std::ranges::count(accesses, Access::strided) == 0 && (iter.ndim() <= 1 || iter.shape()[0] % width == 0);
  const int crossed = vectorized ? 0 : crossed_dim(iter, width);
  if (!vectorized) {
    if (crossed == 0) width = kStridedWidth;
    for (int operand = 0; operand < operands; ++operand) {
      if (accesses[operand] == Access::constant) continue;
      const bool in_vectors = crossed != 0 && has_vectors_along(iter, operand, crossed, width);
      accesses[operand] = in_vectors ? Access::vector : Access::strided;
    }
  }

  Launch launch(iter.device());
  Variant variant{.threads = launch.threads(),
                  .defines = {{"Common", common},
                              {"WIDTH", width},
                              {"VECTORIZED", vectorized || crossed != 0},
                              {"CROSSED", crossed != 0},
                              {"RANK", layout_capacity(iter.ndim() + (crossed != 0 ? 1 : 0))}}};
  ArgumentPack arguments;
  for (int output = 0; output < outputs; ++output) {
    variant.defines.emplace_back(kOutputNames[output], iter.dtype(output));
    arguments.add(launch.write(iter.data_ptr(output), extent_bytes(iter, output)));
  }
  std::optional<ScalarBits> constant;
  for (int operand = outputs; operand < operands; ++operand) {
    c10::ScalarType dtype = iter.dtype(operand);
    if (accesses[operand] == Access::constant) {
      TORCH_INTERNAL_ASSERT(!constant, name(), " has two inputs on the CPU");
      if (!options_.keep_dtypes) dtype = common;
      constant =
          scalar_bits(fetch_number(iter, operand, options_.exact_numbers ? at::toOpMathType(dtype) : dtype), dtype);
      arguments.add(Address{0});
    } else {
      arguments.add(launch.read(iter.data_ptr(operand), extent_bytes(iter, operand)));
    }
    variant.defines.emplace_back(kInputNames[operand - outputs], dtype);
    variant.defines.emplace_back(kAccessNames[operand - outputs], accesses[operand]);
  }
  if (options_.failure != nullptr) arguments.add(launch.bounds(options_.failure));
  if (options_.indexed) arguments.add(iter.view_offsets()[0]);
  for (const c10::Scalar& scalar : scalars) arguments.add_value(scalar, common);
  variant.defines.emplace_back("HAS_CONSTANT", constant.has_value());
  if (constant) arguments.add(*constant);
  arguments.add(to_uint(iter.numel()));
  add_iterator_layout(arguments, iter, crossed, width);
  launch(kernel(), variant, {ceil_div(iter.numel(), int64_t{variant.threads} * width)}, arguments);
}

}  // namespace torch_vk::kernels
