#include "kernels/product/grouped.h"

#include "kernels/product/choice.h"

namespace torch_vk::kernels {
namespace {

constexpr KernelTemplate kGrouped{.name = "matmul_grouped", .file = "product/grouped.glsl"};

// A group may start anywhere in the dimension that is cut, so vectors along that are not aligned.
void allow_any_start(ProductOperand& operand, Cut cut) {
  if (operand.along_k == (cut == Cut::inner)) operand.access = VectorAccess::scattered;
}

// The tiles that suit groups of equal size. The groups themselves fill the device, so no sum is split.
Tiling choose_for_groups(c10::Device device, const Capabilities& capabilities, Product product, int64_t groups,
                         Cut cut) {
  int64_t& length = cut == Cut::rows ? product.m : product.k;
  product.batches = std::clamp<int64_t>(length, 1, groups);
  length = ceil_div(length, product.batches);
  product.m = std::max(product.m, kMatvecRows + 1);
  Tiling tiling = choose_tiling(device, capabilities, kGrouped, product);
  tiling.splits = 1;
  return tiling;
}

}  // namespace

void grouped_matmul(const Matrices& out, const Matrices& a, const Matrices& b, const at::Tensor& ends, Cut cut) {
  if (out.tensor->numel() == 0) return;
  const Matrices columns = b.transposed();
  const int64_t groups = ends.numel(), length = cut == Cut::rows ? a.rows : a.columns;
  Product product = describe_product(out, a);
  product.b = classify(columns);
  product.large = product.large || is_large(b);
  allow_any_start(product.a, cut);
  if (cut == Cut::inner) allow_any_start(product.b, cut);

  const auto choose = [&](const Capabilities& capabilities, Product& enlarged) {
    const Tiling tiling = choose_for_groups(ends.device(), capabilities, product, groups, cut);
    if (cut == Cut::rows) enlarged.m = (ceil_div(length, tiling.tile.m) + groups + 1) * tiling.tile.m;
    return tiling;
  };
  const auto describe = [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
    variant.defines.append({{"CUT", cut}, {"Ends", at::kInt}});
    arguments.add(MatrixArguments(launch.write(*out.tensor), out));
    arguments.add(MatrixArguments(launch.read(*a.tensor), a));
    arguments.add(MatrixArguments(launch.read(*b.tensor), columns));
    arguments.add(launch.read(ends));
    arguments.add(launch.bounds("_grouped_mm: offsets must not fall, nor pass the dimension that they cut"));
    arguments.add(std::array{to_uint(groups), to_uint(length)});
    if (cut == Cut::inner) launch.multiplies(static_cast<double>(product.m * product.n) * product.k, product.dtype);
  };
  launch_product(kGrouped, ends.device(), product, {}, describe, choose);
}

}  // namespace torch_vk::kernels
