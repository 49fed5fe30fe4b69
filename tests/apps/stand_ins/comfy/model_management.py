"""ComfyUI is no package. This has the names that the patches change, and answers as it does for an unknown GPU."""

from types import SimpleNamespace

import torch

args = SimpleNamespace(use_split_cross_attention=False, use_quad_cross_attention=False)
ENABLE_PYTORCH_ATTENTION = FORCE_FP32 = False
XFORMERS_IS_AVAILABLE = True


def get_torch_device():
    return torch.device("vk", 0)


def get_torch_device_name(device):
    return device.type


def is_device_cpu(device):
    return device == torch.device("cpu")


def pytorch_attention_flash_attention():
    return False


def supports_fp64(device=None):
    return True


def should_use_fp16(device=None, model_params=0):
    return False


def should_use_bf16(device=None, model_params=0):
    return False


def vae_dtype(device=None, allowed_dtypes=()):
    usable = {torch.float16: should_use_fp16(device), torch.bfloat16: should_use_bf16(device)}
    return next(filter(usable.get, allowed_dtypes), torch.float32)


def unet_dtype(device=None, model_params=0, supported_dtypes=(torch.float16,), weight_dtype=None):
    return vae_dtype(device, supported_dtypes)


def unet_manual_cast(weight_dtype, inference_device, supported_dtypes=(torch.float16,)):
    return vae_dtype(inference_device, supported_dtypes)
