#include "kernels/launch/assertion.h"

#include "kernels/launch/launch.h"
#include "runtime/intern.h"

namespace torch_vk::kernels {
namespace {

struct Arguments {
  Address condition;
  Bounds bounds;
};

}  // namespace

void assert_async(const at::Tensor& condition, std::string_view message) {
  static const Kernel kernel("assertion", "launch/assertion.glsl");
  TORCH_CHECK(condition.numel() == 1, "Boolean value of Tensor with ",
              condition.numel() == 0 ? "no values" : "more than one value", " is ambiguous");
  Launch launch(condition.device());
  launch(kernel, {.threads = 1, .defines = {{"Condition", condition.scalar_type()}}}, {},
         Arguments{.condition = launch.read(condition), .bounds = launch.bounds(runtime::intern(message).c_str())});
}

}  // namespace torch_vk::kernels
