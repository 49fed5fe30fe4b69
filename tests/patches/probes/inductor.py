"""These only trace or lower where they can, as compiling in a fresh process takes seconds."""

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

aten = torch.ops.aten


def _traced(function, *inputs, mode="fake"):
    """The operators that Inductor would be given."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    with enable_python_dispatcher():
        return {node.target for node in make_fx(function, select_decomp_table(), mode)(*inputs).graph.nodes}


def _lowered(function, *inputs):
    """Inductor's form of an ATen function, before fusion."""
    from torch._guards import detect_fake_mode
    from torch._inductor.compile_fx import GraphLowering, V
    from torch.fx.experimental.proxy_tensor import make_fx

    module = make_fx(function, tracing_mode="fake")(*inputs)
    fakes = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    graph = GraphLowering(module, fakes)
    with V.set_fake_mode(detect_fake_mode(fakes)), V.set_graph_handler(graph):
        graph.run(*fakes)
    return graph


def _empty(*sizes):
    return torch.empty(sizes, device="vk")


def keep_tuned_operators_whole():
    traced = _traced(lambda x: F.fold(x, (4, 4), 2), _empty(1, 4, 9))
    assert aten.col2im.default in traced


def sum_the_gradient_of_a_bias_apart():
    def gradients(gradient, x, weight):
        return aten.convolution_backward(gradient, x, weight, [4], [1], [0], [1], False, [0], 1, [True] * 3)

    assert aten.sum.dim_IntList in _traced(gradients, _empty(2, 4, 5), _empty(2, 3, 5), _empty(4, 3, 1))


def trace_resizing_whole():
    traced = _traced(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), _empty(1, 2, 3, 4))
    assert aten.upsample_bilinear2d.default in traced


def predict_layouts_of_convolutions():
    x, weight = _empty(2, 5, 5, 3).permute(0, 3, 1, 2), _empty(4, 3, 2, 2)
    with FakeTensorMode(allow_non_fake_inputs=True):
        predicted = F.conv2d(x, weight)
    assert predicted.stride() == F.conv2d(x, weight).stride()


def predict_unique_values():
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(shape_env=ShapeEnv()):
        assert isinstance(torch._unique(_empty(5))[0].size(0), torch.SymInt)


def predict_gradients_of_resizing():
    def gradient(x):
        return aten.upsample_bicubic2d_backward(x, x.shape[2:], [*x.shape[:2], x.size(2) - 1, x.size(3) - 1], False)

    assert aten.upsample_bicubic2d_backward.default in _traced(gradient, _empty(2, 3, 4, 5), mode="symbolic")


def recompute_what_reads_little():
    def function(x, *channels):
        y = (x - channels[0]) * channels[1] * channels[2] + channels[3]
        return y.sum(0), y.amax(0)

    assert len(_lowered(function, _empty(64, 32), *(_empty(32) for _ in range(4))).operations) == 2
