"""Makes "cuda" mean "vk", for scripts written for CUDA. `enable(as_cuda=True)` installs these."""
