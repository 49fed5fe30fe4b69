"""These run on the stand-in for ComfyUI in tests/apps/stand_ins."""

import torch

from tests.patches.probes import in_fresh_process

CPU, VK = torch.device("cpu"), torch.device("vk", 0)


def comfy_fuses_attention():
    from comfy import model_management as management

    assert management.ENABLE_PYTORCH_ATTENTION
    assert management.pytorch_attention_flash_attention()
    assert not management.XFORMERS_IS_AVAILABLE


@in_fresh_process(TORCH_VK_DISABLE="all")
def comfy_takes_half_precision():
    from comfy import model_management as management

    either, wide_range = [torch.bfloat16, torch.float16, torch.float32], [torch.bfloat16, torch.float32]
    assert management.unet_dtype(supported_dtypes=either) == torch.float16
    assert management.unet_dtype(supported_dtypes=wide_range) == torch.bfloat16
    assert management.unet_manual_cast(torch.float8_e4m3fn, VK, either) == torch.float16
    assert management.vae_dtype(VK, wide_range) == torch.bfloat16
    assert management.vae_dtype(CPU, either) == torch.float32
    management.FORCE_FP32 = True
    assert management.unet_dtype(supported_dtypes=either) == torch.float32


@in_fresh_process(TORCH_VK_DISABLE="float64")
def comfy_describes_the_device():
    from comfy import model_management as management

    assert torch.vk.get_device_name() in management.get_torch_device_name(VK)
    assert (management.supports_fp64(), management.supports_fp64(CPU)) == (False, True)


@in_fresh_process(TORCH_VK_DISABLE="float64")
def comfy_rotates_without_float64():
    from comfy.ldm.flux.math import rope

    positions = torch.arange(6.0).view(2, 3)
    torch.testing.assert_close(rope(positions.to(VK), 4, 100), rope(positions, 4, 100).to(VK), rtol=0, atol=0)


def hide_the_build_from_comfy():
    def build_for(package):
        return eval("torch.version.cuda, torch.version.hip", {"torch": torch, "__name__": package})

    torch.version.cuda, torch.version.hip = "13.0", "7.0"
    assert (build_for("comfy.model_management"), build_for("torchvision")) == ((None, None), ("13.0", "7.0"))
