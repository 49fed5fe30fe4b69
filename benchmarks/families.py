"""Times each family of operators once, at a realistic size, on "vk" and on CUDA, and prints CUDA's time over ours.

    python benchmarks/families.py [PATTERN] [--device vk] [--peer cuda] [--json FILE]

PATTERN is a regular expression on "family/case". The method is that of speed.py, with batches of 15 ms. Random
results are compared by their mean and deviation. It exits with an error if a case differs, or takes over five times
as long as on CUDA.
"""

import argparse
import json
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
import torch.nn.functional as F
from speed import Case, Measurement, Shape, backward, forward, operand, samples, speedup, time_step
from torch import Tensor, fft, linalg
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from workloads import Step

FLOOR = 0.2
VECTOR, MATRIX, IMAGES = (1 << 24,), (4096, 4096), (32, 64, 128, 128)

Make = Callable[[str], Tensor]


def case(op: Callable, *operands: Shape | Make, gradient: bool = False) -> Case:
    """An operand is the shape of normal noise, or makes a tensor. `gradient` adds that of the first."""

    def build(device: str) -> Step:
        inputs = [make(device) if callable(make) else operand(make, device) for make in operands]
        if not gradient:
            return lambda: (op(*inputs),)
        upstream = operand(tuple(op(inputs[0].requires_grad_(), *inputs[1:]).shape), device)
        return lambda: (output := op(*inputs), *torch.autograd.grad(output, inputs[0], upstream))

    return build


def mapped(function: Callable[[Tensor], Tensor], *shape: int) -> Make:
    return lambda device: function(operand(shape, device))


def integers(high: int, *shape: int) -> Make:
    return lambda device: torch.randint(high, shape).to(device)


def positive(*shape: int) -> Make:
    return mapped(lambda x: x.abs() + 0.1, *shape)


def doubles(*shape: int) -> Make:
    return mapped(Tensor.double, *shape)


def complexes(*shape: int) -> Make:
    return mapped(torch.view_as_complex, *shape, 2)


def dominant(*shape: int, dtype: torch.dtype = torch.float32) -> Make:
    """Symmetric and positive definite."""

    def make(x: Tensor) -> Tensor:
        return ((x + x.mT) / (8 * shape[-1] ** 0.5) + 3 * torch.eye(shape[-1], device=x.device)).to(dtype)

    return lambda device: make(torch.randn(shape).to(device))


def shuffled(*shape: int) -> Make:
    """Needs a swap of rows for each column."""
    return lambda device: dominant(*shape)(device)[..., torch.randperm(shape[-1]).to(device), :]


def boxes(count: int, size: float) -> Make:
    def make(device: str) -> Tensor:
        corners = torch.rand(count, 2) * size * 0.8
        return torch.cat([corners, corners + (torch.rand(count, 2) * 0.19 + 0.01) * size], 1).to(device)

    return make


def vision(name: str, *arguments: object) -> Tensor:
    import torchvision

    return getattr(torchvision.ops, name)(*arguments)


def foreach(op: Callable) -> Case:
    def build(device: str) -> Step:
        tensors = [operand(shape, device) for shape in [(256, 256, 3), (256,), (256,)] * 54]
        return lambda: op(tensors)[:3]

    return build


def arithmetic() -> dict[str, Case]:
    return {
        "elementwise/atan2": forward(torch.atan2, VECTOR, VECTOR),
        "elementwise/sin float64": forward(torch.sin, VECTOR, dtype=torch.float64),
        "elementwise/exp complex64": case(lambda z: torch.view_as_real(z.exp()), complexes(*VECTOR)),
        "special/lgamma": case(torch.lgamma, positive(*VECTOR)),
        "special/erfinv": case(torch.erfinv, mapped(lambda x: x.tanh() * 0.99, *VECTOR)),
        "special/i0e": forward(torch.special.i0e, VECTOR),
        "special/gammainc": case(torch.special.gammainc, positive(*VECTOR), positive(*VECTOR)),
        "reductions/argmax": forward(partial(torch.argmax, dim=1), MATRIX),
        "reductions/logsumexp": forward(partial(torch.logsumexp, dim=0), MATRIX),
        "scans/cumsum": case(partial(torch.cumsum, dim=0), positive(*VECTOR)),
        "scans/cummax": forward(lambda x: x.cummax(1).values, MATRIX),
        "statistics/var": forward(partial(torch.var, dim=1), MATRIX),
        "statistics/median": forward(lambda x: x.median(1).values, MATRIX),
        "statistics/quantile": forward(lambda x: x.quantile(0.9, 1), (1024, 4096)),
        "products/float64": forward(torch.mm, (2048, 2048), (2048, 2048), dtype=torch.float64),
        "products/int8": case(lambda x: torch._int_mm(x, x.t()), lambda device: integers(128, *MATRIX)(device).char()),
        "foreach/mul": foreach(lambda tensors: torch._foreach_mul(tensors, tensors)),
        "foreach/norm": foreach(torch._foreach_norm),
    }


