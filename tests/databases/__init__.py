"""PyTorch's databases of modules, optimizers and foreach operators, against the CPU. tests/op_db/ has the rest."""
