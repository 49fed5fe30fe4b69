"""Keeps a graph's small CPU tensors away from Inductor's CPU backend.

That backend needs a C++ compiler. Worse, Inductor gives it any operator whose first operand is on the CPU, unless
another is on a GPU that it knows, and the C++ would then follow device pointers.
"""

import torch
from torch._inductor import ir, lowering
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from torch_vk._inductor.operators import on_vk
from torch_vk._inductor.passes.fallbacks import is_left_to_eager
from torch_vk._inductor.passes.nodes import eagerly, lower_with
from torch_vk.vk.properties import get_device_properties

aten, prims = torch.ops.aten, torch.ops.prims
MOST_ELEMENTS = 1024  # Of a small tensor. Larger ones gain from the CPU backend's fusion.

_TRANSFERS = (aten.copy.default, aten.copy_.default, prims.device_put.default)
_PUTS = (aten.index_put.default, aten._unsafe_index_put.default)


def _tensors(node: Node) -> list[torch.Tensor]:
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _is_scalar(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_cpu and value.dim() == 0


def _is_generated(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or op not in lowering.lowerings or op in lowering.fallbacks or op in _TRANSFERS:
        return False
    return not any(tensor.is_complex() for each in (node, *node.all_input_nodes) for tensor in _tensors(each))


def _kernel_device(nodes: list[Node]) -> torch.device | None:
    """The one "vk" device for which all these nodes are generated, if there is one."""
    devices = {tensor.device for node in nodes for tensor in _tensors(node)}
    if len(devices) == 1 and all(on_vk(node.meta.get("val")) and _is_generated(node) for node in nodes):
        return devices.pop()
    return None


def _relabelled(node: Node, device: torch.device) -> torch.Tensor:
    value = node.meta["val"]
    with value.fake_mode:
        return torch.empty((), dtype=value.dtype, device=device)


def _as_argument(op: OpOverload, scalar: ir.TensorBox, device: torch.device) -> ir.TensorBox:
    """Copies nothing. A kernel that loads from the CPU is passed the number at each launch."""
    return ir.Pointwise.create(device=device, dtype=scalar.get_dtype(), inner_fn=scalar.make_loader(), ranges=[])


def _pass_scalars_as_arguments(node: Node, device: torch.device) -> None:
    for scalar in filter(_is_scalar, node.all_input_nodes):
        with node.graph.inserting_before(node):
            argument = node.graph.call_function(prims.device_put.default, (scalar, device))
        argument.meta["val"] = _relabelled(scalar, device)
        node.replace_input_with(scalar, argument)
        lower_with(argument, _as_argument)


def _can_join_kernels(node: Node, op: OpOverload, device: torch.device) -> bool:
    """Arithmetic on scalars costs a kernel next to nothing, and the host microseconds for each operator."""
    if torch.Tag.pointwise not in op.tags and op is not prims.convert_element_type.default:
        return False
    if node.meta["val"].dtype == torch.float64 and not get_device_properties(device).has_float64:
        return False
    return _is_generated(node) and not is_left_to_eager(node, op)


def _reads_cpu_memory(node: Node) -> bool:
    """Given positions that are on the CPU, Inductor calls the eager kernel itself, and in place if it can."""
    operands = [tensor for operand in node.all_input_nodes for tensor in _tensors(operand)]
    on_cpu = [tensor for tensor in operands if tensor.is_cpu and tensor.dim() > 0]
    return any(node.target not in _PUTS or tensor.dtype not in (torch.int32, torch.int64) for tensor in on_cpu)


def _constants(graph: Graph) -> set[Node]:
    """The CPU tensors that Inductor can write as formulas, such as `arange` and literals."""
    found: set[Node] = set()
    for node in graph.nodes:
        formula = _is_generated(node) and all(each in found for each in node.all_input_nodes if _tensors(each))
        if node.op == "get_attr" or (formula and not on_vk(node.meta.get("val"))):
            found.add(node)
    return found


def _place_small_results(graph: Graph) -> None:
    constants, formulas = _constants(graph), set()

    def takes_formulas(user: Node) -> bool:
        return user in formulas or (on_vk(user.meta.get("val")) and (user.target in _TRANSFERS or _is_generated(user)))

    for node in reversed(graph.nodes):
        op, results = node.target, _tensors(node)
        if not (results and isinstance(op, OpOverload) and all(tensor.is_cpu for tensor in results)):
            continue
        device = _kernel_device(list(node.users)) if _is_scalar(node) else None
        small = all(statically_known_true(tensor.numel() <= MOST_ELEMENTS) for tensor in results)
        if device and _can_join_kernels(node, op, device):
            node.meta["val"] = _relabelled(node, device)
        elif node in constants and all(map(takes_formulas, node.users)):
            formulas.add(node)  # It is computed on the device, and never exists on the host.
        elif small and op.namespace in ("aten", "prims") and not op.is_view:
            lower_with(node, eagerly)


def place_small_tensors(graph: Graph) -> None:
    """A 0-d tensor becomes an argument of the kernels that use it. Other small results come from eager operators."""
    for node in graph.nodes:
        mixed = on_vk(node.meta.get("val")) and _is_generated(node)
        if mixed and (_reads_cpu_memory(node) or any(tensor.is_cpu for tensor in _tensors(node))):
            lower_with(node, eagerly)
        elif node.target is prims.device_put.default and not on_vk(node.meta["val"]):
            node.args, node.kwargs = node.args[:2], {}  # Inductor waits for `non_blocking` only on GPUs that it knows.
    _place_small_results(graph)
    for node in list(graph.nodes):
        if any(map(_is_scalar, node.all_input_nodes)) and (device := _kernel_device([node])):
            _pass_scalars_as_arguments(node, device)
