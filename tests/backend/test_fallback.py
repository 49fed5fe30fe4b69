"""The CPU fallback, tested on custom operators, since ATen's keep gaining kernels."""

import itertools

import pytest
import torch

from tests.support import assert_close, counting, to_device

pytestmark = pytest.mark.filterwarnings("ignore:.*ran on the CPU")

library = torch.library.Library("fallback_test", "DEF")
numbers = itertools.count()


def cpu_only(signature, kernel):
    """A new operator that has a CPU kernel and no other."""
    name = f"op{next(numbers)}"
    library.define(name + signature)
    library.impl(name, kernel, "CPU")
    return getattr(torch.ops.fallback_test, name)


@pytest.fixture(autouse=True)
def enabled():
    with torch.vk.set_fallback_enabled(True):
        yield


def test_without_the_switch_the_error_names_the_operator_and_the_way_out():
    op = cpu_only("(Tensor x) -> Tensor", torch.sin)
    message = rf"fallback_test::{op.__name__} .*PYTORCH_ENABLE_VK_FALLBACK=1"
    with torch.vk.set_fallback_enabled(False), pytest.raises(NotImplementedError, match=message) as error:
        op(torch.ones(2).vk())
    assert len(str(error.value).splitlines()[0]) < 200
    assert torch.vk.is_fallback_enabled()


def test_results_come_back_to_the_device_even_when_the_first_argument_is_a_cpu_scalar():
    op = cpu_only("(Tensor a, Tensor b) -> (Tensor, Tensor[], int)", lambda a, b: (a * b, [b.t() + 1], 7))
    a, b = torch.tensor(3.0), torch.randn(4, 6)[1:, ::2]
    product, (moved,), number = op(a, to_device(b))
    assert (product.is_vk, moved.is_vk, number) == (True, True, 7)
    assert_close(product, a * b)
    assert_close(moved, b.t() + 1)


def test_a_factory_makes_its_result_on_the_named_device():
    op = cpu_only("(Tensor like, Device device) -> Tensor", lambda like, device: torch.arange(3, device=device))
    made = op(torch.ones(1).vk(), torch.device("vk"))
    assert (made.is_vk, made.tolist()) == (True, [0, 1, 2])


def test_in_place_writes_reach_a_strided_view_and_spare_its_gaps():
    op = cpu_only("(Tensor(a!) x) -> Tensor(a!)", torch.Tensor.erfc_)
    expected = torch.randn(4, 9)
    base = expected.vk()
    windows = base.unfold(1, 2, 3)[1:]
    assert op(windows) is windows
    op(expected.unfold(1, 2, 3)[1:])
    assert_close(base, expected)


def test_every_tensor_of_a_written_list_is_written_back():
    def kernel(targets, sources):
        for target, source in zip(targets, sources, strict=True):
            target.add_(1 if source is None else source)

    op = cpu_only("(Tensor(a!)[] targets, Tensor?[] sources) -> ()", kernel)
    expected = torch.rand(4, 6)
    base = expected.vk()
    for x in (base, expected):
        op([x[0], x[1:3, ::2], x[3, 1:4]], [None, x[1:3, 1::2], None])
    assert_close(base, expected)


def test_out_arguments_are_resized_or_keep_their_strides():
    op = cpu_only("(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", torch.special.i0e)
    x, expected = torch.randn(3, 5), torch.zeros(5, 7)
    grown, frame = torch.empty(0).vk(), expected.vk()
    assert op(x.vk(), out=grown) is grown
    op(x.vk(), out=frame[:, 1::2].t())
    assert_close(grown, op(x, out=expected[:, 1::2].t()))
    assert_close(frame, expected)


def test_arguments_that_overlap_on_the_device_overlap_on_the_cpu():
    def kernel(first, second, bits):
        first.add_(1)
        second.mul_(2)
        return bits.clone()

    op = cpu_only("(Tensor(a!) first, Tensor(b!) second, Tensor bits) -> Tensor", kernel)
    expected = torch.arange(20.0)
    base = expected.vk()
    ours, theirs = (op(x[5:12], x[9:15], x.view(torch.uint8)[21:50]) for x in (base, expected))
    assert_close(base, expected)
    assert_close(ours, theirs)


def test_running_statistics_are_written_back_though_the_schema_hides_them():
    op = cpu_only("(Tensor x, Tensor? running_mean) -> Tensor", lambda x, running_mean: running_mean.add_(x) + 0)
    mean = torch.ones(3).vk()
    op(torch.ones(3).vk(), mean)
    assert mean.tolist() == [2, 2, 2]


