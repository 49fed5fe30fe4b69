// NVIDIA's compiler calls a subroutine to divide 64-bit integers, and takes the results of different calls for one
// value when it looks for common sums. So of `a % 7 + 7` and `b % 7 + 7` it computes only one, and uses that twice.
// These two put an exclusive or behind each such division, with a zero that the shader computes as it starts.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torch_vk::runtime {

std::string with_opaque_zero(std::string source);
void separate_long_divisions(std::vector<uint32_t>& module);

}  // namespace torch_vk::runtime
