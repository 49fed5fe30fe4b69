#include "kernels/product/packed.h"

#include "backend/tensor.h"
#include "kernels/launch/layout.h"
#include "kernels/product/matmul.h"

namespace torch_vk::kernels {

void packed_matmul(const Matrices& out, const Matrices& a, const PackedWeight& weight, const Epilogue& epilogue) {
  static constexpr std::array kScaleNames{"Scale0", "Scale1", "Scale2", "Scale3"};
  // Past a weight's edge the decoder is given its first column, so there must be one.
  if (a.columns == 0) return matmul(out, a, Matrices(empty({0, out.columns}, a.tensor->options())), epilogue);

  const Matrices& codes = weight.codes;
  const int64_t alignment = weight.format.alignment;
  const bool aligned = has_aligned_rows(codes, alignment) && codes.columns % alignment == 0;
  Product product = describe_product(out, a);
  product.b = {.along_k = true, .access = VectorAccess::whole};
  product.packed_width = weight.format.width;
  const auto describe = [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
    variant.defines.append(
        {{"OUT_CONJUGATE", false}, {"CODE_ALIGNMENT", aligned ? alignment : 1}, {"SCALES", weight.scales.size()}});
    arguments.add(MatrixArguments(launch.write(*out.tensor), out));
    arguments.add(MatrixArguments(launch.read(*a.tensor), a));
    arguments.add(MatrixArguments(launch.read(*codes.tensor), codes));
    for (size_t i = 0; i < weight.scales.size(); ++i) {
      const Matrices& scales = weight.scales[i];
      variant.defines.emplace_back(kScaleNames.at(i), scales.tensor->scalar_type());
      arguments.add(MatrixArguments(launch.read(*scales.tensor), scales));
    }
    arguments.add(Divisor(weight.block_size));
    arguments.add(to_uint(codes.columns));
  };
  launch_product(weight.format.shader, out.tensor->device(), product, epilogue, describe);
}

}  // namespace torch_vk::kernels
