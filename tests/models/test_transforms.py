"""torchvision's transforms on images, masks and boxes that are on the device."""

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torchvision import transforms, tv_tensors
from torchvision.transforms import InterpolationMode, v2

from tests.support import assert_close, counting
from tests.support.shares import share

BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC

# Each takes either version's module. Their random parameters are drawn on the CPU, so both devices get the same.
IN_BOTH = {
    "resize": lambda t: t.Resize((17, 40)),
    # For bytes, v2 takes another algorithm on the CPU than on any GPU.
    "bicubic": lambda t: t.Compose([t.ConvertImageDtype(torch.float32), t.Resize((50, 13), BICUBIC, antialias=False)]),
    "resized_crop": lambda t: t.RandomResizedCrop(16),
    "crop": lambda t: t.RandomCrop(20, padding=3, padding_mode="reflect"),
    "center_crop": lambda t: t.CenterCrop(28),
    "pad": lambda t: t.Pad((1, 2, 3, 4), padding_mode="symmetric"),
    "flip": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)]),
    "rotation": lambda t: t.RandomRotation(40, BILINEAR, expand=True),
    "affine": lambda t: t.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, BILINEAR, fill=1),
    "perspective": lambda t: t.RandomPerspective(p=1),
    "elastic": lambda t: t.ElasticTransform(sigma=2.0),
    "brightness": lambda t: t.ColorJitter(brightness=0.5),
    "contrast": lambda t: t.ColorJitter(contrast=0.5),
    "saturation": lambda t: t.ColorJitter(saturation=0.5),
    "hue": lambda t: t.ColorJitter(hue=0.3),
    "grayscale": lambda t: t.Grayscale(3),
    "blur": lambda t: t.GaussianBlur(5),
    "sharpness": lambda t: t.RandomAdjustSharpness(1.5, p=1),
    "autocontrast": lambda t: t.RandomAutocontrast(1),
    "invert": lambda t: t.RandomInvert(1),
    "solarize": lambda t: t.RandomSolarize(0.5, p=1),
    "erasing": lambda t: t.RandomErasing(1),
    "normalize": lambda t: t.Compose([t.ConvertImageDtype(torch.float32), t.Normalize([0.4, 0.5, 0.6], [0.2] * 3)]),
    "equalize": lambda t: t.Compose([t.ConvertImageDtype(torch.uint8), t.RandomEqualize(1), t.RandomPosterize(5, 1)]),
}
IN_V2 = {
    "detection": lambda t: t.Compose([t.RandomZoomOut(p=1), t.RandomIoUCrop(), t.SanitizeBoundingBoxes()]),
    "scale_jitter": lambda t: t.Compose([t.ScaleJitter((30, 30), (0.7, 1.5)), t.ConvertBoundingBoxFormat("CXCYWH")]),
    "channels": lambda t: t.RandomChannelPermutation(),
}
CASES = [(version, name) for version in (transforms, v2) for name in IN_BOTH] + [(v2, name) for name in IN_V2]


def pytest_generate_tests(metafunc):
    cases = [(version, name, dtype) for version, name in CASES for dtype in (torch.uint8, torch.float32)]
    cases = share(metafunc.config, cases, 6)
    ids = [f"{'v2' if version is v2 else 'v1'}-{name}-{dtype}" for version, name, dtype in cases]
    metafunc.parametrize(("version", "name", "dtype"), cases, ids=ids)


def test_transform(version, name, dtype):
    image = v2.functional.to_dtype(torch.randint(256, (3, 24, 32), dtype=torch.uint8), dtype, scale=True)
    boxes = torch.tensor([[2, 3, 20, 18], [10, 8, 30, 22.0]])
    annotated = {
        "image": tv_tensors.Image(image),
        "mask": tv_tensors.Mask(torch.ones(2, 24, 32, dtype=torch.uint8).triu()),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(24, 32)),
        "labels": torch.tensor([1, 2]),
    }
    if name in ("crop", "pad"):
        del annotated["boxes"]  # They cannot be mirrored into the padding.

    def apply(device):
        torch.manual_seed(1)
        inputs = tree_map(lambda tensor: tensor.to(device), annotated if version is v2 else image)
        return [t.as_subclass(torch.Tensor) for t in tree_leaves((IN_BOTH | IN_V2)[name](version)(inputs))]

    with counting() as counts:
        results = apply("vk")
    assert counts["fallbacks"] == 0
    for ours, theirs in zip(results, apply("cpu"), strict=True):
        assert (ours.device.type, ours.dtype, ours.shape) == ("vk", theirs.dtype, theirs.shape)
        if ours.dtype == torch.uint8 and len(ours) == 3:
            # Bytes are computed as floats and then rounded or cut, so the last bit of a float can move one by a step.
            torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1)
        else:
            assert_close(ours, theirs, sums=True)
