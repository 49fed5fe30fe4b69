"""The Inductor backend: `torch.compile` on "vk" generates GLSL. docs/compile.md describes it.

`passes` rewrite a graph before Inductor lowers it, and `codegen` writes the kernels that Inductor has fused. What needs
a change to Dynamo or Inductor themselves is in `torch_vk._patches.inductor`.
"""
