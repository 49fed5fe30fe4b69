"""Random weights in each packed format, with the values that they stand for."""

from dataclasses import dataclass, replace

import gguf
import torch

from tests.support import noise

GGUF_FORMATS = ["q8_0", "q4_0", "q4_k", "q5_k", "q6_k"]
FORMATS = ["int4", "int8", "float8_e4m3fn", "float8_e5m2", "table4", "double table4", *GGUF_FORMATS]
# Where a block of each has its float16 units.
UNITS = {"q8_0": [0], "q4_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}


@dataclass
class Weight:
    format: str
    codes: torch.Tensor
    scales: list[torch.Tensor]
    block_size: int
    values: torch.Tensor

    def vk(self):
        return replace(self, codes=self.codes.vk(), scales=[scale.vk() for scale in self.scales])

    def linear(self, x, bias=None, transposed=False):
        return torch.ops.torch_vk.packed_linear(
            x, self.codes, self.scales, self.format, bias, self.block_size, transposed
        )

    def unpack(self, dtype):
        return torch.ops.torch_vk.unpack_weight(self.codes, self.scales, self.format, dtype, self.block_size)


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def nibbles(codes):
    return torch.stack([codes >> 4, codes & 15], -1).flatten(1).long()


def gguf_weight(name, rows, columns):
    """Any bytes are valid but for the units, so the library's own decoder judges every bit."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(rows, columns // values, size)
    for at in UNITS[name]:
        blocks[..., at : at + 2] = (noise(*blocks.shape[:2], 1) / 512).half().view(torch.uint8)
    codes = blocks.flatten(1)
    return Weight(name, codes, [], 0, torch.from_numpy(gguf.dequantize(codes.numpy(), kind)))


def table_weight(rows, columns, doubly):
    codes, table, blocks = random_bytes(rows, columns // 2), noise(16), -(-rows * columns // 64)
    absmax = noise(blocks)
    scales = [absmax]
    if doubly:
        scales = [random_bytes(blocks), noise(256), noise(-(-blocks // 256)), noise(1)]
        absmax = scales[1][scales[0].long()] * scales[2].repeat_interleave(256)[:blocks] + scales[3]
    values = table[nibbles(codes)] * absmax.repeat_interleave(64)[: rows * columns].view(rows, columns)
    return Weight("table4", codes, [table, *scales], 64, values)


def random_weight(name, rows, columns):
    if name in GGUF_FORMATS:
        return gguf_weight(name, rows, columns)
    if name.endswith("table4"):
        return table_weight(rows, columns, doubly=name != "table4")
    if name == "int4":
        codes, scales = random_bytes(rows, columns // 2), noise(columns // 32, rows, 2, dtype=torch.bfloat16)
        scale, zero = scales.float().repeat_interleave(32, 0).permute(2, 1, 0)
        return Weight(name, codes, [scales], 32, (nibbles(codes) - 8) * scale + zero)
    codes = random_bytes(rows, columns).char() if name == "int8" else noise(rows, columns).to(getattr(torch, name))
    scales = noise(rows) / 8
    return Weight(name, codes, [scales], 0, codes.float() * scales[:, None])
