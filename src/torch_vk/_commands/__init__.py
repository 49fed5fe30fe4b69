"""The commands of `python -m torch_vk`. Each has `add_arguments(parser)`, and a `main` that returns the exit status."""
