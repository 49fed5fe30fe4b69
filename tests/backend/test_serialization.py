import copy
import io
import pickle

import pytest
import torch
from torch import nn

from tests.backend.process import in_new_process
from tests.support import assert_close, noise


def reloaded(value, *, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def tied_model():
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7), nn.BatchNorm1d(7))
    model[1].weight = model[0].weight
    return model.vk()


@pytest.mark.parametrize(
    "duplicate", [lambda x: reloaded(x, weights_only=True), lambda x: reloaded(x, zipped=False), copy.deepcopy]
)
def test_a_duplicate_keeps_the_device_and_shared_storage(duplicate):
    expected = torch.randn(4, 6)
    base = expected.vk()
    whole, part, empty = duplicate([base, base[1:, ::2].t(), torch.empty(0, 3).vk()])
    assert whole.device == part.device == empty.device == base.device
    part.add_(10)
    assert_close(base, expected)
    expected[1:, ::2] += 10
    assert_close(whole, expected)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.int64, torch.bfloat16, torch.double, torch.cfloat])
def test_every_kind_of_dtype_is_saved_exactly(dtype):
    expected = noise(3, 5, dtype=dtype)
    assert_close(reloaded(expected.vk().conj()), expected.conj(), exact=True)


@pytest.mark.parametrize(
    ("saved", "location", "loaded"),
    [
        ("vk", "cpu", "cpu"),
        ("vk", {"vk:0": "cpu"}, "cpu"),
        ("cpu", "vk", "vk"),
        ("cpu", torch.device("vk", 0), "vk"),
        ("cpu", lambda storage, _: storage.vk(), "vk"),
    ],
)
def test_map_location(saved, location, loaded):
    x = reloaded(torch.arange(5).to(saved), map_location=location)
    assert (x.device.type, x.tolist()) == (loaded, [0, 1, 2, 3, 4])


def test_a_mapped_file_loads_to_the_device(tmp_path):
    torch.save(torch.arange(5).vk(), tmp_path / "x.pt")
    x = torch.load(tmp_path / "x.pt", mmap=True)
    assert (x.is_vk, x.tolist()) == (True, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    "duplicate", [lambda x: reloaded(x, weights_only=False), lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy]
)
def test_a_duplicate_module_keeps_tied_weights_and_is_independent(duplicate):
    model = tied_model()
    expected = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    twin = duplicate(model)
    nn.init.zeros_(model[0].weight)
    assert twin[0].weight is twin[1].weight
    for name, tensor in twin.state_dict().items():
        assert tensor.is_vk
        assert_close(tensor, expected[name], exact=True)


def test_a_checkpoint_opens_on_the_cpu_without_torch_vk(tmp_path):
    def script(path, expected):
        state = torch.load(path, map_location="cpu")
        assert not hasattr(torch, "vk")
        assert state["0.weight"].tolist() == expected
        assert state["0.weight"].data_ptr() == state["1.weight"].data_ptr()

    model, path = tied_model(), str(tmp_path / "model.pt")
    torch.save(model.state_dict() | {"rng": torch.vk.get_rng_state()}, path)
    in_new_process(script, path, model[0].weight.tolist(), imports="torch", TORCH_DEVICE_BACKEND_AUTOLOAD=0)


def test_safetensors_saves_device_tensors_and_tied_models(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    expected = {"a": noise(3, 5), "b": noise(7, dtype=torch.bfloat16)}
    safetensors.save_file({name: x.vk() for name, x in expected.items()}, tmp_path / "tensors")
    torch.testing.assert_close(safetensors.load_file(tmp_path / "tensors"), expected, rtol=0, atol=0)
    model, twin = tied_model(), tied_model()
    safetensors.save_model(model, tmp_path / "model")
    safetensors.load_model(twin, tmp_path / "model")
    assert twin[1].weight.tolist() == model[0].weight.tolist()
