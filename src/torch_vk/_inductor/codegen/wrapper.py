"""What the Python of a compiled graph needs for "vk". That Python calls `torch_vk._inductor.runtime`, as `vk`."""

from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.codegen.common import DeviceOpOverrides
from torch._inductor.codegen.wrapper import PythonWrapperCodegen, SubgraphPythonWrapperCodegen
from torch._inductor.utils import IndentedBuffer
from torch._inductor.virtualized import V

from torch_vk._inductor.codegen.epilogue import fuse_into_products
from torch_vk._inductor.codegen.glsl import Code
from torch_vk._inductor.replay_signature import wrap_call


class DeviceOperations(DeviceOpOverrides):
    def import_get_raw_stream_as(self, name: str) -> str:
        return f"{name} = lambda device: 0"

    def set_device(self, device_idx: int) -> str:
        return f"torch.vk.set_device({device_idx})"

    def synchronize(self) -> str:
        return "torch.vk.synchronize()"

    def device_guard(self, device_idx: int) -> str:
        return f"torch.vk.device({device_idx})"


def _refuse_host_kernels_on_device_memory() -> None:
    """The graph's passes leave none. But one that a new lowering brought would crash the process."""
    for node in V.graph.operations:
        if isinstance(node, ir.ComputedBuffer) and ir.get_device_type(node) == "cpu":
            read = filter(None, map(V.graph.try_get_buffer, node.get_read_names()))
            if any(ir.get_device_type(buffer) == "vk" for buffer in read):
                raise NotImplementedError(
                    f'torch.compile cannot mix the CPU and "vk" in {node.origins}. Use one device.'
                )


class Wrapper(PythonWrapperCodegen):
    def __init__(self) -> None:
        super().__init__()
        self.root: Wrapper = self
        self.shaders: dict[tuple[str, str], str] = {}

    @staticmethod
    def create(
        is_subgraph: bool, subgraph_name: str | None, parent_wrapper: Any, partition_signatures: Any = None
    ) -> PythonWrapperCodegen:
        if not is_subgraph:
            fuse_into_products()  # This is the last call before Inductor schedules the graph.
            return Wrapper()
        assert subgraph_name is not None
        wrapper = SubgraphWrapper(subgraph_name, parent_wrapper, partition_signatures)
        wrapper.root = parent_wrapper.root
        return wrapper

    def write_header(self) -> None:
        super().write_header()
        self.imports.writeline("from torch_vk._inductor import runtime as vk")
        self.header.writelines(["assert_size_stride = vk.conform", "vk_kernels = vk.Kernels()"])

    def make_allocation(self, name: str, device: torch.device, *args: Any, **kwargs: Any) -> str:
        """Inductor guards the current device only for GPUs that it knows, so each allocation names its own."""
        return str(super().make_allocation(name, device, *args, **kwargs)).replace("device='vk'", f"device='{device}'")

    def define_shader(self, name: str, shader: Code, threads: int, device: torch.device) -> str:
        """Returns the variable that holds the kernel."""
        tensors = tuple((tensor.written, tensor.alignment) for tensor in shader.tensors)
        checks = tuple(check.text for check in shader.checks)
        signature = f"{threads}, {shader.dtypes}, {tensors}, {checks}, {len(shader.numbers)}"
        shaders, key = self.root.shaders, (shader.source, signature)
        if key not in shaders:
            shaders[key] = f"vk_kernel{len(shaders)}"
            definition = f"vk.Definition({name!r}, '''\\\n{shader.source}''', {signature})"
            self.root.header.splice(f"\n{shaders[key]} = vk_kernels.add({device.index}, {definition})\n")
        return shaders[key]

    def define(self, expression: str) -> str:
        """Returns a variable that gets this value once, as the graph is loaded."""
        shaders, key = self.root.shaders, (expression, "")
        if key not in shaders:
            shaders[key] = f"vk_kernel{len(shaders)}"
            self.root.header.splice(f"\n{shaders[key]} = {expression}\n")
        return shaders[key]

    def generate_after_suffix(self, result: IndentedBuffer) -> None:
        super().generate_after_suffix(result)
        if self.root is not self:
            return
        _refuse_host_kernels_on_device_memory()
        result.writeline("vk_kernels.compile()")
        result.writelines(wrap_call(V.graph))


class SubgraphWrapper(SubgraphPythonWrapperCodegen, Wrapper):
    """A branch of `torch.cond`, or a loop's body."""
