"""Each kind of fault in cases.py, on the other operators that could have it."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise

NAN, INF = float("nan"), float("inf")


def each(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def places(x, count):
    return torch.arange(x.numel(), device=x.device).view(x.shape) % count


@each(
    reduce=lambda x: (x.prod(), x.nansum(), x.aminmax(), x.argmax(), x.view(2, 3).trace(), x.cummax(0), x.cumprod(0)),
    order=lambda x: (x.sort(), x.topk(2), x.median(), x.kthvalue(4), x.unique(), x.sort()[0].diff()),
    search=lambda x: (torch.isin(x, x[2:3]), torch.bucketize(x + 1, x.sort()[0]), x == 2**53 + 1),
    fill=lambda x: (
        x.masked_fill(x < 0, 2**60 + 1),
        torch.full_like(x, 2**60 + 1),
        F.pad(x.where(x > 0, 2**55 + 1), (1, 1)),
    ),
    ranges=lambda x: torch.arange(2**60 + 1, 2**60 + 30, 7, device=x.device),
    scatter=lambda x: (x.scatter_add(0, places(x, 2), x), x.index_add(0, places(x, 2), x, alpha=3)),
    scatter_reduce=lambda x: [x.scatter_reduce(0, places(x, 2), x, how) for how in ("amax", "mean")],
    product=lambda x: (x @ x, x.view(2, 3) @ x.view(3, 2), x.addcmul(x, x, value=2**54 + 1), x.add(x, alpha=2**54 + 1)),
    activation=lambda x: (x.relu(), F.threshold(x, 2**53, 2**54 + 1), x.clamp(-(2**54) - 1, 2**53 + 1)),
    divide=lambda x: (x.fmod(2**53), x.div(-3, rounding_mode="trunc"), x.gcd(x.flip(0)), (2**60 + 1) // x, x.round()),
    pool=lambda x: F.max_pool2d(x.view(1, 2, 3), (1, 2), 1),
)
def test_int64_stays_exact(function):
    x = torch.tensor([2**24 + 1, -(2**31) - 3, 2**53 + 1, -(2**60) - 1, 2**53, 2**53 + 2])
    assert_matches_cpu(function, x, exact=True)


@each(
    activation=lambda x: (
        F.relu6(x),
        F.leaky_relu(x),
        F.hardswish(x),
        F.hardsigmoid(x),
        F.elu(x),
        F.threshold(x, 0, 9),
    ),
    shrink=lambda x: (F.softshrink(x), F.hardshrink(x), F.softplus(x), F.logsigmoid(x)),
    bounds=lambda x: (x.clamp(x.flip(0), x.flip(1)), x.fmax(x.flip(1))),
    reduce=lambda x: (x.max(1), x.argmin(0), x.aminmax(dim=1), x.norm(INF, 1), x.norm(-INF, 1), x.logsumexp(1)),
    order=lambda x: (x.cummax(1), x.cummin(1), x.sort(1), x.topk(2)[0], x.median(1)[0], x.nanmedian(1)[0]),
    pool=lambda x: (
        F.max_pool2d(x[None], 2, 1),
        F.adaptive_max_pool1d(x, 2, True),
        F.max_pool3d(x[None, None], (1, 1, 2)),
    ),
    scatter=lambda x: [x.scatter_reduce(1, places(x, 2), x, how, include_self=False) for how in ("amax", "amin")],
    softmax=lambda x: (x.softmax(1), x.log_softmax(1)),
)
def test_nan_survives(function):
    assert_matches_cpu(function, torch.tensor([[0.5, NAN, -7.0, 4.0], [INF, -2.0, 1.0, -INF], [3.0, 2.0, 8.0, NAN]]))


def test_a_nan_bound_gives_nan():
    x = torch.ones(3, device="vk")
    assert torch.stack([x.clamp(min=NAN), x.clamp(-1, NAN), x.clamp_max(NAN)]).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@each(
    gates=lambda x: (x.sigmoid(), F.silu(x), F.mish(x), F.glu(torch.cat([x, x])), F.tanhshrink(x)),
    tails=lambda x: (F.softplus(x), F.softplus(x, 2, 80), F.logsigmoid(x), F.selu(x), F.celu(x), x.erf(), x.asinh()),
    sums=lambda x: (x.softmax(0), x.log_softmax(0), x.logsumexp(0), x.logaddexp(x.flip(0))),
    angles=lambda x: (x.sin(), x.cos(), x.atan()),
)
def test_large_inputs_overflow_nowhere_on_the_way(function, dtype):
    x = torch.tensor([-60000.0, -3000.0, -104.0, -89.0, -14.0, 0.3, 14.0, 47.0, 89.0, 3000.0], dtype=dtype)
    assert_matches_cpu(function, x.requires_grad_(), sums=dtype == torch.float16)


@each(
    rows=lambda x: (x.softmax(1), F.layer_norm(x, (4,)), x.sum(1), x.cumsum(1), x.argmax(1), x.sort(1)),
    columns=lambda x: (x.t().contiguous().softmax(0), x.t().contiguous().cumsum(0), x.sum(0), x.cumsum(0)),
    batches=lambda x: x.view(-1, 2, 2) @ x.view(-1, 2, 2),
    images=lambda x: (F.max_pool2d(x.view(-1, 1, 2, 2), 2), F.interpolate(x.view(1, -1, 2, 2), size=3)),
    channels=lambda x: (
        F.conv1d(x[None], x[:, None, :2], groups=len(x)),
        F.batch_norm(x.t(), None, None, training=True),
    ),
    moves=lambda x: (x[x[:, 0] > 0], torch.cat([x, x], 1), x.flip(0), x.view(-1, 2, 2).tril(), x.t().contiguous()),
)
def test_more_than_65535_of_anything(function):
    assert_matches_cpu(function, noise(65_600, 4), sums=True, cancels=True)


@each(
    products=lambda x: (x[:, :0] @ x[:0], x[None, :0] @ x[None], x[0, :0] @ x[0, :0], x[0].addmv(x[:, :0], x[0, :0])),
    reduce=lambda x: (x[:0].sum(0), x[:0].prod(), x[:0].mean(0), x[:0].amax(1), x[:0].cumsum(0), x[:0].norm(dim=0)),
    rows=lambda x: (x[:0].softmax(1), x[:, :0].log_softmax(1), F.layer_norm(x[:0], (3,), x[0]), x[:0].sort(0)[0]),
    images=lambda x: (F.conv1d(x[None][:0], x[None]), F.max_pool2d(x[None, None][:0], 2), F.avg_pool1d(x[None][:0], 2)),
    moves=lambda x: (
        torch.cat([x[:0], x]),
        x[[]],
        x[x > 99],
        F.embedding(places(x, 2)[:0], x),
        x[:0].roll(1),
        x[:0].tril(),
    ),
)
def test_empty_dimensions(function):
    assert_matches_cpu(function, noise(3, 3).requires_grad_(), sums=True)


@each(
    products=lambda a, b: (
        a.mH @ b,
        a[None].conj() @ b[None].mH,
        a[0].conj() @ b[0],
        a[0].vdot(b[0].conj()),
        a.mH @ b[0],
    ),
    biased=lambda a, b: (a.conj().addmm(a, b.conj()), a[0].conj().addmv(a.mH, b[1].conj())),
    negated=lambda a, b: (a.conj().imag @ b.real, a.conj().imag.sum(), torch.cat([a.conj().imag, b.imag])),
    moves=lambda a, b: (torch.cat([a.conj(), b]), a.conj()[[1, 0]], a.conj().flip(0), a.clone().conj().add_(b)),
)
def test_lazy_bits(function):
    a, b = (noise(3, 3, dtype=torch.complex64).requires_grad_() for _ in range(2))
    assert_matches_cpu(function, a, b, sums=True)


@each(
    batch=lambda x, weight: F.batch_norm(x, weight * 0, weight.abs(), weight, weight),
    training=lambda x, weight: F.batch_norm(x, None, None, weight, weight, training=True),
    group=lambda x, weight: F.group_norm(x, 2, weight, weight),
    instance=lambda x, weight: F.instance_norm(x, weight=weight, bias=weight),
)
def test_half_input_with_float_parameters(function):
    assert_matches_cpu(function, noise(3, 4, 5, dtype=torch.bfloat16), noise(4), sums=True)


def test_eleven_dimensions():
    def function(x, y):
        return x * y, x.sum((0, 3, 10)), x.flip(1, 4), torch.cat([x, y], 5), x.softmax(4), x[:, [1, 0]], x.sort(2)[0]

    x, y = noise(*[2] * 11).permute(torch.randperm(11).tolist()), noise(*[2] * 11)
    assert_matches_cpu(function, x, y, sums=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16])
def test_writes_at_odd_offsets_spare_their_neighbours(dtype):
    def write(x, y):
        x[1:4].fill_(1)
        x[5:10].mul_(y[3:8])
        x[11:14].masked_fill_(y[1:4] != 0, 0)
        x[15:18].index_copy_(0, places(y[:3], 3).flip(0), y[7:10])
        torch.cat([y[1:3], y[5:6]], out=x[19:22])
        torch.sort(y[3:6], out=(x[23:26], places(y[:3], 3)))
        torch.amax(y[1:7].view(3, 2), 1, out=x[27:30])
        return x

    assert_matches_cpu(write, noise(31, dtype=dtype), noise(11, dtype=dtype), exact=True)


def test_other_ways_to_index():
    def index(x):
        mask, rows = x > 0, torch.tensor([[2, -1], [0, 0]], dtype=torch.int32)
        picked = (
            x[True],
            x[mask.cpu()],
            x[:, mask[0]],
            x[rows],
            x[rows, None, :, rows],
            x[..., mask[0, 0]],
            x[1, [2], 1:],
        )
        x[mask[:, :, 0]] = torch.tensor(7)
        x[:, [0, 2], -1] = x[:, :1, 0] * 2
        x[mask.cpu()] += 1
        x.transpose(0, 2)[[1], :, [2]] = -5
        return *picked[1:], x

    assert_matches_cpu(index, noise(3, 4, 5, dtype=torch.int64), exact=True)


def test_an_ignored_addend_may_hold_nan():
    def products(nan, x):
        return nan.addmm(x, x, beta=0), nan[0].addmv(x, x[0], beta=0), nan[None].baddbmm(x[None], x[None], beta=0)

    assert_matches_cpu(products, torch.full((3, 3), NAN), noise(3, 3), sums=True)


@each(
    ties=lambda x: [F.interpolate(x, size=(4, 9, 15), mode=mode) for mode in ("nearest", "nearest-exact")],
    factors=lambda x: [F.interpolate(x, scale_factor=(0.7, 1.1, 2.35), mode=m) for m in ("nearest-exact", "trilinear")],
    cubic=lambda x: [F.interpolate(x[0], scale_factor=(0.6, 5.3), mode="bicubic", antialias=a) for a in (False, True)],
    area=lambda x: F.interpolate(x[0], size=(5, 17), mode="area"),
)
def test_resizing_a_permuted_input(function):
    assert_matches_cpu(function, noise(1, 16, 12, 6, 2).movedim(-1, 1).requires_grad_(), sums=True)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("optimizer", [torch.optim.RMSprop, torch.optim.Adamax, torch.optim.NAdam])
def test_optimizers_reach_a_strided_parameter(optimizer, foreach):
    def train(pool, gradients):
        parameter = torch.nn.Parameter(pool[1::2].t())
        steps = optimizer([parameter], lr=0.1, foreach=foreach)
        for parameter.grad in gradients:
            steps.step()
        return pool

    assert_matches_cpu(train, noise(6, 5), noise(2, 5, 3))


@pytest.mark.parametrize("queries", [1, 12])
def test_a_fully_masked_query_has_no_gradient(queries):
    allowed = torch.rand(2, 1, queries, 9) < 0.7
    allowed[1, :, -1] = False
    operands = [noise(2, 2, length, 8).requires_grad_() for length in (queries, 9, 9)]
    assert_matches_cpu(F.scaled_dot_product_attention, *operands, allowed, sums=True)
