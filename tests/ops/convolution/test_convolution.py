import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, counting, matmul_precision, noise

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
NCHW, NHWC = torch.contiguous_format, torch.channels_last


def operands(input_shape, weight_shape, features, dtype=F32, layout=NCHW):
    tensors = [noise(*shape, dtype=dtype).contiguous(memory_format=layout) for shape in (input_shape, weight_shape)]
    return [t.requires_grad_() for t in (*tensors, noise(features, dtype=dtype))]


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(("channels", "features", "size"), [(16, 24, (8, 6)), (3, 10, (7, 9))], ids=str)
def test_layouts_with_aligned_and_odd_channels(layout, dtype, channels, features, size):
    arguments = operands((2, channels, *size), (features, channels, 3, 3), features, dtype, layout)
    assert_matches_cpu(F.conv2d, *arguments, padding=1, sums=True)
    assert F.conv2d(*(t.to("vk") for t in arguments)).is_contiguous(memory_format=layout)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
def test_several_tiles_and_a_split_weight_gradient(dtype, layout):
    arguments = operands((3, 40, 30, 28), (72, 40, 3, 3), 72, dtype, layout)
    assert_matches_cpu(F.conv2d, *arguments, stride=2, padding=1, sums=True)


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(("dtype", "channels"), [(torch.int8, 32), (torch.int8, 5), (torch.uint8, 16)], ids=str)
def test_bytes_wrap_as_on_the_cpu(dtype, channels, layout):
    x, weight = (torch.randint(256, (count, channels, size, size)).to(dtype) for count, size in ((2, 8), (48, 3)))
    assert_matches_cpu(F.conv2d, x.contiguous(memory_format=layout), weight, padding=1)


@pytest.mark.parametrize(("dtype", "channels"), [(F32, 6), (F16, 16)], ids=str)
def test_pointwise(dtype, channels):
    assert_matches_cpu(F.conv2d, *operands((3, channels, 5, 7), (24, channels, 1, 1), 24, dtype, NHWC), sums=True)


@pytest.mark.parametrize(("dtype", "groups"), [(F32, 1), (F16, 1), (F32, 2)], ids=str)
def test_pointwise_planes_are_read_where_they_lie(dtype, groups):
    x, weight, bias = operands((3, 16 * groups, 4, 6), (70, 16, 1, 1), 70, dtype)
    assert_matches_cpu(F.conv2d, x, weight, bias, groups=groups, sums=True)
    assert_matches_cpu(lambda x, w: F.conv2d(x[:, :5, 1:3, :4], w[:, :5]), x, weight, sums=True)
    x, weight = x.vk(), weight.vk()
    with counting() as counts:
        output = F.conv2d(x, weight, groups=groups)
        torch.autograd.grad(output, (x, weight), output)
    assert counts["dispatches"] == 3


