// What a capture takes from the host. Operators on CPU tensors run once, at the capture, and kernels get their values
// as constants. So a replay is right only while those tensors are unchanged, and if no random numbers were among them.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <map>
#include <set>
#include <thread>

#include "runtime/caller.h"

namespace torch_vk {

// It watches as a profiler does, which sees every operator of a thread and of its backward passes, and alters none.
class HostInputs {
 public:
  // Starts to watch the current caller.
  HostInputs();
  HostInputs(const HostInputs&) = delete;
  HostInputs& operator=(const HostInputs&) = delete;
  ~HostInputs();

  // Stops watching. If the capture has changed a CPU tensor or generator, undoes that and throws.
  void finish();
  // Stops watching, and undoes what the capture did to CPU tensors and generators.
  void abandon();
  // Throws if a tensor no longer has the values that the capture read.
  void check_unchanged() const;

  // Whether the current caller's capture has read a tensor on memory that is not PyTorch's, as a NumPy array's is.
  static bool has_read_an_array();

 private:
  struct Observer;

  struct Input {
    at::Tensor tensor;
    std::vector<std::byte> values;
    std::string operator_name;  // The first that took it.
    bool written;
  };

  struct Draw {
    at::Generator generator;
    at::Tensor state;  // From before it.
    std::string operator_name;
  };

  void stop();
  void note_use(const at::Tensor& tensor, const std::string& operator_name, bool writes);
  void note_result(const at::Tensor& tensor);
  void note_draw(const Draw& draw);

  const std::shared_ptr<runtime::Caller> caller_ = runtime::current_caller();
  const std::thread::id thread_ = std::this_thread::get_id();
  at::CallbackHandle callback_ = at::INVALID_CALLBACK_HANDLE;

  std::vector<Input> inputs_;
  std::vector<Draw> draws_;
  // Results of `torch.rand([])`, which count as draws only once they are read. LayerDrop tosses one for each layer even
  // when it is turned off.
  std::map<const c10::StorageImpl*, Draw> coins_;
  std::map<const c10::StorageImpl*, std::vector<size_t>> inputs_by_storage_;
  std::set<c10::weak_intrusive_ptr<c10::StorageImpl>> temporaries_;  // Eager code would make these anew each time.
};

}  // namespace torch_vk
