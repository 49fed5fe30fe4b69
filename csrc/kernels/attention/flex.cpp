#include "kernels/attention/flex.h"

#include "backend/device.h"

namespace torch_vk::kernels {

ScoreFunctions::ScoreFunctions(const std::string& source,
                               std::vector<std::pair<std::string, c10::ScalarType>> pointer_types, bool changes_scores)
    : pointer_types(std::move(pointer_types)),
      changes_scores(changes_scores),
      forward("attention", "attention/forward.glsl", source),
      backward_query("attention_backward_query", "attention/backward_query.glsl", source),
      backward_key("attention_backward_key", "attention/backward_key.glsl", source) {}

ScoreFunctions::~ScoreFunctions() {
  if (in_bad_fork()) return;
  for (Kernel* kernel : {&forward, &backward_query, &backward_key}) kernel->free_pipelines();
}

}  // namespace torch_vk::kernels
