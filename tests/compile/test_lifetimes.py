"""Generated kernels are freed with the graph or the library that holds them."""

import gc

import pytest
import torch

from torch_vk.vk import _kernel

SOURCE = "kernel void add_seventeen(Float32 x) { store(x, global_id().x, load(x, global_id().x) + 17); }"


def handles():
    gc.collect()
    return {kernel._handle for kernel in _kernel._living.values()}


def assert_released(created):
    assert created
    assert not created & handles()
    for handle in created:
        with pytest.raises(RuntimeError, match="has been released"):
            torch.ops.torch_vk.compile_kernel(handle, 0, 0)


@pytest.mark.parametrize("source", ["compiled", "loaded from the cache"])
def test_a_graphs_kernels_go_with_it(source):
    before, x = handles(), torch.ones(9, 113, device="vk", requires_grad=True)
    torch.compile(lambda x: (x * 17).softmax(1))(x).sum().backward()
    created = handles() - before
    torch.compiler.reset()
    assert_released(created)


def test_a_librarys_kernels_go_with_it_but_outlive_their_launches():
    before, x = handles(), torch.zeros(64, device="vk")
    library, graph = torch.vk.compile_shader(SOURCE), torch.vk.Graph()
    created = handles() - before
    with torch.vk.graph(graph):
        library.add_seventeen(x)
    library.add_seventeen(x)
    del library
    assert_released(created)
    graph.replay()
    assert x.tolist() == [34] * 64
