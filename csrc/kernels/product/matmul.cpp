#include "kernels/product/matmul.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/product/product.h"
#include "kernels/product/reduced_precision.h"

namespace torch_vk::kernels {
namespace {

// Mirrors matmul.glsl.
enum class AddendAccess : uint8_t { none, in_vectors, scattered };

struct MatrixArguments {
  Address data;
  uint64_t batch_stride;
  uint32_t row_stride, column_stride;
};

struct MatmulArguments {
  ProductArguments product;
  MatrixArguments a, b, out, addend;
  ScalarBits alpha, beta;
};

MatrixArguments describe(Address data, const Matrices& matrices) {
  return {.data = data,
          .batch_stride = static_cast<uint64_t>(matrices.batch_stride),
          .row_stride = to_uint(matrices.row_stride),
          .column_stride = to_uint(matrices.column_stride)};
}

bool is_large(const Matrices& matrices) {
  return matrices.rows * matrices.row_stride + matrices.columns * matrices.column_stride > INT32_MAX;
}

// Whether each row starts an aligned vector and is contiguous.
bool has_aligned_rows(const Matrices& matrices) {
  const int64_t width = vector_width(matrices.tensor->scalar_type());
  return matrices.column_stride == 1 && matrices.row_stride % width == 0 && matrices.batch_stride % width == 0 &&
         is_aligned(matrices.tensor->const_data_ptr(), width * matrices.tensor->itemsize());
}

// `operand` has the inner dimension as its columns.
ProductOperand classify(const Matrices& operand) {
  const bool along_k = operand.rows == 1 || (operand.columns > 1 && operand.column_stride <= operand.row_stride);
  const Matrices lines = along_k ? operand : operand.transposed();
  // Along m or n, what a vector reads past the end only reaches outputs that are never written.
  const bool whole = !along_k || operand.columns % vector_width(operand.tensor->scalar_type()) == 0;
  return {.along_k = along_k,
          .access = !has_aligned_rows(lines) ? VectorAccess::scattered
                    : whole                  ? VectorAccess::whole
                                             : VectorAccess::ragged,
          .conjugate = operand.conjugate};
}

// Matrix units outrun two-byte loads by far, so an operand that several tiles read is first copied to aligned rows.
// The copy is kept in `aligned`.
Matrices realign_if_worthwhile(const Matrices& operand, int64_t readers, at::Tensor& aligned) {
  constexpr int64_t kReaders = 256;
  constexpr int64_t kElements = 1 << 14;
  const at::Tensor& tensor = *operand.tensor;
  if (tensor.itemsize() != 2 || readers < kReaders || operand.rows * operand.columns < kElements) return operand;
  const ProductOperand kind = classify(operand);
  if (kind.access != VectorAccess::scattered) return operand;

  const Matrices from = kind.along_k ? operand : operand.transposed();
  const at::Tensor source = from.view();
  const int64_t pitch = round_up(from.columns, 64);
  aligned = empty_strided(source.sizes(), {from.rows * pitch, pitch, 1}, tensor.options());
  copy(aligned, source);
  return kind.along_k ? Matrices(aligned) : Matrices(aligned).transposed();
}

// Here `b` is transposed, so that both operands have the inner dimension as their columns.
void launch_product(const Matrices& out, const Matrices& a, const Matrices& b, const std::optional<Addend>& addend) {
  static const Kernel kernel("matmul", "product/matmul.glsl");
  const c10::ScalarType dtype = a.tensor->scalar_type();
  const bool adds = addend && !addend->beta.equal(0);
  const bool multiplies = !addend || !addend->alpha.equal(0);
  const Product product{
      .dtype = dtype,
      .batches = out.batches,
      .m = out.rows,
      .n = out.columns,
      .k = multiplies ? a.columns : 0,
      .a = classify(a),
      .b = classify(b),
      .output_in_vectors = has_aligned_rows(out) && out.columns % vector_width(dtype) == 0,
      .large = is_large(out) || is_large(a) || is_large(b) || (adds && is_large(addend->matrices)),
  };
  AddendAccess access = AddendAccess::none;
  if (adds) access = has_aligned_rows(addend->matrices) ? AddendAccess::in_vectors : AddendAccess::scattered;

  Launch launch(out.tensor->device());
  plan_product(launch, out.tensor->device(), product, [&](Variant& variant, Grid grid, const ProductArguments& shape) {
    variant.defines.append({{"Result", out.tensor->scalar_type()},
                            {"ADDEND", access},
                            {"ADDEND_CONJUGATE", adds && addend->matrices.conjugate},
                            {"OUT_CONJUGATE", out.conjugate}});
    launch(kernel, variant, grid,
           MatmulArguments{
               .product = shape,
               .a = describe(launch.read(*a.tensor), a),
               .b = describe(launch.read(*b.tensor), b),
               .out = describe(launch.write(*out.tensor), out),
               .addend = adds ? describe(launch.read(*addend->matrices.tensor), addend->matrices) : MatrixArguments{},
               .alpha = scalar_bits(addend ? addend->alpha : 1, dtype),
               .beta = scalar_bits(addend ? addend->beta : 0, dtype),
           });
  });
}

// The matrices with their own tensor, so that they can be a part of others.
struct Part {
  // One half of the dimension `dim` of [batches, rows, columns]; all of it where it broadcasts, or `dim` is absent.
  Part(const Matrices& whole, std::optional<int64_t> dim, int half) : tensor(whole.view()), conjugate(whole.conjugate) {
    if (dim && tensor.size(*dim) > 1) tensor = tensor.chunk(2, *dim)[half];
  }

