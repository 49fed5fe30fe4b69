"""torchvision's detection models, on a small backbone."""

import pytest
import torch
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn, ssd

from tests.models.compare import (
    CORNERED_GRADIENT_ERROR,
    assert_gradients_match,
    assert_infers_like_cpu,
    assert_outputs_match,
    on_both,
)

CHANNELS, CLASSES, KEYPOINTS = 32, 3, 2


def backbone():
    layers = nn.Sequential(nn.Conv2d(3, CHANNELS, 8, 8), nn.ReLU(), nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1))
    layers.out_channels = CHANNELS
    return layers


def anchors(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((8,) if len(ratios) == 1 else (12, 30),), (ratios,))


def pool(size):
    return ops.MultiScaleRoIAlign(["0"], size, 2)


def two_stage(model, **heads):
    return model(
        backbone(),
        min_size=48,
        max_size=64,
        rpn_anchor_generator=anchors(),
        rpn_post_nms_top_n_train=20,
        rpn_post_nms_top_n_test=20,
        rpn_batch_size_per_image=10_000,  # Takes every anchor, as the devices would draw different ones.
        box_roi_pool=pool(3),
        box_head=faster_rcnn.TwoMLPHead(CHANNELS * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, CLASSES),
        box_detections_per_img=5,
        **heads,
    )


def one_stage(model, **options):
    return model(backbone(), CLASSES, min_size=48, max_size=64, score_thresh=0.001, detections_per_img=5, **options)


MODELS = {
    "mask_rcnn": lambda: two_stage(
        detection.MaskRCNN,
        mask_roi_pool=pool(4),
        mask_head=mask_rcnn.MaskRCNNHeads(CHANNELS, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, CLASSES),
    ),
    "keypoint_rcnn": lambda: two_stage(
        detection.KeypointRCNN,
        keypoint_roi_pool=pool(4),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(CHANNELS, [8]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, KEYPOINTS),
    ),
    "faster_rcnn": lambda: two_stage(detection.FasterRCNN),
    "retinanet": lambda: one_stage(detection.RetinaNet, anchor_generator=anchors()),
    "fcos": lambda: one_stage(detection.FCOS, anchor_generator=anchors((1.0,))),
    "ssd": lambda: ssd.SSD(
        backbone(),
        anchor_utils.DefaultBoxGenerator([[2]]),
        (48, 48),
        CLASSES,
        head=ssd.SSDHead([CHANNELS], [4], CLASSES),
        detections_per_img=5,
    ),
}


@pytest.fixture(params=MODELS)
def model(request):
    if request.param != "mask_rcnn" and not request.config.getoption("--full"):
        pytest.skip("needs --full")
    model = MODELS[request.param]()
    # As they start, the heads give all anchors nearly one score, and rounding would decide their order.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, a=1)
    return model


def scene(height, width):
    corners = torch.rand(2, 2) * 15
    boxes = torch.cat([corners, corners + 12 + torch.rand(2, 2) * 12], 1)
    return torch.rand(3, height, width), {
        "boxes": boxes,
        "labels": torch.tensor([1, 2]),
        "masks": torch.randint(2, (2, height, width), dtype=torch.uint8),
        "keypoints": torch.cat([corners[:, None] + torch.rand(2, KEYPOINTS, 2) * 12, torch.ones(2, KEYPOINTS, 1)], 2),
    }


def test_it_trains_like_the_cpu(model):
    def step(model, images, targets):
        losses = model(images, targets)
        sum(losses.values()).backward()
        return losses

    images, targets = zip(scene(40, 50), scene(56, 44), strict=True)
    actual, expected, twin = on_both(step, model, list(images), list(targets))
    assert_outputs_match(actual, expected)
    assert_gradients_match(twin, model, CORNERED_GRADIENT_ERROR)


def test_it_detects_what_the_cpu_does(model):
    (found,) = assert_infers_like_cpu(model, [scene(40, 50)[0]])
    assert len(found["boxes"]) == 5