@pytest.mark.parametrize("explicit", [False, True])
def test_draws_follow_the_device_generator(explicit):
    op = cpu_only(
        "(Tensor x, Generator? generator) -> Tensor", lambda x, generator: torch.rand(x.shape, generator=generator)
    )
    x, generator = torch.ones(8).vk(), torch.Generator("vk") if explicit else None
    seed = generator.manual_seed if explicit else torch.vk.manual_seed

    def draws(value):
        seed(value)
        return [op(x, generator).tolist() for _ in range(2)]

    first = draws(5)
    assert first[0] != first[1]
    assert first == draws(5) != draws(5 + 2**32)


def test_a_view_never_falls_back():
    op = cpu_only("(Tensor(a) x) -> Tensor(a)", lambda x: x[0])
    with pytest.raises(NotImplementedError, match="a view cannot fall back"):
        op(torch.ones(2, 2).vk())


def test_an_operator_without_a_cpu_kernel_says_so():
    library.define("nowhere(Tensor x) -> Tensor")
    with pytest.raises(NotImplementedError, match="no CPU kernel"):
        torch.ops.fallback_test.nowhere(torch.ones(2).vk())


UNDENSE = {
    "nested_tensor": lambda x: torch.nested.nested_tensor([x, x[:1]]),
    "as_nested_tensor": lambda x: torch.nested.as_nested_tensor(x),
    "moved nested": lambda x: torch.nested.nested_tensor([x.cpu()]).to("vk"),
    "quantize": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    "moved quantized": lambda x: torch.quantize_per_tensor(x.cpu(), 0.1, 0, torch.qint8).to("vk"),
}


@pytest.mark.parametrize("how", UNDENSE)
@pytest.mark.filterwarnings("ignore")
def test_no_way_leads_to_a_strided_nested_or_quantized_tensor(how):
    with pytest.raises(NotImplementedError, match="no strided nested or quantized tensors"):
        UNDENSE[how](torch.eye(2).vk())


def test_a_failure_on_the_cpu_leaves_the_arguments_alone():
    op = cpu_only("(Tensor(a!) x) -> ()", lambda x: x.zero_().view(7))
    x = torch.ones(2).vk()
    with pytest.raises(RuntimeError, match="invalid"):
        op(x)
    assert x.tolist() == [1, 1]


def test_a_python_custom_operator_falls_back_with_its_gradient():
    @torch.library.custom_op("fallback_test::negate", mutates_args=(), device_types="cpu")
    def negate(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(-x.detach().numpy())

    negate.register_autograd(lambda ctx, grad: negate(grad))
    x = torch.ones(2).vk().requires_grad_()
    negate(x).backward(torch.tensor([2.0, 3.0]).vk())
    assert x.grad.tolist() == [-2, -3]


def test_each_operator_warns_once_and_every_call_is_counted(capfd):
    op = cpu_only("(Tensor x) -> Tensor", torch.sum)
    name, x = f"fallback_test::{op.__name__}", torch.ones(100).vk()
    torch.vk.reset_fallback_stats()
    assert "No operator" in torch.vk.fallback_report()
    with counting() as counts:
        for _ in range(3):
            op(x)
    # PyTorch turns a warning into a Python one under its own functions, and prints it under `torch.ops`.
    assert capfd.readouterr().err.count(f"{name} has no") == 1
    assert counts["fallbacks"] == 3
    cost = torch.vk.fallback_stats()[name]
    assert (cost.calls, cost.bytes_copied) == (3, 3 * (400 + 4))
    assert cost.seconds > 0
    row = torch.vk.fallback_report().splitlines()[1].split()
    assert (row[0], row[1], row[3]) == (name, "3", "1,212")


@pytest.mark.parametrize(
    "factorize",
    [
        torch.linalg.eig,
        torch.linalg.eigvals,
        lambda a: [torch.linalg.ldl_solve(*torch.linalg.ldl_factor_ex(a)[:2], a)],
    ],
)
def test_factorizations_fall_back_without_being_asked(factorize):
    a = torch.randn(4, 4) + 4 * torch.eye(4)
    with torch.vk.set_fallback_enabled(False), counting() as counts:
        results = factorize(a.vk())
    assert counts["fallbacks"] > 0
    for ours, theirs in zip(results, factorize(a), strict=True):
        assert ours.is_vk
        assert_close(ours, theirs)