PRECISIONS = {"highest": 1e-6, "high": 1e-5, "medium": 4e-3}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(("channels", "kernel"), [(30, 3), (256, 1)])
def test_float32_precision_is_what_the_user_allows(precision, layout, channels, kernel):
    def run(upstream, *inputs):
        output = F.conv2d(*inputs, padding=kernel // 2)
        return output, *torch.autograd.grad(output, inputs, upstream)

    inputs = operands((2, channels, 12, 12), (channels + 1, channels, kernel, kernel), channels + 1, layout=layout)
    inputs.insert(0, noise(2, channels + 1, 12, 12))
    with matmul_precision(precision):
        results = run(*(each.vk() for each in inputs))
    for ours, exact in zip(results, run(*(each.double() for each in inputs)), strict=True):
        assert (ours.cpu() - exact).norm() < PRECISIONS[precision] * exact.norm()


@pytest.mark.parametrize("kernel", [1, 2, 3, 5])
def test_every_phase_of_stride_and_dilation(kernel):
    for stride, dilation, padding in (2, 1, 0), (3, 2, 2), (2, 2, 1), (4, 6, 7), ((1, 5), (2, 1), (0, 3)):
        options = {"stride": stride, "dilation": dilation, "padding": padding, "sums": True}
        assert_matches_cpu(F.conv2d, *operands((2, 4, 13, 14), (4, 4, kernel, kernel), 4, layout=NHWC), **options)


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
def test_transposed_with_output_padding_and_groups(layout):
    arguments = operands((2, 8, 5, 4), (8, 4, 3, 4), 8, layout=layout)
    assert_matches_cpu(F.conv_transpose2d, *arguments, (3, 2), 1, (2, 1), 2, (1, 2), sums=True)


@pytest.mark.parametrize(("channels", "features"), [(48, 64), (38, 62)])
def test_wide_groups(channels, features):
    arguments = operands((2, channels, 6, 5), (features, channels // 2, 3, 2), features, F16, NHWC)
    assert_matches_cpu(F.conv2d, *arguments, padding=1, groups=2, sums=True)


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(
    ("dtype", "channels", "features"),
    [(BF16, 8, 8), (F16, 4, 16), (F32, 16, 12), (F32, 3, 5), (F16, 1, 2), (F32, 6, 1), (torch.float64, 4, 2)],
    ids=str,
)
def test_narrow_groups(layout, dtype, channels, features):
    if dtype == torch.float64 and not torch.vk.get_device_properties().has_float64:
        pytest.skip("the device has no float64")
    arguments = operands((2, 3 * channels, 13, 6), (3 * features, channels, 3, 3), 3 * features, dtype, layout)
    assert_matches_cpu(F.conv2d, *arguments, padding=1, groups=3, sums=True)


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(("dtype", "channels"), [(F32, 12), (BF16, 16), (F32, 5)], ids=str)
def test_depthwise(layout, dtype, channels):
    for kernel, stride in (3, 1), (5, 2), (1, 2):
        arguments = operands((3, channels, 15, 11), (channels, 1, kernel, kernel), channels, dtype, layout)
        assert_matches_cpu(F.conv2d, *arguments, stride, kernel // 2, groups=channels, sums=True)


@pytest.mark.parametrize("layout", [NCHW, NHWC], ids=str)
@pytest.mark.parametrize(
    ("size", "kernel", "options"),
    [
        ((7, 9), (7, 7), {"padding": 3}),
        ((30, 4), (9, 2), {"padding": (5, 0)}),
        ((21, 5), (11, 3), {"stride": (3, 1)}),
        ((13, 9), (3, 3), {"dilation": 2, "padding": 1}),
        ((1, 37), (1, 4), {"padding": (0, 3)}),
        ((3, 20), (3, 6), {"stride": 2}),
        ((9, 8), (1, 2), {"stride": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("channels", [1, 2])
def test_runs_of_every_kind(layout, size, kernel, options, channels):
    arguments = operands((2, 4 * channels, *size), (4 * channels, channels, *kernel), 4 * channels, layout=layout)
    assert_matches_cpu(F.conv2d, *arguments, groups=4, **options, sums=True)


@pytest.mark.parametrize("channels", [1, 4])
def test_an_infinite_pixel_reaches_only_the_taps_of_its_group_that_meet_it(channels):
    x, weight, _ = operands((1, 2 * channels, 7, 3), (2 * channels, channels, 3, 3), 2)
    x.detach()[0, 0, -1, -1] = torch.inf
    assert_matches_cpu(F.conv2d, x, weight, groups=2, sums=True)


@pytest.mark.parametrize("groups", [4, 2])
def test_narrow_groups_in_three_dimensions(groups):
    arguments = operands((2, 4, 5, 6, 7), (4, 4 // groups, 3, 2, 3), 4)
    assert_matches_cpu(F.conv3d, *arguments, (2, 1, 2), 1, groups=groups, sums=True)


def test_sliced_operands_beside_nans():
    def convolve(x, weight, bias):
        return F.conv2d(x[:, :5, 1:, ::2], weight[:, :5], bias[::2], padding=1)

    x, weight, bias = (t.detach() for t in operands((2, 8, 7, 9), (4, 8, 3, 3), 8, layout=NHWC))
    x[:, 5:] = weight[:, 5:] = torch.nan
    assert_matches_cpu(convolve, x.requires_grad_(), weight.requires_grad_(), bias, sums=True)


def test_more_than_65536_channels_or_positions():
    assert_matches_cpu(F.conv1d, noise(1, 2, 4), noise(65600, 2, 2), noise(65600), sums=True)
    assert_matches_cpu(F.conv1d, *operands((1, 2, 70001), (2, 2, 3), 2), sums=True)


def test_empty_batch():
    assert_matches_cpu(F.conv2d, *operands((0, 3, 5, 5), (4, 3, 3, 3), 4))


def test_gradient_of_the_gradient():
    def penalty(x, weight, bias):
        (gradient,) = torch.autograd.grad(F.conv2d(x, weight, bias, 2, 1).square().sum(), x, create_graph=True)
        return gradient

    assert_matches_cpu(penalty, *operands((2, 3, 6, 6), (4, 3, 3, 3), 4), sums=True)


@pytest.mark.parametrize(("input_device", "weight_device"), [("vk", "cpu"), ("cpu", "vk")])
def test_operands_on_different_devices(input_device, weight_device):
    with pytest.raises(RuntimeError, match=f"input is on {input_device}.* weight is on {weight_device}"):
        F.conv2d(torch.ones(1, 2, 4, 4, device=input_device), torch.ones(3, 2, 1, 1, device=weight_device))


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_a_kernel_of_no_size_is_refused(convolve):
    with pytest.raises(RuntimeError, match="kernel size should be greater than zero"):
        convolve(torch.ones(1, 2, 4, 4, device="vk"), torch.ones(2, 2, 0, 1, device="vk"))


def test_operands_of_different_dtypes():
    with pytest.raises(RuntimeError, match=r"Float.*Half"):
        F.conv2d(torch.ones(1, 2, 4, 4, device="vk"), torch.ones(3, 2, 1, 1, device="vk", dtype=F16))
