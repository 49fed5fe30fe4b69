"""Turns each group of nodes that Inductor fused into kernels, and writes their calls."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import metrics
from torch._inductor.codegen.common import BackendFeature
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.simd_kernel_features import DisableReduction, EnableReduction
from torch._inductor.scheduler import BaseSchedulerNode, SchedulerNode
from torch._inductor.utils import get_fused_kernel_name
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from torch_vk._inductor.codegen.glsl import write_shader
from torch_vk._inductor.codegen.indexing import python
from torch_vk._inductor.codegen.kernel import FusedKernel
from torch_vk._inductor.codegen.races import overwrites
from torch_vk._inductor.codegen.reductions import Parts
from torch_vk._inductor.codegen.space import Segment, Space
from torch_vk._inductor.codegen.tiling import Tiler, Tiling
from torch_vk._inductor.codegen.wrapper import Wrapper
from torch_vk.vk.properties import get_device_properties

LONGEST_NAME = 80

properties_of = functools.cache(get_device_properties)


def _segments(schedule: Sequence[Any]) -> list[Segment]:
    segments = [Segment([], reducing=True)]
    for entry in schedule:
        if entry is DisableReduction or entry is EnableReduction:
            segments.append(Segment([], reducing=entry is EnableReduction))
        else:
            segments[-1].nodes.append(entry)
    return [segment for segment in segments if segment.nodes]


class Scheduling(SIMDScheduling):
    """Fuses by the rules of Inductor's GPU backends. Long reductions are split here, after fusion, not before it."""

    @classmethod
    def get_backend_features(cls, device: torch.device) -> OrderedSet[BackendFeature]:
        return OrderedSet([BackendFeature.REDUCE_TO_SINGLE_ELEMENT])

    def can_fuse(self, node1: BaseSchedulerNode, node2: BaseSchedulerNode) -> bool:
        return not (overwrites(node1, node2) or overwrites(node2, node1)) and bool(super().can_fuse(node1, node2))

    can_fuse_vertical = can_fuse_horizontal = can_fuse

    def codegen_node(self, node: Any) -> None:
        nodes = [part for part in node.get_nodes() if part.get_name() not in V.graph.scheduler.removed_ops]
        if nodes:
            self.device, (numel, reduced) = max(nodes, key=lambda part: part.is_reduction()).group
            self._generate(_segments(self.generate_node_schedule(nodes, numel, reduced)), numel, reduced)
            V.graph.scheduler.free_buffers()

    def _generate(self, segments: list[Segment], numel: sympy.Expr, reduced: sympy.Expr) -> None:
        tiler = Tiler(properties_of(self.device))
        space = Space(segments, numel, reduced)
        tiling = tiler.choose(space)
        if tiling.splits == 1:
            self._launch(space, tiling, space.nodes)
            return

        # Groups cannot wait for each other, so each pass becomes a kernel of its own.
        pending = list(segments)
        while pending:
            nodes, reducing = segment = pending.pop(0)
            reductions = [node for node in nodes if node.is_reduction()]
            if not reductions:
                self._generate([segment], numel * reduced if reducing else numel, sympy.S.One)
                continue
            following = [pending.pop(0)] if pending and not pending[0].reducing else []
            space = Space([segment], numel, reduced)
            tiling = tiler.choose(space)
            if tiling.splits == 1:
                self._launch(space, tiling, nodes)
                pending = following + pending
                continue
            parts = Parts(f"parts{V.graph.wrapper_code.next_kernel_suffix()}", tiling.splits, numel)
            self._launch(space, tiling, [node for node in nodes if not node.is_reduction()], parts)
            space = Space([Segment(reductions, reducing=True), *following], numel, reduced)
            self._launch(space, tiler.merging(space.kept, tiling.splits), space.nodes, parts)
            V.graph.wrapper_code.writeline(f"del {', '.join(map(parts.buffer, parts.fields))}")

    def _launch(self, space: Space, tiling: Tiling, finished: list[SchedulerNode], parts: Parts | None = None) -> None:
        """`finished` are the nodes whose buffers this kernel writes."""
        wrapper = V.graph.wrapper_code
        assert isinstance(wrapper, Wrapper)
        kernel = FusedKernel(space, tiling, properties_of(self.device).has_float64, parts)
        shader = write_shader(kernel.program, tiling.width, tiling.steps)
        V.graph.removed_buffers |= OrderedSet(kernel.removed)
        for node in finished:
            node.mark_run()
        if not (shader.checks or any(tensor.written for tensor in shader.tensors)):
            return
        if parts and not kernel.merging:
            wrapper.writelines(parts.allocations(self.device))

        name = get_fused_kernel_name(space.nodes, "original_aten")[:LONGEST_NAME] + "_merge" * kernel.merging
        variable = wrapper.define_shader(name, shader, tiling.threads, self.device)
        extents = list(map(python, kernel.extents))
        extent = f"max({', '.join(extents)})" if extents[1:] else extents[0]
        numbers = [self.device.index, python(kernel.positions.groups), python(tiling.splits), 1, extent]
        numbers += [f"int({' and '.join(kernel.indexer.multiples)})" if kernel.indexer.multiples else 1]
        numbers += [number.text for number in shader.numbers]
        tensors = ", ".join(tensor.text for tensor in shader.tensors)
        wrapper.writeline(f"{variable}.launch([{tensors}], [{', '.join(map(str, numbers))}])")
        metrics.generated_kernel_count += 1
