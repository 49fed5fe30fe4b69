"""Every change that torch-vk makes to the Python of PyTorch or of a library. `registry` says how to add one."""
