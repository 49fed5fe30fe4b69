import copy

import torch

from tests.support.memory import allocating_less_than


def _assert_stays_packed(layer, dtype=torch.float32):
    """For a layer with 1,024 inputs and 64 outputs."""
    x = torch.ones(1, 1024, device="vk", dtype=dtype, requires_grad=True)
    with allocating_less_than(1024 * 64 * dtype.itemsize):
        layer(x).sum().backward()


def _assert_torchao_stays_packed(config, **options):
    import torchao.quantization as Q

    layer = torch.nn.Linear(1024, 64, device="vk", dtype=torch.bfloat16)
    Q.quantize_(layer, getattr(Q, config)(**options))
    _assert_stays_packed(layer, torch.bfloat16)


def bitsandbytes_has_kernels():
    import bitsandbytes.functional as F

    weight = torch.ones(64, 1024, device="vk")
    with allocating_less_than(weight.nbytes):
        F.quantize_4bit(weight)


def bitsandbytes_keeps_4_bits_packed():
    from bitsandbytes.nn import Linear4bit

    _assert_stays_packed(Linear4bit(1024, 64).to("vk"))


def bitsandbytes_multiplies_int8_without_waiting():
    from bitsandbytes.nn import Linear8bitLt

    layer = Linear8bitLt(1024, 64, has_fp16_weights=False, threshold=6.0).to("vk").eval()
    before = torch.vk.stats()["bytes_to_host"]
    _assert_stays_packed(layer)
    assert torch.vk.stats()["bytes_to_host"] == before


def bitsandbytes_moves_int8_scales():
    from bitsandbytes.nn import Linear8bitLt

    model, x = torch.nn.Sequential(Linear8bitLt(1024, 64, has_fp16_weights=False)).to("cpu"), torch.randn(1, 1024)
    torch.testing.assert_close(model.to("vk")(x.vk()).cpu(), model.to("cpu")(x))


def bitsandbytes_restores_the_order_of_codes():
    from bitsandbytes.functional import _convert_weight_packed_for_cpu
    from bitsandbytes.nn import Linear4bit

    for nested in (False, True):
        layer, x = Linear4bit(128, 32, compress_statistics=nested).to("cpu"), torch.randn(2, 128, device="vk")
        expected = copy.deepcopy(layer).to("vk")(x)
        layer.weight.data, _ = _convert_weight_packed_for_cpu(layer.weight.data, layer.weight.quant_state)
        # That has rounded the scales to bfloat16.
        assert (layer.to("vk")(x) - expected).norm() < 2**-8 * expected.norm()


def transformers_compiles_bitsandbytes():
    from transformers import BitsAndBytesConfig
    from transformers.quantizers import AutoHfQuantizer

    assert AutoHfQuantizer.from_config(BitsAndBytesConfig(load_in_4bit=True)).is_compileable


def torchao_keeps_int8_packed():
    _assert_torchao_stays_packed("Int8WeightOnlyConfig")


def torchao_keeps_float8_packed():
    _assert_torchao_stays_packed("Float8WeightOnlyConfig")


def torchao_has_plain_int4():
    _assert_torchao_stays_packed("Int4WeightOnlyConfig")


def torchao_has_tiled_int4():
    _assert_torchao_stays_packed("Int4WeightOnlyConfig", int4_packing_format="tile_packed_to_4d")
