"""The hot kernels, at the sizes of real models. A case only launches, so its tensors need no values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tests.support import matmul_precision
from tests.support.packed import FORMATS, GGUF_FORMATS, random_weight

FLOAT, HALF, BFLOAT = torch.float32, torch.float16, torch.bfloat16
FLOATS, USUAL, HALVES = (FLOAT, HALF, BFLOAT), (FLOAT, HALF), (HALF, BFLOAT)


@dataclass(frozen=True)
class Case:
    launch: Callable  # Takes `new`, which makes a tensor of the case's dtype from its shape.
    dtypes: tuple[torch.dtype, ...] = USUAL
    multiplies: bool = False  # Whether its products are large enough to need the instructions in gpus.py.


def new_tensor(*shape, dtype, memory_format=torch.contiguous_format):
    return torch.empty(shape, dtype=dtype, device="vk", memory_format=memory_format)


def trained(function, *tensors):
    """Forward and backward."""
    result = function(*(tensor.requires_grad_(tensor.is_floating_point()) for tensor in tensors))
    result.backward(torch.empty_like(result))


def compiled(function):
    return torch.compile(function, dynamic=False)


def image(new, *shape):
    return new(*shape, memory_format=torch.channels_last)


def indices(*shape):
    return new_tensor(*shape, dtype=torch.int64)


def convolution(new, batch, inputs, outputs, side, window, **options):
    weight = image(new, outputs, inputs // options.get("groups", 1), window, window)
    trained(partial(F.conv2d, padding=window // 2, **options), image(new, batch, inputs, side, side), weight)


def planar_convolution(new, channels, window, groups=1):
    weight = new(channels, channels // groups, window, window)
    trained(partial(F.conv2d, padding=window // 2, groups=groups), new(64, channels, 28, 28), weight)


def packed_product(name, rows, transposed, new):
    def blank(tensor):
        return new_tensor(*tensor.shape, dtype=tensor.dtype)

    if name in GGUF_FORMATS:  # Its library needs real bytes.
        weight = random_weight(name, 1, 4096)
        weight.codes = weight.codes.expand(4096, -1)
    else:
        with torch.device("meta"):
            weight = random_weight(name, 4096, 4096)
    weight = replace(weight, codes=blank(weight.codes), scales=list(map(blank, weight.scales)))
    weight.linear(new(rows, 4096), transposed=transposed)


def experts(new, tokens):
    ends = new_tensor(8, dtype=torch.int32)
    trained(lambda x, weights: torch._grouped_mm(x, weights.mT, ends), new(tokens, 2048), new(8, 1024, 2048))


def attention(new, head_size):
    trained(partial(F.scaled_dot_product_attention, is_causal=True), *(new(4, 12, 1024, head_size) for _ in range(3)))


def flex(new):
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (i - j < 512), None, None, 1024, 1024, "cpu").to("vk")
    capped = partial(compiled(flex_attention), score_mod=lambda score, *_: (score / 30).tanh() * 30, block_mask=mask)
    trained(capped, *(new(4, 12, 1024, 64) for _ in range(3)))


def jagged_attention(new):
    spans = new_tensor(8, 4, dtype=torch.int32)
    operands = *(new(1, 12, 4096, 64) for _ in range(3)), spans, 1024, 0.0, True, None
    results = torch.ops.torch_vk.jagged_attention(*operands)
    torch.ops.torch_vk.jagged_attention_backward(new(1, 12, 4096, 64), *results, *operands)


def sparse_product(new):
    nodes, edges = 1 << 17, 1 << 21
    graph = torch.sparse_csr_tensor(indices(nodes + 1), indices(edges), new(edges), (nodes, nodes))
    return graph @ new(nodes, 128)


def decoding(new):
    F.scaled_dot_product_attention(new(1, 32, 1, 128), new(1, 8, 4096, 128), new(1, 8, 4096, 128), enable_gqa=True)


def layer_norm(new, rows, length):
    trained(lambda x, *affine: F.layer_norm(x, (length,), *affine), new(rows, length), new(length), new(length))


def rms_norm(x, gain):
    return F.rms_norm(x, gain.shape, gain)


def group_norm(x, weight, bias):
    return F.group_norm(x, 32, weight, bias)


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def adam(new):
    parameter = new(4096, 1024)
    parameter.grad = new(4096, 1024)
    torch.optim.AdamW([parameter], fused=True).step()


def adam_in_8_bits(new):
    shapes = [(1 << 20, torch.uint8), (1 << 12, FLOAT), (256, FLOAT)]
    state = ([new_tensor(size, dtype=dtype) for _ in range(2)] for size, dtype in shapes)
    numbers = [0.9, 0.999], [0.1, 0.001], 1, 0, 1, 1e-3, 1e-8, 0
    torch.ops.torch_vk.blockwise_step("adam", new(1 << 20), new(1 << 20), *state, *numbers, None)


def compiled_block(new):
    def block(x, residual, gain, bias, weight):
        return F.gelu(F.linear(F.layer_norm(x + residual, gain.shape, gain, bias), weight, bias)).softmax(-1)

    trained(compiled(block), new(4096, 1024), new(4096, 1024), new(1024), new(1024), new(1024, 1024))


def compiled_gated_norm(new):
    """Its gradient holds rows of seven tensors at once."""

    def gated(x, residual, gain, gate):
        return F.silu(rms_norm(x + residual, gain)) * gate + x

    trained(compiled(gated), new(2048, 4096), new(2048, 4096), new(4096), new(2048, 4096))


def compiled_batch_norm(new):
    def stage(x, weight, bias, residual):
        return F.relu(batch_norm(x, weight, bias) + residual)

    trained(compiled(stage), image(new, 32, 128, 56, 56), new(128), new(128), image(new, 32, 128, 56, 56))


def compiled_epilogues(new):
    def stage(x, weight, mean, variance, gain, bias):
        return F.silu(F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance, gain, bias)) + x

    compiled(stage)(image(new, 32, 128, 56, 56), image(new, 128, 128, 3, 3), *(new(128) for _ in range(4)))
    compiled(lambda *x: F.gelu(F.linear(*x)))(new(4096, 1024), new(4096, 1024), new(4096))


def compiled_cross_entropy(new):
    trained(compiled(F.cross_entropy), new(512, 50304), indices(512))


CASES = {
    "product": Case(lambda new: new(4096, 4096) @ new(4096, 4096), FLOATS, multiplies=True),
    "product, b transposed": Case(lambda new: new(4096, 4096) @ new(4096, 4096).T, FLOATS, multiplies=True),
    "product, a transposed": Case(lambda new: new(4096, 4096).T @ new(4096, 4096), FLOATS, multiplies=True),
    "product of bytes": Case(lambda new: torch._int_mm(new(4096, 4096), new(4096, 4096).T), (torch.int8,), True),
    "product with bias": Case(lambda new: F.linear(new(512, 768), new(768, 768), new(768)), multiplies=True),
    "product of a transformer": Case(lambda new: trained(F.linear, new(12608, 768), new(768, 768)), (HALF,), True),
    "product, lowered": Case(
        matmul_precision("high")(lambda new: trained(F.linear, new(4096, 768), new(768, 768))), (FLOAT,)
    ),
    "product, batched": Case(lambda new: new(48, 512, 64) @ new(48, 512, 64).mT, multiplies=True),
    "product, small": Case(lambda new: F.linear(new(64, 64), new(64, 64))),
    "product with a vector": Case(lambda new: F.linear(new(1, 4096), new(4096, 4096)), FLOATS),
    "product with four vectors": Case(lambda new: F.linear(new(4, 4096), new(4096, 4096))),
    "experts": Case(lambda new: experts(new, 4096), FLOATS, multiplies=True),
    "experts, decoding": Case(lambda new: experts(new, 8), HALVES),
    "sparse product": Case(sparse_product, (FLOAT,)),
    "convolution": Case(lambda new: convolution(new, 32, 128, 128, 56, 3), FLOATS, multiplies=True),
    "convolution, planar": Case(lambda new: planar_convolution(new, 96, 3), (FLOAT,), multiplies=True),
    "convolution, grouped": Case(lambda new: convolution(new, 32, 256, 256, 28, 3, groups=32)),
    "convolution, planar grouped": Case(lambda new: planar_convolution(new, 128, 3, groups=32), (HALF,)),
    "convolution, wider groups": Case(lambda new: convolution(new, 32, 512, 512, 14, 3, groups=32), (HALF,)),
    "convolution, strided": Case(lambda new: convolution(new, 32, 128, 256, 56, 3, stride=2), multiplies=True),
    "convolution, lowered": Case(matmul_precision("high")(lambda new: convolution(new, 32, 128, 128, 56, 5)), (FLOAT,)),
    "convolution, first": Case(lambda new: F.conv2d(new(32, 3, 224, 224), new(64, 3, 7, 7), stride=2, padding=3)),
    "convolution, depthwise": Case(lambda new: convolution(new, 32, 144, 144, 56, 3, groups=144)),
    "convolution, depthwise 7": Case(lambda new: convolution(new, 32, 96, 96, 56, 7, groups=96), (HALF,)),
    "convolution, planar depthwise": Case(lambda new: planar_convolution(new, 240, 5, groups=240), (HALF,)),
    "convolution, planar pointwise": Case(lambda new: planar_convolution(new, 256, 1), multiplies=True),
    "attention 64": Case(lambda new: attention(new, 64), FLOATS, multiplies=True),
    "attention 128": Case(lambda new: attention(new, 128), FLOATS, multiplies=True),
    "attention, flex": Case(flex, (HALF,), multiplies=True),
    "attention, jagged": Case(jagged_attention, (HALF,), multiplies=True),
    "attention, decoding": Case(decoding, FLOATS),
    "layer norm": Case(lambda new: layer_norm(new, 4096, 1024), FLOATS),
    "layer norm, ragged": Case(lambda new: (layer_norm(new, 4096, 1001), layer_norm(new, 64, 19001)), (HALF,)),
    "rms norm": Case(lambda new: trained(rms_norm, new(2048, 4096), new(4096))),
    "batch norm": Case(lambda new: trained(batch_norm, image(new, 32, 128, 56, 56), new(128), new(128))),
    "group norm": Case(lambda new: trained(group_norm, new(2, 320, 64, 64), new(320), new(320))),
    "softmax": Case(lambda new: trained(partial(F.softmax, dim=1), new(4096, 1024)), FLOATS),
    "softmax of a vocabulary": Case(lambda new: new(1, 151936).softmax(1)),
    "cross entropy": Case(lambda new: trained(F.cross_entropy, new(512, 50257), indices(512))),
    "add": Case(lambda new: (new(1 << 24) + new(1 << 24), new(4096, 4096) + new(4096)), FLOATS),
    "add, transposed": Case(lambda new: new(4096, 4096) + new(4096, 4096).T),
    "gelu": Case(lambda new: trained(F.gelu, new(1 << 24)), FLOATS),
    "silu": Case(lambda new: trained(F.silu, new(1 << 24))),
    "dropout": Case(lambda new: trained(F.dropout, new(1 << 24))),
    "copy": Case(lambda new: (new(4096, 4096).T.contiguous(), torch.cat([new(4096, 512), new(4096, 512)], 1))),
    "cast": Case(lambda new: new(1 << 24).float().to(new(1).dtype), HALVES),
    "sum": Case(lambda new: [new(4096, 4096).sum(dim) for dim in (0, 1, None)], FLOATS),
    "variance and maximum": Case(lambda new: (new(4096, 4096).var(1), new(8, 151936).argmax(1))),
    "scan": Case(lambda new: (new(64, 50304).cumsum(1), new(64, 50304).cumprod(1)), (FLOAT,)),
    "sort": Case(lambda new: new(8, 151936).sort(), (FLOAT,)),
    "top k": Case(lambda new: new(8, 151936).topk(50)),
    "embedding": Case(lambda new: trained(F.embedding, indices(8, 512), new(50304, 768))),
    "max pool": Case(lambda new: trained(partial(F.max_pool2d, kernel_size=3, stride=2), image(new, 32, 64, 112, 112))),
    "upsample": Case(lambda new: F.interpolate(new(2, 256, 64, 64), scale_factor=2, mode="bilinear")),
    "adam": Case(adam),
    "adam, 8 bits": Case(adam_in_8_bits, (BFLOAT,)),
    "rounding to int8": Case(
        lambda new: [torch.ops.torch_vk.round_rows(new(*shape), 6.0) for shape in [(1, 4096), (512, 14336)]], (HALF,)
    ),
    "compiled block": Case(compiled_block, (HALF,), multiplies=True),
    "compiled epilogues": Case(compiled_epilogues, multiplies=True),
    "compiled gated norm": Case(compiled_gated_norm),
    "compiled batch norm": Case(compiled_batch_norm, (HALF,)),
    "compiled cross entropy": Case(compiled_cross_entropy, (HALF,)),
}

# The input's rows, whether the weight is transposed, and the dtypes.
PACKED_USES = {
    "one row": (1, False, (FLOAT, BFLOAT)),
    "four rows": (4, False, (BFLOAT,)),
    "16 rows": (16, False, (BFLOAT,)),
    "many rows": (2048, False, FLOATS),
    "input gradient": (2048, True, (BFLOAT,)),
}
CASES |= {
    f"packed {name}, {use}": Case(partial(packed_product, name, rows, transposed), dtypes, multiplies=rows > 16)
    for name in FORMATS
    for use, (rows, transposed, dtypes) in PACKED_USES.items()
}
