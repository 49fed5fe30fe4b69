"""Choosing devices, through `torch.vk` and `torch.accelerator`."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.backend.process import in_new_process


def test_tensors_modules_and_storages_have_their_methods():
    x, layer = torch.ones(2).vk(), torch.nn.Linear(2, 2).vk()
    assert (x.is_vk, x.cpu().is_vk, layer.weight.is_vk, x.untyped_storage().is_vk) == (True, False, True, True)
    assert x.device == torch.device("vk", torch.vk.current_device())
    with torch.device("vk"):
        assert torch.empty(1).is_vk


def test_torchscript_sees_the_device_type():
    unit = torch.jit.CompilationUnit("def kind(x: Tensor) -> str:\n    return x.device.type\n")
    assert unit.kind(torch.ones(1).vk()) == "vk"


def test_it_is_the_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True) == torch.device("vk")
    assert torch.accelerator.device_count() == torch.vk.device_count() > 0
    assert torch.accelerator.current_device_index() == torch.vk.current_device()
    assert torch.get_device_module() is torch.get_device_module("vk") is torch.vk
    dtypes = torch.accelerator.get_device_capability()["supported_dtypes"]
    assert torch.bfloat16 in dtypes
    assert torch.qint8 not in dtypes
    assert (torch.float64 in dtypes) == torch.vk.get_device_properties().has_float64


@pytest.mark.parametrize("device", [None, 0, "vk", "vk:0", torch.device("vk", 0)])
def test_a_device_can_be_named_in_every_way(device):
    properties = torch.vk.get_device_properties(device)
    assert properties.name == torch.vk.get_device_name(device) != ""
    assert properties.total_memory > 0
    assert properties.max_threads_per_group >= 128
    torch.vk.synchronize(device)


def test_a_wrong_device_is_an_error_that_changes_nothing():
    beyond = torch.vk.device_count()
    for use in (torch.vk.set_device, torch.vk.synchronize, torch.vk.get_device_name, torch.vk.Stream):
        with pytest.raises(RuntimeError, match=f"There is no device vk:{beyond}"):
            use(beyond)
        with pytest.raises(ValueError, match='Expected a "vk" device'):
            use("cpu")
    with pytest.raises(RuntimeError, match=f"There is no device vk:{beyond}"):
        torch.ones(1, device=f"vk:{beyond}")
    assert torch.vk.current_device() == 0


def test_dispatch_modes_do_not_see_the_module_at_work():
    class Refuse(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            raise AssertionError(op)

    for mode in (Refuse(), FakeTensorMode()):
        with mode:
            torch.manual_seed(3)
            assert (torch.vk.is_available(), torch.vk.initial_seed()) == (True, 3)


def test_two_devices():
    def script():
        import io
        import threading

        import pytest

        vk = torch.vk
        assert vk.device_count() == 2
        a = torch.arange(6.0).vk()
        with vk.device(1):
            b = torch.ones(6, device="vk")
            assert ((a + a).device.index, b.device.index, vk.current_device()) == (0, 1, 1)
        assert vk.current_device() == 0
        assert (a.to("vk:1") + b).to("vk:0").tolist() == [1, 2, 3, 4, 5, 6]
        with pytest.raises(RuntimeError, match="same device"):
            a + b

        before = vk.memory_allocated(0), vk.memory_allocated(1)
        b.resize_(1024)
        assert vk.memory_allocated(0) == before[0]
        assert vk.memory_allocated(1) > before[1]

        side = vk.Stream(1)
        with vk.stream(side):
            assert (vk.current_device(), vk.current_stream(0)) == (1, vk.default_stream(0))
            event = side.record_event()
        assert (vk.current_device(), vk.current_stream(1)) == (0, vk.default_stream(1))
        vk.current_stream().wait_event(event)
        assert event.query()
        assert b.copy_(torch.full((1024,), 2.0).pin_memory(), non_blocking=True)[-1].item() == 2

        leaf = torch.ones(6, device="vk", requires_grad=True)
        leaf.to("vk:1").backward(b[:6])
        assert (leaf.grad.device.index, leaf.grad.tolist()) == (0, [2] * 6)

        file = io.BytesIO()
        torch.save([a, b], file)
        assert [x.device.index for x in torch.load(io.BytesIO(file.getvalue()))] == [0, 1]

        torch.manual_seed(7)
        vk.set_device("vk:1")
        assert vk.initial_seed() == 7
        vk.manual_seed(8)
        seen = []
        thread = threading.Thread(target=lambda: seen.extend([vk.current_device(), vk.initial_seed()]))
        thread.start()
        thread.join()
        assert seen == [0, 7]

    result = in_new_process(script, TORCH_VK_VISIBLE_DEVICES="0,0")
    is_software = torch.vk.get_device_properties().kind == "software"
    assert result.stderr.count("through the software driver") == is_software
