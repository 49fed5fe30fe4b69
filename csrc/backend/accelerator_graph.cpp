// Offers our graphs as `torch.accelerator.Graph`.
#include "backend/compat.h"

#if TORCH_VK_HAS_GRAPH_INTERFACE
#include <ATen/core/GraphImplInterface.h>

#include "backend/graph.h"

namespace torch_vk {

// A capture restricts only its own streams, whatever the mode, and is instantiated as it ends.
class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(const at::GraphImplArgs& /*arguments*/) {}

  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override { graph_.capture_begin(pool); }
  void capture_end() override { graph_.capture_end(); }
  void instantiate() override {}
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  c10::MempoolId_t pool() const override { return graph_.pool(); }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override { graph_.dump(path); }

 private:
  Graph graph_;
};

}  // namespace torch_vk

namespace at {
REGISTER_GRAPH_IMPL(VK, torch_vk::AcceleratorGraph)
}  // namespace at
#endif
