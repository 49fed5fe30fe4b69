// What differs between the PyTorch versions that we build against.
#pragma once

// Named tensors left in 2.13, and with them the last parameter of `set_output_*`.
#if __has_include(<ATen/core/Dimname.h>)
#define TORCH_VK_NAMES_PARAMETER , [[maybe_unused]] at::DimnameList names
#define TORCH_VK_NAMES_ARGUMENT , names
#else
#define TORCH_VK_NAMES_PARAMETER
#define TORCH_VK_NAMES_ARGUMENT
#endif

// Lanczos resizing came after 2.11.
#if __has_include(<ATen/ops/_upsample_lanczos2d_aa_meta.h>)
#define TORCH_VK_HAS_LANCZOS 1
#else
#define TORCH_VK_HAS_LANCZOS 0
#endif

// `torch.cholesky`, which `torch.linalg.cholesky` replaces, has left by 2.16.
#if __has_include(<ATen/ops/cholesky_native.h>)
#define TORCH_VK_HAS_OLD_CHOLESKY 1
#else
#define TORCH_VK_HAS_OLD_CHOLESKY 0
#endif

// `torch.accelerator.Graph` came in 2.12.
#if __has_include(<ATen/core/GraphImplInterface.h>)
#define TORCH_VK_HAS_GRAPH_INTERFACE 1
#else
#define TORCH_VK_HAS_GRAPH_INTERFACE 0
#endif