def ordering() -> dict[str, Case]:
    return {
        "sort/one row": forward(lambda x: x.sort().values, VECTOR),
        "sort/many rows": forward(lambda x: x.sort().values, MATRIX),
        "sort/many rows float64": forward(lambda x: x.sort().values, MATRIX, dtype=torch.float64),
        "sort/one row uint8": case(lambda x: x.sort().values, lambda device: integers(256, *VECTOR)(device).byte()),
        "top-k/50 of a vocabulary": forward(lambda x: x.topk(50).values, (256, 128256)),
        "unique/int64": case(torch.unique, integers(100_000, 1 << 22)),
        "search/searchsorted": case(torch.searchsorted, mapped(lambda x: x.sort().values, 1 << 16), VECTOR),
        "search/nonzero": case(torch.nonzero, mapped(lambda x: x > 1, *MATRIX)),
        "histograms/histc": forward(partial(torch.histc, bins=256, min=-4, max=4), VECTOR),
        "histograms/bincount": case(torch.bincount, integers(1000, *VECTOR)),
    }


def indexing() -> dict[str, Case]:
    table, rows = (100_000, 128), integers(100_000, 1 << 17)
    lengths = mapped(lambda x: torch.full_like(x, 32, dtype=torch.long), 4096)
    return {
        "indexing/index": case(lambda x, i: x[i], table, rows, gradient=True),
        "indexing/gather": case(lambda x, i: x.gather(1, i), MATRIX, integers(4096, 4096, 1024)),
        "indexing/masked_select": case(torch.masked_select, MATRIX, mapped(lambda x: x > 0, *MATRIX)),
        "scatter/index_add": case(lambda x, i, y: x.index_add(0, i, y), table, rows, (1 << 17, 128)),
        "scatter/scatter_add": case(
            lambda x, i, y: x.scatter_add(0, i, y), (100_000,), integers(100_000, 1 << 22), (1 << 22,)
        ),
        "scatter/scatter_add float64": case(
            lambda x, i, y: x.scatter_add(0, i, y), doubles(100_000), integers(100_000, 1 << 22), doubles(1 << 22)
        ),
        "scatter/scatter_reduce amax": case(
            lambda x, i, y: x.scatter_reduce(0, i, y, "amax"), (100_000,), integers(100_000, 1 << 22), (1 << 22,)
        ),
        "scatter/segment_reduce": case(lambda x, n: torch.segment_reduce(x, "sum", lengths=n), (1 << 17, 128), lengths),
        "embedding/embedding_bag": case(
            lambda w, i: F.embedding_bag(i, w, mode="sum"), table, integers(100_000, 4096, 32), gradient=True
        ),
        "embedding/embedding_bag, one long bag": case(
            lambda w, i, o: F.embedding_bag(i, w, o, mode="sum"), table, rows, integers(1, 1024)
        ),
        "embedding/embedding_renorm_": case(lambda w, i: torch.embedding_renorm_(w.clone(), i, 1.0, 2.0), table, rows),
    }


def images() -> dict[str, Case]:
    def unpool(x: Tensor) -> Tensor:
        return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)

    def fractional(x: Tensor, draws: Tensor) -> Tensor:
        return F.fractional_max_pool2d(x, 2, output_size=90, _random_samples=draws)

    sample = partial(F.grid_sample, align_corners=False)
    shrink = partial(F.interpolate, size=(224, 224), mode="bilinear", antialias=True)
    return {
        "padding/reflect": case(partial(F.pad, pad=(3, 3, 3, 3), mode="reflect"), IMAGES, gradient=True),
        "pooling/avg_pool2d": case(partial(F.avg_pool2d, kernel_size=3, stride=2), IMAGES, gradient=True),
        "pooling/adaptive_max_pool2d": case(partial(F.adaptive_max_pool2d, output_size=7), IMAGES, gradient=True),
        "pooling/max_pool3d": case(partial(F.max_pool3d, kernel_size=2), (8, 32, 32, 64, 64), gradient=True),
        "pooling/fractional_max_pool2d": case(fractional, IMAGES, mapped(torch.sigmoid, 32, 64, 2), gradient=True),
        "pooling/max_unpool2d": case(unpool, IMAGES, gradient=True),
        "resizing/bicubic": case(
            partial(F.interpolate, scale_factor=2, mode="bicubic"), (32, 3, 256, 256), gradient=True
        ),
        "resizing/antialiased": case(shrink, (32, 3, 720, 1280), gradient=True),
        "grid sampling/2-D": case(sample, IMAGES, mapped(torch.tanh, 32, 128, 128, 2), gradient=True),
        "grid sampling/3-D": case(sample, (4, 16, 64, 64, 64), mapped(torch.tanh, 4, 64, 64, 64, 3), gradient=True),
        "im2col/unfold": forward(partial(F.unfold, kernel_size=3, padding=1), (32, 64, 56, 56)),
        "im2col/fold": backward(partial(F.unfold, kernel_size=3, padding=1), (32, 64, 56, 56)),
        "torchvision/nms": case(lambda b, s: vision("nms", b, s, 0.5), boxes(10_000, 800), (10_000,)),
        "torchvision/roi_align": case(
            lambda x, b: vision("roi_align", x, [b], 7, 1.0, 2), (1, 256, 200, 200), boxes(1000, 200), gradient=True
        ),
    }


