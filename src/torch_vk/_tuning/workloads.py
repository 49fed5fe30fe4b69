"""The operators that are timed, and their shapes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_vk._tuning.trials import Step
from torch_vk.vk._utils import native

Sizes = tuple[int, ...]


class Axis(NamedTuple):
    """Sizes spread evenly on a log scale. They are multiples of `step`, so that all shapes take the same variants."""

    low: float
    high: float
    step: int


class Bounds(NamedTuple):
    """Of one problem, on the device at hand."""

    least_multiplications: float  # A smaller one is offered few candidates.
    most_multiplications: float
    most_bytes: float


@dataclass(frozen=True)
class Workload(ABC):
    operator: str
    dtype: torch.dtype

    axes: ClassVar[tuple[Axis, ...]]
    # Few groups with long loops, and ragged tiles, so that all candidates are offered and their edges are checked.
    # It grows along the axis `growing` until it is large enough.
    narrow: ClassVar[Sizes]
    growing: ClassVar[int]
    large: ClassVar[Sizes]

    @property
    def name(self) -> str:
        return f"{self.operator}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def stage(self) -> int:
        """Its step also runs kernels that the workloads of earlier stages must have checked and tuned."""
        return 0

    @property
    def subject(self) -> int:
        """Which of the step's choices it tunes."""
        return 0

    @abstractmethod
    def shapes(self, sizes: Sizes) -> list[Sizes]:
        """Those of the operands, and last that of the results together."""

    @abstractmethod
    def multiplications(self, sizes: Sizes) -> int: ...

    @abstractmethod
    def bind(self, operands: Sequence[Tensor]) -> Step:
        """The step to time. Its results are proportional to the first operand."""

    def operands(self, sizes: Sizes) -> list[Tensor]:
        return [torch.randn(shape, dtype=self.dtype, device="vk") for shape in self.shapes(sizes)[:-1]]

    def expected(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """The step's results on the CPU, in float32."""
        return self.bind([operand.cpu().float() for operand in operands])()

    def memory(self, sizes: Sizes) -> int:
        return sum(map(math.prod, self.shapes(sizes))) * self.dtype.itemsize

    def problems(self, bounds: Bounds) -> Iterator[Sizes]:
        """The narrow one, a large one, and then ever more, each far from those before it."""
        sizes = list(self.narrow)
        while self.multiplications(tuple(sizes)) < bounds.least_multiplications:
            sizes[self.growing] += self.axes[self.growing].step
        yield tuple(sizes)
        yield self.shrink(self.large, bounds)
        spread = torch.quasirandom.SobolEngine(len(self.axes), scramble=True, seed=0)  # type: ignore[no-untyped-call]
        while True:
            shares = zip(self.axes, spread.draw(1)[0].tolist(), strict=True)
            yield self.shrink([axis.low * (axis.high / axis.low) ** share for axis, share in shares], bounds)

    def shrink(self, wanted: Sequence[float], bounds: Bounds) -> Sizes:
        while True:
            sizes = tuple(max(round(size / a.step), 1) * a.step for size, a in zip(wanted, self.axes, strict=True))
            quick = self.multiplications(sizes) <= bounds.most_multiplications
            if (quick and self.memory(sizes) <= bounds.most_bytes) or max(wanted) < 1:
                return sizes
            wanted = [size * 0.9 for size in wanted]


@dataclass(frozen=True)
class Product(Workload):
    """Sizes: batches, which are mostly one, rows, columns and the inner dimension."""

    transposes: tuple[bool, bool]

    axes = (Axis(2**-14, 32, 1), Axis(12, 16384, 8), Axis(64, 16384, 32), Axis(64, 16384, 32))
    narrow, growing, large = (1, 72, 136, 520), 3, (1, 4096, 4096, 4096)

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        batches, m, n, k = sizes
        left, right = self.transposes
        return [(batches, k, m) if left else (batches, m, k), (batches, n, k) if right else (batches, k, n), sizes[:3]]

    def multiplications(self, sizes: Sizes) -> int:
        return math.prod(sizes)

    def bind(self, operands: Sequence[Tensor]) -> Step:
        a, b = (each.mT if transposed else each for each, transposed in zip(operands, self.transposes, strict=True))
        return lambda: [torch.bmm(a, b)]


class IntegerProduct(Product):
    narrow = (1, 80, 144, 1040)
    axes = (Axis(1, 1, 1), Axis(24, 16384, 16), *Product.axes[2:])

    def operands(self, sizes: Sizes) -> list[Tensor]:
        return [torch.randint(-15, 16, shape[1:], dtype=self.dtype, device="vk") for shape in self.shapes(sizes)[:-1]]

    def expected(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        return [operands[0].cpu().float() @ operands[1].cpu().float().T]

    def bind(self, operands: Sequence[Tensor]) -> Step:
        return lambda: [torch._int_mm(operands[0], operands[1].T)]


class PackedProduct(Product):
    """With a weight in four bits. It stands for all the formats, whose decoding favours tiles of many rows."""

    narrow = (1, 72, 136, 544)
    axes = (Axis(1, 1, 1), Axis(6, 4096, 8), Axis(512, 16384, 32), Axis(512, 16384, 32))

    def operands(self, sizes: Sizes) -> list[Tensor]:
        _, m, n, k = sizes
        rows, scales = (torch.randn(shape, dtype=self.dtype, device="vk") for shape in [(m, k), (k // 32, n, 2)])
        return [rows, torch.randint(256, (n, k // 2), dtype=torch.uint8, device="vk"), scales]

    def expected(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        rows, codes, scales = (operand.cpu() for operand in operands)
        scale, zero = scales.float().repeat_interleave(32, 0).permute(2, 1, 0)
        return [F.linear(rows.float(), (torch.stack([codes >> 4, codes & 15], -1).flatten(1) - 8.0) * scale + zero)]

    def bind(self, operands: Sequence[Tensor]) -> Step:
        rows, codes, scales = operands
        return lambda: [native.packed_linear(rows, codes, [scales], "int4", None, 32)]


class Experts(Product):
    """The batches are experts, among which the rows are dealt at random."""

    narrow = (3, 40, 136, 264)
    large = (32, 256, 2048, 2048)
    axes = (Axis(8, 128, 1), Axis(6, 1024, 8), Axis(512, 4096, 32), Axis(512, 4096, 32))

    def operands(self, sizes: Sizes) -> list[Tensor]:
        rows, weights = super().operands(sizes)
        experts = len(weights)
        counts = torch.randint(experts, (experts * sizes[1],)).bincount(minlength=experts)
        return [rows.flatten(0, 1), weights, counts.cumsum(0).to("vk", torch.int32)]

    def expected(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        rows, weights, ends = (operand.cpu() for operand in operands)
        return [torch.cat(list(map(F.linear, rows.float().tensor_split(ends[:-1].long()), weights.float())))]

    def bind(self, operands: Sequence[Tensor]) -> Step:
        rows, weights, ends = operands
        return lambda: [torch._grouped_mm(rows, weights.mT, ends)]


@dataclass(frozen=True)
class Convolution(Workload):
    """With a 3 x 3 filter. Sizes: images, their side, their channels and those of the result."""

    memory_format: torch.memory_format

    axes = (Axis(0.5, 64, 1), Axis(8, 160, 8), Axis(24, 1280, 8), Axis(24, 1280, 8))
    narrow, growing, large = (1, 8, 64, 72), 2, (16, 64, 256, 256)

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        images, side, channels, features = sizes
        return [(images, channels, side, side), (features, channels, 3, 3), (images, features, side, side)]

    def multiplications(self, sizes: Sizes) -> int:
        return math.prod(sizes) * sizes[1] * 9

    def operands(self, sizes: Sizes) -> list[Tensor]:
        return [each.contiguous(memory_format=self.memory_format) for each in super().operands(sizes)]

    def bind(self, operands: Sequence[Tensor]) -> Step:
        image, weight = operands
        return lambda: [F.conv2d(image, weight, padding=1)]


class FilterGradient(Convolution):
    narrow, growing = (9, 8, 16, 72), 0

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        image, weight, result = super().shapes(sizes)
        return [result, image, weight, weight]

    def bind(self, operands: Sequence[Tensor]) -> Step:
        arguments = (None, (1, 1), (1, 1), (1, 1), False, (0, 0), 1, (False, True, False))
        return lambda: [torch.ops.aten.convolution_backward(*operands, *arguments)[1]]


@dataclass(frozen=True)
class Attention(Workload):
    """Sizes: heads, of all sequences together, and their length."""

    head_size: int
    causal: bool = False

    axes = (Axis(4, 256, 1), Axis(96, 4096, 8))
    narrow, growing, large = (1, 152), 0, (64, 2048)

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        return [(1, *sizes, self.head_size)] * 4

    def multiplications(self, sizes: Sizes) -> int:
        return 2 * math.prod(sizes) * sizes[1] * self.head_size

    def bind(self, operands: Sequence[Tensor]) -> Step:
        value, query, key, *mask = operands
        options = {"is_causal": self.causal, "enable_gqa": query.shape[1] > key.shape[1]}
        return lambda: [F.scaled_dot_product_attention(query, key, value, *mask, **options)]  # type: ignore[arg-type]


class MaskedAttention(Attention):
    def shapes(self, sizes: Sizes) -> list[Sizes]:
        *inputs, result = super().shapes(sizes)
        return [*inputs, (1, 1, sizes[1], sizes[1]), result]


class Decoding(Attention):
    """One new token, with four heads of queries for each of keys. Sizes: the heads of keys, and their length."""

    axes = (Axis(2, 512, 1), Axis(128, 16384, 8))
    narrow, growing, large = (2, 2056), 0, (1024, 256)

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        cache, query = (1, *sizes, self.head_size), (1, 4 * sizes[0], 1, self.head_size)
        return [cache, query, cache, query]

    def multiplications(self, sizes: Sizes) -> int:
        return 8 * math.prod(sizes) * self.head_size


@dataclass(frozen=True)
class AttentionGradient(Attention):
    """Each kernel of the backward pass is reached by wanting the gradients of some inputs only."""

    wanted: tuple[str, ...] = ("query",)

    @property
    def stage(self) -> int:
        # The keys' gradient follows the queries'. Taking keys and values together is weighed against taking them apart.
        return len(self.wanted) + 1 if "key" in self.wanted else 1

    @property
    def subject(self) -> int:
        return int("key" in self.wanted)

    def shapes(self, sizes: Sizes) -> list[Sizes]:
        shape = (1, *sizes, self.head_size)
        return [shape, shape, shape, shape, (3, *shape)]

    def multiplications(self, sizes: Sizes) -> int:
        return self.stage * super().multiplications(sizes)

    def bind(self, operands: Sequence[Tensor]) -> Step:
        upstream, named = operands[0], zip(("value", "query", "key"), operands[1:], strict=True)
        inputs = [operand.detach().requires_grad_(name in self.wanted) for name, operand in named]
        (output,) = super().bind(inputs)()
        wanted = [each for each in inputs if each.requires_grad]
        return lambda: torch.autograd.grad(output, wanted, upstream, retain_graph=True)


def all_workloads() -> list[Workload]:
    """The most used first, as a machine that is slow to compile does not get to the last."""
    halves, floats = (torch.float16, torch.bfloat16), (torch.float16, torch.float32, torch.bfloat16)
    return [
        *(Product("linear layer", dtype, (False, True)) for dtype in floats),
        *(Convolution("convolution", dtype, torch.contiguous_format) for dtype in floats),
        *(Attention("attention, heads of 64", dtype, 64) for dtype in floats),
        *(Attention("attention, heads of 128", dtype, 128, causal=True) for dtype in floats),
        *(PackedProduct("packed linear layer", dtype, (False, True)) for dtype in halves),
        *(Decoding(f"decoding, heads of {size}", dtype, size) for size in (128, 64) for dtype in floats),
        *(Product("product", dtype, (False, False)) for dtype in floats),
        *(Convolution("convolution, channels last", dtype, torch.channels_last) for dtype in floats),
        *(MaskedAttention("masked attention, heads of 64", dtype, 64) for dtype in floats),
        *(Experts("experts", dtype, (False, True)) for dtype in halves),
        *(Product("weight's gradient", dtype, (True, False)) for dtype in floats),
        *(FilterGradient("filter's gradient", dtype, torch.channels_last) for dtype in floats),
        *(Attention("attention, heads of 80", dtype, 80) for dtype in floats),
        IntegerProduct("linear layer", torch.int8, (False, True)),
        *(
            AttentionGradient(f"gradient of {' and '.join(wanted)}, heads of {size}", dtype, size, True, wanted)
            for wanted in [("query",), ("value",), ("key",), ("key", "value")]
            for size in (64, 128)
            for dtype in floats
        ),
    ]
