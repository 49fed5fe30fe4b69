"""Kinds of fault that users met on other PyTorch backends, each as a small input."""
