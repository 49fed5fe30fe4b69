#include "kernels/product/matmul.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/offsets.h"
#include "kernels/product/reduced_precision.h"

namespace torch_vk::kernels {
namespace {

constexpr KernelTemplate kMatmul{.name = "matmul", .file = "product/matmul.glsl"};

// The output's axes, as an epilogue counts them.
constexpr int kColumnAxis = 0, kRowAxis = 1;

struct MatmulArguments {
  MatrixArguments out, a, b;
};

// A copy in `dtype` with the operand's orientation, whose lines are aligned. It is kept in `aligned`.
Matrices realign(const Matrices& operand, c10::ScalarType dtype, at::Tensor& aligned) {
  const bool along_k = classify(operand).along_k;
  const Matrices from = along_k ? operand : operand.transposed();
  const at::Tensor source = from.view();
  const int64_t pitch = round_up(from.columns, 64);
  aligned = empty_strided(source.sizes(), {from.rows * pitch, pitch, 1}, source.options().dtype(dtype));
  copy(aligned, source);
  return along_k ? Matrices(aligned) : Matrices(aligned).transposed();
}

// Matrix units outrun two-byte loads by far, so an operand that several tiles read is first copied to aligned rows.
Matrices realign_if_worthwhile(const Matrices& operand, int64_t readers, at::Tensor& aligned) {
  constexpr int64_t kReaders = 256;
  constexpr int64_t kElements = 1 << 14;
  const at::Tensor& tensor = *operand.tensor;
  if (tensor.itemsize() != 2 || readers < kReaders || operand.rows * operand.columns < kElements) return operand;
  return classify(operand).access == VectorAccess::scattered ? realign(operand, tensor.scalar_type(), aligned)
                                                             : operand;
}

// From here on `b` is transposed, so that both operands have the inner dimension as their columns.
void launch_matmul(const Matrices& out, const Matrices& a, const Matrices& b, const Epilogue& epilogue, bool in_parts) {
  Product product = describe_product(out, a);
  product.in_parts = in_parts;
  product.b = classify(b);
  product.large = product.large || is_large(b);
  if (epilogue.ignores_product) product.k = 0;
  launch_product(kMatmul, out.tensor->device(), product, epilogue,
                 [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
                   variant.defines.emplace_back("OUT_CONJUGATE", out.conjugate);
                   arguments.add(MatmulArguments{.out = {launch.write(*out.tensor), out},
                                                 .a = {launch.read(*a.tensor), a},
                                                 .b = {launch.read(*b.tensor), b}});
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

void multiply(const Matrices& out, const Matrices& a, const Matrices& b, const Epilogue& epilogue,
              bool in_parts = false);

// The epilogue must see the whole sum, and only once. So the halves are summed apart, as the splits of a product are.
void multiply_inner_halves(const Matrices& out, const Matrices& a, const Matrices& b, const Epilogue& epilogue) {
  const Product product = describe_product(out, a);
  const at::Tensor sums = empty_partial_sums(out.tensor->device(), product, 2);
  for (const int half : {0, 1}) {
    multiply(Matrices(sums[half].narrow(2, 0, out.columns)), Part(a, 2, half).matrices(), Part(b, 2, half).matrices(),
             {.ignores_product = epilogue.ignores_product});
  }
  add_partial_sums(kMatmul, sums, product, epilogue, [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
    variant.defines.emplace_back("OUT_CONJUGATE", out.conjugate);
    arguments.add(MatmulArguments{.out = {launch.write(*out.tensor), out}});
  });
}

// The kernel's sizes and strides have 32 bits, so a dimension with a larger one is halved until they fit.
void multiply(const Matrices& out, const Matrices& a, const Matrices& b, const Epilogue& epilogue, bool in_parts) {
  const auto exceeds = [](std::initializer_list<int64_t> values) { return std::max(values) > index_limit(); };
  const bool k = exceeds({a.columns, a.column_stride, b.column_stride});
  const bool n = exceeds({out.columns, out.column_stride, b.row_stride});
  // Partial sums are counted in 32 bits too.
  const bool m = exceeds({out.rows, out.row_stride, a.row_stride}) || (k && !n && out.rows * out.columns > INT32_MAX);
  if (!m && !n) return k ? multiply_inner_halves(out, a, b, epilogue) : launch_matmul(out, a, b, epilogue, in_parts);

  const std::optional<int64_t> rows = 1, all;
  for (const int half : {0, 1}) {
    Epilogue sliced = epilogue;
    sliced.slice(m ? kRowAxis : kColumnAxis, half * ceil_div(m ? out.rows : out.columns, 2));
    multiply(Part(out, m ? 1 : 2, half).matrices(), Part(a, m ? rows : all, half).matrices(),
             Part(b, m ? all : rows, half).matrices(), sliced, in_parts);
  }
}

// The kernel writes along rows, and its skinny tiles have few rows. Otherwise it computes the transpose.
// Leaves `b` transposed, as `multiply` takes it, and returns the epilogue that fits.
Epilogue orient(Matrices& out, Matrices& a, Matrices& b, const Epilogue& epilogue) {
  Epilogue oriented = epilogue;
  b = b.transposed();
  const bool skinny = std::min(out.rows, out.columns) <= kMatvecRows;
  if (skinny ? out.columns < out.rows : out.row_stride < out.column_stride) {
    out = out.transposed();
    std::swap(a, b);
    oriented.swap_axes(kRowAxis, kColumnAxis);
  }
  return oriented;
}

// A batch that shares `b` is one taller product, if its rows are evenly spaced. That reads `b` once.
void stack_rows(Matrices& out, Matrices& a, const Matrices& b) {
  const auto stacks = [](const Matrices& one) {
    return one.rows == 1 || one.batch_stride == one.rows * one.row_stride;
  };
  if (out.batches == 1 || b.batch_stride != 0 || a.batch_stride == 0 || !stacks(out) || !stacks(a)) return;
  for (Matrices* one : {&out, &a}) {
    if (one->rows == 1) one->row_stride = one->batch_stride;
    one->rows *= std::exchange(one->batches, 1);
    one->batch_stride = 0;
  }
}

}  // namespace

void matmul(Matrices out, Matrices a, Matrices b, const Epilogue& epilogue) {
  if (out.tensor->numel() == 0) return;
  if (epilogue.operands.empty()) stack_rows(out, a, b);
  const Epilogue oriented = orient(out, a, b, epilogue);
  const Lowering lowering = lowering_for(*a.tensor, std::min({out.rows, out.columns, a.columns}));
  at::Tensor aligned_a, aligned_b;
  if (lowering == Lowering::rounding)
    return multiply(out, realign(a, at::kBFloat16, aligned_a), realign(b, at::kBFloat16, aligned_b), oriented);
  multiply(out, realign_if_worthwhile(a, out.columns, aligned_a), realign_if_worthwhile(b, out.rows, aligned_b),
           oriented, lowering == Lowering::parts);
}

void exact_matmul(Matrices out, Matrices a, Matrices b, const Epilogue& epilogue) {
  const Epilogue oriented = orient(out, a, b, epilogue);
  multiply(out, a, b, oriented);
}

}  // namespace torch_vk::kernels
