"""GGUF's weights, kept packed. The patches in `_patches/libraries/gguf.py` bring them to the libraries."""

# The types that `packed_linear` decodes, with the values and the bytes of a block.
BLOCKS = {"q8_0": (32, 34), "q4_0": (32, 18), "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210)}
