// Makes every operator that writes to an argument behave as if it had read its inputs first, whoever wrote its kernel.
// As the library finishes loading, each gets a kernel in front of its own that copies the inputs which an output
// overlaps. The schema says which arguments are written, so a new operator needs nothing.
#pragma once

#include <string>

namespace torch_vk::ops {

// For an operator such as "add_.Tensor" that sees to overlap itself, and so need not pay for boxed arguments.
// Call it while registering.
void exempt_from_overlap_guard(const std::string& name);

}  // namespace torch_vk::ops
