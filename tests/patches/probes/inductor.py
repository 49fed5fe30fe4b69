"""These only trace or lower where they can, as compiling in a fresh process takes seconds."""

import weakref
from unittest import mock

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


def fill_indices_with_a_cpu_scalar():
    ids = torch.zeros(1, dtype=torch.long, device="vk")
    assert aten.index_put.default in _traced(lambda x, *rest: x.index_fill(0, *rest), _empty(3), ids, torch.tensor(2.0))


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


def _assert_predicted(function, x):
    mode = FakeTensorMode()
    with mode:
        predicted = function(mode.from_tensor(x))
    assert predicted.stride() == function(x).stride()


def predict_channels_last_results():
    x = _empty(2, 5, 5, 3).permute(0, 3, 1, 2)
    _assert_predicted(lambda x: aten.reflection_pad2d_backward(x, x, [0] * 4), x)


def predict_layouts_of_attention():
    x = torch.zeros(1, 2, 8, 5, device="vk").mT
    _assert_predicted(lambda x: aten._scaled_dot_product_fused_attention_overrideable(x, x, x)[0], x)


def predict_contiguous_poisson_variates():
    _assert_predicted(torch.poisson, torch.ones(3, 4, device="vk").t())


def predict_fused_gru_cells():
    def step(gates, hidden):
        _, workspace = aten._thnn_fused_gru_cell(gates, gates, hidden)
        return aten._thnn_fused_gru_cell_backward(hidden, workspace, True)

    assert aten._thnn_fused_gru_cell_backward.default in _traced(step, _empty(3, 6), _empty(3, 2), mode="symbolic")


def save_draws_instead_of_repeating():
    def drop(x):
        return torch.utils.checkpoint.checkpoint(F.dropout, x, use_reentrant=False)

    x = torch.ones(64, device="vk", requires_grad=True)
    y = torch.compile(drop, backend="aot_eager", fullgraph=True)(x)
    assert torch.autograd.grad(y.sum(), x)[0].equal(y)


def export_portable_operators():
    program = torch.export.export(torch.nn.GRUCell(2, 2, device="vk"), (_empty(1, 2),)).run_decompositions()
    assert "fused" not in program.graph_module.code


def _assert_reads_a_copy(function, *inputs):
    mutation = _lowered(function, *inputs).operations[-1]
    assert not set(mutation.get_mutation_names()) & set(mutation.get_read_names())


def read_a_copys_source_first():
    _assert_reads_a_copy(lambda x: x[1:].copy_(x[:-1]), _empty(9, 9))


def read_a_scatters_operands_first():
    _assert_reads_a_copy(lambda x, ids: x.index_put_((ids,), x[:3]), _empty(9, 9), _empty(3).view(torch.int32))


def keep_snapshots_of_changed_inputs():
    from torch._inductor.fx_passes import post_grad
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(x, row):
        changed = x.select_scatter(row, 0, 1)
        x.copy_(changed)
        return changed.clone()

    graph = make_fx(function, tracing_mode="fake")(_empty(3, 4), _empty(4)).graph
    post_grad.remove_noop_ops(graph)
    assert graph.find_nodes(op="call_function", target=aten.clone.default)


def let_integers_from_positions_wrap():
    import sympy
    from torch._inductor.index_propagation import IndexPropagation
    from torch._inductor.ops_handler import MockHandler
    from torch._inductor.virtualized import V

    position = sympy.Symbol("position", integer=True, nonnegative=True)
    with V.set_graph_handler(_lowered(torch.neg, _empty(300))):
        handler = IndexPropagation(MockHandler(), {position: sympy.Integer(300)}, {})
        assert not handler.to_dtype(handler.index_expr(position, torch.int64), torch.uint8).is_symbolic


def multiply_floats_by_zero():
    from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder
    from torch.fx.experimental.proxy_tensor import make_fx

    assert not UniformValueConstantFolder(make_fx(lambda x: x * 0, tracing_mode="fake")(_empty(3))).node_replacements


def _assert_follows(function, calls, **options):
    torch.compiler.reset()
    compiled = torch.compile(function, **options)
    try:
        for call in calls:
            torch.testing.assert_close(compiled(*call()), function(*call()))
    finally:
        torch.compiler.reset()


def _with_floats(*values):
    return [lambda a=a: (torch.tensor([0.5, 2.0], device="vk"), a) for a in values]


def cache_no_graph_that_depends_on_a_float():
    from torch._inductor.utils import fresh_cache

    with (
        fresh_cache(),
        mock.patch.object(torch.compiler.config._config["force_disable_caches"], "env_value_force", False),
    ):
        _assert_follows(lambda x, a: x * a + x**a, _with_floats(0.7, 2.5), dynamic=True)


def keep_alpha_beside_a_float():
    _assert_follows(lambda x, a: x.add(a, alpha=2), _with_floats(0.7), dynamic=True, backend="aot_eager")


def write_out_specialized_floats():
    from torch._dynamo.backends.common import aot_autograd

    def compiler(traced, inputs):
        assert not traced.graph.find_nodes(op="call_function", target=aten._local_scalar_dense.default)
        return traced

    x = torch.tensor([0.5, 2.0], requires_grad=True)
    _assert_follows(
        lambda x, a: x * a + x**a, [lambda: (x, 0.7)], dynamic=True, backend=aot_autograd(fw_compiler=compiler)
    )


def guard_how_inputs_overlap():
    def function(target, source):
        target.add_(1)
        return source * 2

    def overlapping():
        whole = torch.zeros(5, device="vk")
        return whole[1:], whole[:-1]

    separate = lambda: (torch.zeros(4, device="vk"), torch.zeros(4, device="vk"))  # noqa: E731
    _assert_follows(function, [separate, overlapping], backend="aot_eager")


def let_compiled_modules_go():
    from torch._inductor.codecache import PyCodeCache

    key, path = PyCodeCache.write("vk_kernels = None")
    module = weakref.ref(PyCodeCache.load_by_key_path(key, path, attrs={}))
    assert module() is None
