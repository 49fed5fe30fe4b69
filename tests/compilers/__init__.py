"""Compiles torch-vk's kernels with Mesa's AMD and Intel compilers. Their kernel drivers are shims, so nothing runs."""
