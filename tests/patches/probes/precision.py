import torch

from tests.patches.probes import in_fresh_process


@in_fresh_process(TORCH_VK_DISABLE="float64")
def choose_print_formats_on_the_host():
    assert repr(torch.tensor([1.5, 2.0]).vk()) == "tensor([1.5000, 2.0000], device='vk:0')"


@in_fresh_process(TORCH_VK_DISABLE="float64")
def unscale_without_float64():
    weight, scaler = torch.ones(1, device="vk", requires_grad=True), torch.GradScaler("vk")
    scaler.scale(3 * weight).backward()
    scaler.unscale_(torch.optim.SGD([weight]))
    assert weight.grad.item() == 3


def accumulate_chunked_losses_as_the_cpu():
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)

    ours, cpus = (options._adjust(400, 8, 8, torch.bfloat16, torch.device(device)) for device in ("vk", "cpu"))
    assert (ours.acc_dtype, ours.acc_policy) == (torch.float32, cpus.acc_policy)