def losses() -> dict[str, Case]:
    def ctc(scores: Tensor, targets: Tensor) -> Tensor:
        return F.ctc_loss(scores.log_softmax(2), targets + 1, [400] * 32, [80] * 32)

    probabilities = mapped(torch.sigmoid, *VECTOR)
    return {
        "losses/cross_entropy": case(F.cross_entropy, (4096, 32000), integers(32000, 4096), gradient=True),
        "losses/binary_cross_entropy": case(F.binary_cross_entropy, probabilities, probabilities, gradient=True),
        "losses/multi_margin": case(F.multi_margin_loss, (4096, 1000), integers(1000, 4096), gradient=True),
        "losses/ctc": case(ctc, (400, 32, 64), integers(63, 32, 80), gradient=True),
        "distances/cdist": case(partial(torch.cdist, p=1), (2048, 128), (2048, 128), gradient=True),
        "distances/pdist": case(F.pdist, (2048, 128), gradient=True),
    }


def random() -> dict[str, Case]:
    rates = mapped(lambda x: x.abs() * 20 + 0.1, 1 << 22)
    return {
        "random/normal": forward(torch.randn_like, VECTOR),
        "random/poisson": case(torch.poisson, rates),
        "random/gamma": case(torch._standard_gamma, rates),
        "random/binomial": case(torch.binomial, lambda device: rates(device).ceil(), mapped(torch.sigmoid, 1 << 22)),
        "random/multinomial": case(partial(torch.multinomial, num_samples=256), positive(256, 32000)),
        "random/randperm": forward(lambda x: torch.randperm(1 << 22, device=x.device), (1,)),
    }


def spectral() -> dict[str, Case]:
    def real(transform: Callable) -> Callable:
        return lambda *inputs: torch.view_as_real(transform(*inputs))

    def stft(x: Tensor, window: Tensor) -> Tensor:
        return torch.stft(x, 400, 160, window=window, return_complex=True)

    return {
        "fft/16384 of 1024": case(real(fft.fft), complexes(16384, 1024)),
        "fft/one of 2^24": case(real(fft.fft), complexes(*VECTOR)),
        "fft/prime length": case(real(fft.fft), complexes(512, 10007)),
        "fft/length 17 x 19": case(real(fft.fft), complexes(16384, 17 * 19)),
        "fft/rfft of 16384": forward(real(fft.rfft), (1024, 16384)),
        "fft/16384 of 1024 complex128": case(real(fft.fft), lambda device: complexes(16384, 1024)(device).cdouble()),
        "fft/rfft2": forward(real(fft.rfft2), (64, 512, 512)),
        "fft/rfft float64": forward(real(fft.rfft), (8192, 1024), dtype=torch.float64),
        "fft/stft": forward(real(stft), (32, 480_000), (400,)),
        "fft/istft": case(
            lambda z, window: torch.istft(z, 512, 128, window=window), complexes(32, 257, 1000), positive(512)
        ),
    }


