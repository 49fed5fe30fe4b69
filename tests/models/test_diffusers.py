import pytest
import torch

from tests.models.compare import assert_trains_like_cpu

diffusers = pytest.importorskip("diffusers")

BLOCKS = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}


def test_text_conditioned_unet():
    model = diffusers.UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=12,
        attention_head_dim=2,
        **BLOCKS,
    )
    latents, timesteps, text = torch.randn(2, 4, 8, 8), torch.tensor([3, 70]), torch.randn(2, 5, 12)
    assert_trains_like_cpu(model, latents, timesteps, text, return_dict=False)


def test_variational_autoencoder():
    def reconstruct(model, images):
        posterior = model.encode(images).latent_dist
        # A generator on the CPU gives both devices the same noise.
        return model.decode(posterior.sample(torch.Generator().manual_seed(0))).sample, posterior.kl()

    model = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **BLOCKS
    )
    assert_trains_like_cpu(model, torch.randn(2, 3, 16, 16), forward=reconstruct)
