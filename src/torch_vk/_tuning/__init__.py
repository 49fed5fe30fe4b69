"""Measures a device for `python -m torch_vk tune`. csrc/kernels/tuning/ uses what it finds."""
