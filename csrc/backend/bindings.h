// Defines what the Python package calls as operators under `torch.ops.torch_vk`: the library has no Python ABI.
#pragma once

#include <torch/library.h>

namespace torch_vk {

// A binding is no tensor operation, so dispatch modes and tracers must not see it.
inline void hide_from_modes(torch::Library& library, const char* name) {
  using c10::DispatchKey;
  for (const DispatchKey key : {DispatchKey::Python, DispatchKey::PythonTLSSnapshot, DispatchKey::PreDispatch}) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

template <class Function>
void define_binding(torch::Library& library, const char* name, Function function) {
  library.def(name, function);
  hide_from_modes(library, name);
}

}  // namespace torch_vk
