"""One small member of every family of torchvision's classification and segmentation models."""

import pytest
import torch
from torch import nn
from torchvision import models, ops
from torchvision.models import convnext, efficientnet, regnet, resnet, segmentation, swin_transformer

from tests.models.compare import CORNERED_GRADIENT_ERROR, assert_infers_like_cpu, assert_trains_like_cpu


def with_small_head(build, features):
    """The classifiers of AlexNet and VGG are fixed at tens of millions of weights."""
    with torch.device("meta"):
        model = build()
        model.classifier = nn.Sequential(nn.Linear(features, 16), nn.ReLU(inplace=True), nn.Linear(16, 10))
    for module in model.to_empty(device="cpu").modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    return model


def without(model, *blocks):
    """Drops repeats of a block. With them all, the CPU's own rounding error is as large as the tolerance."""
    for name in blocks:
        setattr(model, name, nn.Identity())
    return model


def small_googlenet():
    return without(models.GoogLeNet(aux_logits=False, init_weights=False), "inception4b", "inception4c", "inception5a")


def small_inception():
    model = models.Inception3(aux_logits=False, init_weights=False)
    return without(model, "Mixed_5d", "Mixed_6c", "Mixed_6d", "Mixed_6e", "Mixed_7c")


def small_efficientnet(first_block):
    blocks = [first_block(2, 3, 1, 8, 8, 2), efficientnet.MBConvConfig(4, 5, 2, 8, 16, 2)]
    return models.EfficientNet(blocks, dropout=0.2)


def small_regnet():
    blocks = regnet.BlockParams.from_init_params(depth=4, w_0=16, w_a=12, w_m=2, group_width=8, se_ratio=0.25)
    return models.RegNet(blocks)


def small_swin(**version):
    return models.SwinTransformer([4, 4], 16, depths=[2, 2], num_heads=[2, 4], window_size=[3, 3], **version)


def small_vit():
    model = models.VisionTransformer(32, 8, num_layers=2, num_heads=2, hidden_dim=32, mlp_dim=64)
    model.heads.head.reset_parameters()  # It starts as zeros, which would hide everything before it.
    return model


def small_maxvit():
    return models.MaxVit((32, 32), 8, 2, [16, 32], [1, 1], head_dim=8, stochastic_depth_prob=0.1)


def small_backbone():
    """The layers of a dilated ResNet, as the segmentation models take them."""
    body = models.ResNet(resnet.Bottleneck, [1, 1, 1, 1], replace_stride_with_dilation=[False, True, True])
    return models._utils.IntermediateLayerGetter(body, {"layer2": "out"})


# How to build each, and the side of its input.
FAMILIES = {
    "alexnet": (lambda: with_small_head(models.AlexNet, 256 * 6 * 6), 67),
    "convnext": (
        lambda: models.ConvNeXt([convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 1)], layer_scale=1),
        32,
    ),
    "densenet": (lambda: models.DenseNet(4, (2, 2), 8), 32),
    "efficientnet": (lambda: small_efficientnet(efficientnet.MBConvConfig), 32),
    "efficientnet_v2": (lambda: small_efficientnet(efficientnet.FusedMBConvConfig), 32),
    "googlenet": (small_googlenet, 64),
    "inception": (small_inception, 139),
    "maxvit": (small_maxvit, 32),
    "mnasnet": (models.mnasnet0_5, 64),
    "mobilenet_v2": (
        lambda: models.MobileNetV2(width_mult=0.25, inverted_residual_setting=[[1, 16, 1, 1], [6, 32, 2, 2]]),
        32,
    ),
    "mobilenet_v3": (models.mobilenet_v3_small, 64),
    "regnet": (small_regnet, 32),
    "resnet": (lambda: models.ResNet(resnet.BasicBlock, [1, 1, 1, 1]), 64),
    "resnext": (lambda: models.ResNet(resnet.Bottleneck, [1, 1, 1, 1], groups=4, width_per_group=4), 64),
    "shufflenet": (lambda: models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64]), 64),
    "squeezenet": (models.squeezenet1_1, 48),
    "swin": (small_swin, 32),
    "swin_v2": (
        lambda: small_swin(
            block=swin_transformer.SwinTransformerBlockV2, downsample_layer=swin_transformer.PatchMergingV2
        ),
        32,
    ),
    "vgg": (
        lambda: with_small_head(lambda: models.VGG(models.vgg.make_layers([8, "M", 16, "M"], True)), 16 * 7 * 7),
        32,
    ),
    "vit": (small_vit, 32),
    "wide_resnet": (lambda: models.ResNet(resnet.Bottleneck, [1, 1, 1, 1], width_per_group=128), 64),
    "deeplabv3": (lambda: segmentation.DeepLabV3(small_backbone(), segmentation.deeplabv3.DeepLabHead(512, 5)), 32),
    "fcn": (lambda: segmentation.FCN(small_backbone(), segmentation.fcn.FCNHead(512, 5)), 32),
    "lraspp": (lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), 48),
}
SLOW = {"inception", "wide_resnet"}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_trains_and_infers_like_the_cpu(family, request):
    if family in SLOW and not request.config.getoption("--full"):
        pytest.skip("needs --full")
    build, side = FAMILIES[family]
    model, images = build(), torch.randn(3, 3, side, side)
    # The devices draw different random numbers. Batch norm stays in training mode.
    for module in model.modules():
        if isinstance(module, nn.Dropout | ops.StochasticDepth):
            module.eval()
    assert_trains_like_cpu(model, images, gradient_error=CORNERED_GRADIENT_ERROR)
    assert_infers_like_cpu(model, images[:1])


def test_a_channels_last_resnet_trains_like_the_cpu():
    model = FAMILIES["resnet"][0]().to(memory_format=torch.channels_last)
    images = torch.randn(3, 3, 64, 64).to(memory_format=torch.channels_last)
    assert_trains_like_cpu(model, images, gradient_error=CORNERED_GRADIENT_ERROR)
