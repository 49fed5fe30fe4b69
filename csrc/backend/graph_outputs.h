// Gives a caller the outputs of a replayed graph, and knows when a replay may overwrite them. Python has it as
// `torch.classes.torch_vk.GraphOutputs`.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

namespace torch_vk {

// Notes a `Tensor.record_stream`, if `data` is an output that was given out in place.
void record_output_stream(const c10::DataPtr& data, c10::Stream stream);

}  // namespace torch_vk
