"""Every entry of PyTorch's `op_db`, by dtype, against the CPU. docs/operators.md is the outcome."""
