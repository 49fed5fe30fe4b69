import torch
import torch.nn.functional as F


def _heads():
    return torch.ones(1, 1, 4, 16, device="vk")


def admit_to_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    assert flex_attention(_heads(), _heads(), _heads()).eq(1).all()


def choose_how_flex_attention_runs():
    from torch.nn.attention.flex_attention import flex_attention

    x = _heads().requires_grad_()
    with torch.autocast("vk", torch.bfloat16):
        result = flex_attention(x, x, x)
        result.sum().backward()
    assert (result.dtype, x.grad.sum().item()) == (torch.bfloat16, 64)


def attend_within_jagged_sequences():
    batch = torch.nested.nested_tensor_from_jagged(torch.tensor([[1.0], [1], [5]]).vk(), torch.tensor([0, 2, 3]).vk())
    assert F.scaled_dot_product_attention(batch, batch, batch).values().tolist() == [[1], [1], [5]]