def factorizations() -> dict[str, Case]:
    def cholesky(a: Tensor) -> Tensor:
        return linalg.cholesky_ex(a).L

    def lu(a: Tensor) -> Tensor:
        return linalg.lu_factor_ex(a).LU

    vectors = {  # Each computes its vectors, but gives what does not depend on their signs.
        "qr": (lambda a: linalg.qr(a).R.abs(), shuffled),
        "eigh": (lambda a: linalg.eigh(a).eigenvalues, dominant),
        "svd": (lambda a: linalg.svd(a).S, shuffled),
    }
    triangular = partial(linalg.solve_triangular, upper=False)
    return {
        "cholesky/4096": case(cholesky, dominant(*MATRIX)),
        "cholesky/2048 float64": case(cholesky, dominant(2048, 2048, dtype=torch.float64)),
        "cholesky/4096 of 32": case(cholesky, dominant(4096, 32, 32)),
        "lu/4096": case(lu, shuffled(*MATRIX)),
        "lu/256 of 128": case(lu, shuffled(256, 128, 128)),
        "triangular/4096 by 4096": case(triangular, dominant(*MATRIX), MATRIX),
        "triangular/4096 by 1": case(triangular, dominant(*MATRIX), (4096, 1)),
        "solvers/solve 2048": case(linalg.solve, shuffled(2048, 2048), (2048, 16)),
        "solvers/inv 1024": case(linalg.inv, shuffled(1024, 1024)),
        "solvers/inv 65536 of 4": case(linalg.inv, shuffled(65536, 4, 4)),
        "solvers/det 4096 of 16": case(linalg.det, shuffled(4096, 16, 16)),
        "solvers/matrix_exp 64 of 128": case(linalg.matrix_exp, dominant(64, 128, 128)),
        "solvers/lstsq 4096 by 512": case(lambda a, b: linalg.lstsq(a, b).solution, (4096, 512), (4096, 16)),
    } | {
        f"{name}/{size}": case(factorize, make(*shape))
        for name, (factorize, make) in vectors.items()
        for size, shape in {"1024": (1024, 1024), "1024 of 32": (1024, 32, 32)}.items()
    }


def sparse() -> dict[str, Case]:
    def graph(device: str) -> Tensor:
        """Two million edges. The longest row has a fiftieth of them."""
        edges = (torch.rand(2, 1 << 21) ** torch.tensor([[3.0], [1.0]]) * nodes).long()
        return torch.sparse_coo_tensor(edges, torch.randn(1 << 21), (nodes, nodes)).to(device)

    def rows(device: str) -> Tensor:
        return graph(device).to_sparse_csr()

    def sampled(pattern: Tensor, x: Tensor) -> Tensor:
        return torch.sparse.sampled_addmm(pattern, x, x.mT).values()

    nodes = 1 << 17
    return {
        "sparse/product": case(torch.mm, rows, (nodes, 128)),
        "sparse/product with a vector": case(torch.mv, rows, (nodes,)),
        "sparse/sampled product": case(sampled, rows, (nodes, 64)),
        "sparse/coalesce": case(lambda x: x.coalesce().values(), graph),
    }


def flex() -> dict[str, Case]:
    @cache
    def causal_blocks(length: int, device: torch.device) -> Callable:
        mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, length, length, device)
        return partial(torch.compile(flex_attention), block_mask=mask)

    ways = {
        "causal blocks": lambda query, *rest: causal_blocks(query.size(2), query.device)(query, *rest),
        "is_causal, to compare": partial(F.scaled_dot_product_attention, is_causal=True),
    }
    heads = [mapped(Tensor.bfloat16, 32, 12, 1024, 64)] * 3
    return {f"flex/{name}": case(attend, *heads, gradient=True) for name, attend in ways.items()}


def cases() -> dict[str, Case]:
    tables = (arithmetic, ordering, indexing, images, losses, random, spectral, factorizations, sparse, flex)
    return {name: build for table in tables for name, build in table().items()}


def measure(device: str, name: str) -> Measurement:
    if device == "vk":
        import torch_vk  # noqa: F401
    torch.manual_seed(0)
    try:
        step = cases()[name](device)
        results = step()
        if name.startswith("random/"):
            results = [torch.stack(torch.std_mean(results[0].float()))]
        return time_step(step, torch.get_device_module(device).synchronize, seconds=0.015), samples(name, results)
    except (RuntimeError, ImportError) as error:
        return str(error).splitlines()[0][:100]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="vk")
    parser.add_argument("--peer", default="cuda")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    names = [name for name in cases() if re.search(args.pattern, name)]
    if not names:
        parser.error(f"no case matches {args.pattern!r}")

    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # the peer's process must not load our device
    ratios: dict[str, float] = {}
    print(f"| case | {args.device}, ms | {args.peer}, ms | ratio |\n|---|--:|--:|--:|")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
        for name in names:
            sides = ours.submit(measure, args.device, name).result(), peer.submit(measure, args.peer, name).result()
            ratios[name], remark = speedup(*sides, tolerance=0.02)
            figures = f"{sides[0][0] * 1e3:8.3f} | {sides[1][0] * 1e3:8.3f}" if ratios[name] else f"{remark} |"
            print(f"| {name:32} | {figures} | {ratios[name]:5.2f} |", flush=True)
    if args.json:
        args.json.write_text(json.dumps({"ratios": ratios}, indent=1))
    short = [name for name, ratio in ratios.items() if ratio == 0 or (args.peer == "cuda" and ratio < FLOOR)]
    print("below the floor:", ", ".join(short) or "nothing")
    return bool(short)


if __name__ == "__main__":
    raise SystemExit(main())
