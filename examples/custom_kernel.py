"""Writes the snake activation, x + sin²(a x) / a, as GLSL kernels, and makes it an operator with a gradient."""

import torch

import torch_vk  # noqa: F401  Needed only beside CUDA; elsewhere `import torch` loads it.

kernels = torch.vk.compile_shader("""
#include "lib/math.glsl"  // For a `sin` that is accurate at any argument.

kernel void snake(Floating y, const Floating x, float a) {
  const uint i = global_id().x;
  const float sine = sin(a * load(x, i));
  store(y, i, load(x, i) + sine * sine / a);
}

kernel void snake_backward(Floating grad_x, const Floating grad_y, const Floating x, float a) {
  const uint i = global_id().x;
  store(grad_x, i, load(grad_y, i) * (1 + sin(2 * a * load(x, i))));
}
""")


@torch.library.custom_op("example::snake", mutates_args=(), device_types="vk")
def snake(x: torch.Tensor, a: float) -> torch.Tensor:
    y = x.new_empty(x.shape)
    kernels.snake(y, x.contiguous(), a)
    return y


# An operator of its own, so that torch.compile can trace the backward pass too.
@torch.library.custom_op("example::snake_backward", mutates_args=(), device_types="vk")
def snake_backward(grad_y: torch.Tensor, x: torch.Tensor, a: float) -> torch.Tensor:
    grad_x = x.new_empty(x.shape)
    kernels.snake_backward(grad_x, grad_y.contiguous(), x.contiguous(), a)
    return grad_x


def save_inputs(ctx: torch.autograd.function.FunctionCtx, inputs: tuple[torch.Tensor, float], output: object) -> None:
    x, ctx.a = inputs
    ctx.save_for_backward(x)


snake.register_fake(lambda x, a: x.new_empty(x.shape))
snake_backward.register_fake(lambda grad_y, x, a: x.new_empty(x.shape))
snake.register_autograd(
    lambda ctx, grad: (snake_backward(grad, *ctx.saved_tensors, ctx.a), None), setup_context=save_inputs
)


def main() -> None:
    x = torch.randn(64, 100, device="vk", requires_grad=True)
    expected = x + (1.5 * x).sin().square() / 1.5
    for name, function in (("eager", snake), ("compiled", torch.compile(lambda x, a: snake(x, a), fullgraph=True))):
        actual = function(x, 1.5)
        torch.testing.assert_close(actual, expected)
        gradients = [torch.autograd.grad(y.square().sum(), x, retain_graph=True) for y in (actual, expected)]
        torch.testing.assert_close(*gradients)
        print(f"{name}: the value and the gradient match PyTorch's formula")


if __name__ == "__main__":
    main()
