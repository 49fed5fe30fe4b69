# Everything that `make` needs beyond Python 3, make and a C++ compiler.
name: torch-vk
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - torchvision
  # Build
  - pip
  - scikit-build-core
  - cmake
  - ninja
  - ccache
  - glslang
  - libvulkan-headers
  - auditwheel
  - patchelf
  # Run; lavapipe is the driver for machines with no GPU
  - libvulkan-loader
  - mesa-lavapipe
  - tqdm
  # The demo's photographs
  - scikit-image
  # The benchmarks' chart
  - matplotlib-base
  # The endurance benchmark's host memory
  - psutil
  # Test
  - pytest
  - pytest-xdist
  - hypothesis
  - scipy
  - gtest
  - vulkan-validation-layers
  - spirv-tools
  # Models that the tests and examples run
  - accelerate
  - safetensors
  - timm
  - transformers
  # Lint
  - actionlint
  - clang-format=22
  - clang-tools=22
  - clang-22
  - compiler-rt22
  - ruff
  - mypy
  - pip:
      - bitsandbytes
      - diffusers
      - expecttest
      - gguf
      - lightning
      - onnx
      - onnxruntime
      - onnxscript
      - peft
      - torchao
