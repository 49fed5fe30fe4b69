"""A program can be written as a GLSL function, for another shader to call."""

import pytest
import torch
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V, ops

from torch_vk._inductor.codegen.function import Function
from torch_vk.vk._kernel import Definition, define

ROWS, COLUMNS = 5, 12
CALLER = """
struct Arguments { Float32 result; Float32 scores; CAPTURES };
KERNEL_ARGUMENTS(Arguments);
void main() {
  const int i = int(thread_id());
  store(args.result, i, CALL load(args.scores, i), i / 12, i % 12));
}
"""


def launch(function, code, scores, captured):
    source = CALLER.replace("CAPTURES", f"{function.name}_captures captures;" if captured else "")
    source = code.source + source.replace("CALL ", f"{function.name}({'args.captures, ' if captured else ''}")
    result = torch.empty_like(scores)
    tensors = ((True, 1), *[(False, 1)] * (1 + len(code.tensors)))
    dtypes, checks = tuple({torch.float32, *code.dtypes}), tuple(check.text for check in code.checks)
    kernel = define(Definition("caller", source, ROWS * COLUMNS, dtypes, tensors, checks, 0))
    kernel.launch([result, scores, *(captured[tensor.text] for tensor in code.tensors)], [0, 1, 1, 1, 0, 1])
    return result.cpu()


@pytest.fixture
def graph():
    graph = GraphLowering(torch.fx.symbolic_trace(lambda: None))
    with V.set_graph_handler(graph):
        yield graph


def declare(name):
    function = Function(name, has_float64=False)
    score = function.element("score", torch.float32)
    return function, score, function.coordinate("row", ROWS), function.coordinate("column", COLUMNS)


def test_a_function_of_its_parameters_alone(graph):
    function, score, row, column = declare("causal")

    def body():
        visible = ops.ge(ops.index_expr(2 * row, torch.int64), ops.index_expr(column, torch.int64))
        return ops.where(visible, ops.tanh(score), ops.constant(-torch.inf, torch.float32))

    code, scores = function.write(body), torch.randn(ROWS, COLUMNS)
    assert "main" not in code.source
    expected = scores.tanh().where(2 * torch.arange(ROWS)[:, None] >= torch.arange(COLUMNS), -torch.inf)
    torch.testing.assert_close(launch(function, code, scores.vk(), {}), expected)


def test_a_function_that_loads_and_checks_indices(graph):
    scores, bias, ids = torch.randn(ROWS, COLUMNS), torch.randn(7, COLUMNS).half(), torch.tensor([6, 0, -1, 3, 3])
    captured = {name: tensor.vk() for name, tensor in (("bias", bias), ("ids", ids))}
    graph.constants |= captured
    function, score, row, column = declare("epilogue")

    def body():
        chosen = ops.indirect_indexing(ops.load("ids", row), 7)
        return ops.relu(ops.add(ops.load("product", 0), ops.load("bias", COLUMNS * chosen + column)))

    code = function.write(body, held={"product": score})
    torch.testing.assert_close(launch(function, code, scores.vk(), captured), (scores + bias[ids]).relu())
    captured["ids"].fill_(7)
    with pytest.raises(IndexError):
        launch(function, code, scores.vk(), captured)