  Matrices matrices() const {
    Matrices part(tensor);
    part.conjugate = conjugate;
    return part;
  }

  at::Tensor tensor;
  bool conjugate;
};

// The kernel's sizes and strides have 32 bits, so a dimension with a larger one is halved until they fit.
void multiply(const Matrices& out, const Matrices& a, const Matrices& b, const std::optional<Addend>& addend) {
  const Matrices& bias = addend ? addend->matrices : out;
  const auto exceeds = [](std::initializer_list<int64_t> values) { return std::max(values) > index_limit(); };
  const bool m = exceeds({out.rows, out.row_stride, a.row_stride, bias.row_stride});
  const bool n = !m && exceeds({out.columns, out.column_stride, b.row_stride, bias.column_stride});
  const bool k = !m && !n && exceeds({a.columns, a.column_stride, b.column_stride});
  if (!m && !n && !k) return launch_product(out, a, b, addend);

  const auto along = [](bool rows, bool columns) {
    return rows || columns ? std::optional<int64_t>(rows ? 1 : 2) : std::nullopt;
  };
  for (const int half : {0, 1}) {
    const Part out_part(out, along(m, n), half), bias_part(bias, along(m, n), half);
    std::optional<Addend> addend_part = addend;
    if (addend) addend_part->matrices = bias_part.matrices();
    if (k && half == 1) addend_part = Addend{.matrices = out_part.matrices(), .alpha = addend ? addend->alpha : 1};
    multiply(out_part.matrices(), Part(a, along(m, k), half).matrices(), Part(b, along(n, k), half).matrices(),
             addend_part);
  }
}

// The kernel writes along rows, and its skinny tiles have few rows. Otherwise it computes the transpose.
// Leaves `b` transposed, as `multiply` takes it.
void orient(Matrices& out, Matrices& a, Matrices& b, std::optional<Addend>& addend) {
  constexpr int64_t kFew = 4;
  b = b.transposed();
  const bool skinny = std::min(out.rows, out.columns) <= kFew;
  if (skinny ? out.columns < out.rows : out.row_stride < out.column_stride) {
    out = out.transposed();
    std::swap(a, b);
    if (addend) addend->matrices = addend->matrices.transposed();
  }
}

}  // namespace

Matrices::Matrices(const at::Tensor& tensor) : tensor(&tensor), conjugate(tensor.is_conj()) {
  const auto size = [&](int64_t dim) { return tensor.dim() + dim >= 0 ? tensor.size(dim) : 1; };
  const auto stride = [&](int64_t dim) { return size(dim) > 1 ? tensor.stride(dim) : 0; };
  batches = size(-3), rows = size(-2), columns = size(-1);
  batch_stride = stride(-3), row_stride = stride(-2), column_stride = stride(-1);
}

Matrices Matrices::transposed() const {
  Matrices other = *this;
  std::swap(other.rows, other.columns);
  std::swap(other.row_stride, other.column_stride);
  return other;
}

Matrices Matrices::conjugated() const {
  Matrices other = *this;
  other.conjugate = tensor->is_complex() && !conjugate;
  return other;
}

at::Tensor Matrices::view() const {
  return tensor->as_strided({batch_stride == 0 ? 1 : batches, rows, columns},
                            {batch_stride, row_stride, column_stride});
}

void matmul(Matrices out, Matrices a, Matrices b, std::optional<Addend> addend) {
  if (out.tensor->numel() == 0) return;
  orient(out, a, b, addend);
  if (const int terms = a.tensor->dtype() == out.tensor->dtype() ? bfloat16_terms(out, a.columns) : 0; terms > 0) {
    const at::Tensor narrow_a = to_bfloat16_terms(a, terms, Side::left),
                     narrow_b = to_bfloat16_terms(b, terms, Side::right);
    return multiply(out, Matrices(narrow_a), Matrices(narrow_b), addend);
  }
  at::Tensor aligned_a, aligned_b;
  multiply(out, realign_if_worthwhile(a, out.columns, aligned_a), realign_if_worthwhile(b, out.rows, aligned_b),
           addend);
}

void exact_matmul(Matrices out, Matrices a, Matrices b, std::optional<Addend> addend) {
  orient(out, a, b, addend);
  multiply(out, a, b, addend);
}

}  // namespace torch_vk::kernels
