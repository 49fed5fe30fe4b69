from tests.backend.process import in_new_process


def draw():
    import diffusers
    import torch

    torch.manual_seed(0)
    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2}
    inputs = {"in_channels": 4, "joint_attention_dim": 32, "pooled_projection_dim": 32, "guidance_embeds": True}
    transformer = diffusers.FluxTransformer2DModel(axes_dims_rope=[4, 4, 8], **sizes, **inputs)
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), latent_channels=1, norm_num_groups=2, shift_factor=0.1)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipeline = diffusers.FluxPipeline(scheduler, vae, None, None, None, None, transformer)
    prompt = {"prompt_embeds": torch.randn(1, 5, 32), "pooled_prompt_embeds": torch.randn(1, 32)}
    seen = []
    transformer.register_forward_hook(lambda module, inputs, outputs: seen.append(outputs[0].device.type))

    def picture(device):
        options = {"height": 16, "width": 16, "num_inference_steps": 2, "output_type": "pt"}
        embeddings = {name: tensor.to(device) for name, tensor in prompt.items()}
        return pipeline.to(device)(generator=torch.Generator().manual_seed(1), **embeddings, **options).images.cpu()

    expected, actual = picture("cpu"), picture("vk")
    assert not torch.vk.get_device_properties().has_float64
    assert (seen, torch.vk.stats()["fallbacks"]) == (["cpu", "cpu", "vk", "vk"], 0)
    assert expected.std() > 0.01
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def test_drawing_without_float64():
    in_new_process(draw, TORCH_VK_DISABLE="float64")
