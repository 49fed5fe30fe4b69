#include "kernels/launch/assertion.h"

#include <mutex>
#include <set>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

struct Arguments {
  Address condition;
  Bounds bounds;
};

// The error record holds a pointer to the text, which is read at some later synchronization.
const char* keep(std::string_view message) {
  static std::mutex mutex;
  static auto* const messages = new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  const auto found = messages->find(message);
  return (found != messages->end() ? found : messages->emplace(message).first)->c_str();
}

}  // namespace

void assert_async(const at::Tensor& condition, std::string_view message) {
  static const Kernel kernel("assertion", "launch/assertion.glsl");
  TORCH_CHECK(condition.numel() == 1, "Boolean value of Tensor with ",
              condition.numel() == 0 ? "no values" : "more than one value", " is ambiguous");
  Launch launch(condition.device());
  launch(kernel, {.threads = 1, .defines = {{"Condition", condition.scalar_type()}}}, {},
         Arguments{.condition = launch.read(condition), .bounds = launch.bounds(keep(message))});
}

}  // namespace torch_vk::kernels
