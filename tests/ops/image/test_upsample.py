import pytest
import torch
import torch.nn.functional as F

from tests.support import assert_matches_cpu, noise

NEAREST = ("nearest", "nearest-exact")
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def check(x, mode, **options):
    """Nearest modes get gradients that are multiples of 1/16, whose sums are exact in any order."""
    x = x.detach().requires_grad_(x.is_floating_point())
    exact = not x.is_floating_point() or (mode in NEAREST and x.dtype != torch.bfloat16)
    assert_matches_cpu(F.interpolate, x, mode=mode, exact=exact, sums=True, **options)


def check_every_mode(x, **options):
    for mode in NEAREST:
        check(x, mode, **options)
    for align_corners in (False, True):
        check(x, LINEAR[x.dim()], align_corners=align_corners, **options)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *(((2, 3, 4), {"size": size}) for size in (3, 6)),
        *(((2, 3, 4), {"scale_factor": factor}) for factor in (0.6, 1.7)),
        *(((2, 3, 4, 5), {"size": size}) for size in ((3, 4), (6, 7))),
        *(((2, 3, 4, 5), {"scale_factor": factor}) for factor in ((0.6, 0.7), (1.4, 1.7))),
        ((2, 3, 2, 5), {"size": (2, 16)}),
        ((2, 3, 3, 4, 5), {"size": (5, 3, 8)}),
        ((0, 3, 4, 5), {"size": (6, 7)}),
    ],
    ids=str,
)
def test_resizes_by_size_and_by_factor(shape, options):
    check_every_mode(noise(*shape), **options)


@pytest.mark.parametrize("mode", NEAREST)
def test_nearest_picks_the_cpus_pixel_at_every_size(mode):
    for size in (1, 2, 5, 6, 12, 14, 20):
        line = noise(1, 2, size)
        for new_size in range(1, 48):
            check(line, mode, size=new_size)
            check(line[:, :, None], mode, size=(1, new_size))


@pytest.mark.parametrize("mode", NEAREST)
@pytest.mark.parametrize(("size", "option"), [(2, 41), (14, 46), (20, 11), (5, 1.1), (5, 2.1), (19, 0.6)])
def test_nearest_follows_each_cpu_kernel_at_ties(mode, size, option):
    """The CPU chooses between two roundings by rank, layout, channels and the size of the output."""
    for shape in ((1, 2, size), (1, 4, 128, size), (1, 3, 128, size), (1, 4, 2, 2, size)):
        others = shape[2:-1]
        by_size = {"size": (*others, option)}
        options = by_size if isinstance(option, int) else {"scale_factor": (*(1.0 for _ in others), option)}
        check(noise(*shape), mode, **options)
        check(channels_last(noise(*shape)), mode, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("size", [(46, 52), (61, 68), (9, 11)], ids=str)
def test_threads_walk_down_many_rows(dtype, layout, mode, size):
    """They do so only once there is enough work to fill the device."""
    batch = torch.vk.get_device_properties().multi_processor_count + 1
    check(layout(noise(batch, 40, 23, 26, dtype=dtype)), mode, size=size)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_other_dtypes(dtype, layout):
    if dtype == torch.float64 and not torch.ops.torch_vk.has_float64():
        pytest.skip("the device has no float64")
    for mode, size in (("nearest-exact", (9, 12)), ("bilinear", (9, 12)), ("bilinear", (9, 71))):
        check(layout(noise(2, 4, 5, 7, dtype=dtype)), mode, size=size)


def test_a_factor_is_not_the_same_as_a_size():
    x = noise(1, 3, 7, 10)
    for options in (
        {"scale_factor": 1.7},
        {"scale_factor": 1.7, "recompute_scale_factor": True},
        {"scale_factor": (0.6, 2.35)},
    ):
        check(x, "bilinear", **options)


@pytest.mark.parametrize("factor", [(1.05, 1.05), (1.05, 1.5)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_a_factor_that_leaves_the_size_unchanged(factor, mode, antialias):
    check(noise(1, 3, 7, 10), mode, scale_factor=factor, antialias=antialias)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_permuted_and_sliced_images(mode):
    image = noise(2, 5, 6, 3).permute(0, 3, 1, 2)
    for view in (image, image[1:, 1:], image.transpose(2, 3), image[1:, :, :1, :1], image[:, :1].expand(2, 4, 5, 6)):
        check(view, mode, size=(8, 7))
        resized = F.interpolate(view.to("vk"), size=(8, 7), mode=mode)
        assert resized.stride() == F.interpolate(view.to("vk").cpu(), size=(8, 7), mode=mode).stride()


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 3, 2, 3), (17, 31)), ((1, 2, 3), 5000), ((1, 2, 2, 1, 3), (19, 9, 4))]
)
def test_backward_keeps_all_of_a_wide_stretch(shape, size):
    check_every_mode(noise(*shape), size=size)


def test_weights_stay_accurate_far_along_an_axis():
    for mode in ("bilinear", "bicubic"):
        check(noise(1, 2, 4, 721), mode, size=(5, 1920))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_an_infinity_reaches_only_the_pixels_that_use_it(mode):
    def both_ways(x, upstream):
        y = F.interpolate(x.requires_grad_(), size=(8, 12), mode=mode)
        return y.detach(), *torch.autograd.grad(y, x, upstream)

    x, upstream = noise(1, 2, 5, 7), noise(1, 2, 8, 12)
    x[0, 0, 3, 5] = upstream[0, 0, 3, 5] = torch.inf
    x[0, 1, 1, 1] = upstream[0, 1, 7, 11] = torch.nan
    assert_matches_cpu(both_ways, x, upstream)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(4, 5), (30, 28), (20, 3)], ids=str)
def test_antialiasing(mode, size):
    for align_corners in (False, True):
        check(noise(2, 3, 21, 23), mode, size=size, antialias=True, align_corners=align_corners)


@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"), reason="this PyTorch has no Lanczos mode")
def test_lanczos():
    check(noise(2, 3, 21, 23), "lanczos", size=(8, 30), antialias=True)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", False), ("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True)],
)
def test_bytes_round_as_on_the_cpu(layout, mode, antialias):
    image = layout(torch.randint(256, (2, 3, 21, 23), dtype=torch.uint8))
    for size in ((8, 9), (33, 40), (21, 40)):
        check(image, mode, size=size, antialias=antialias)


def test_backward_repeats_bit_for_bit():
    x = noise(2, 3, 9, 9).to("vk").requires_grad_()
    y = F.interpolate(x, size=(31, 23), mode="bilinear")
    upstream = noise(*y.shape).to("vk")
    first, second = (torch.autograd.grad(y, x, upstream, retain_graph=True)[0].cpu() for _ in range(2))
    assert torch.equal(first, second)


def test_integers_are_refused():
    with pytest.raises(NotImplementedError, match=r"upsample_bilinear2d.* not implemented for 'Long'"):
        F.interpolate(noise(1, 1, 2, 2, dtype=torch.int64).to("vk"), size=3, mode="bilinear")
