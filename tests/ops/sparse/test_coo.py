import copy
import io
import pickle

import pytest
import torch

from tests.backend.process import in_new_process
from tests.ops.sparse.support import assert_same, scattered
from tests.support import assert_close, counting, needs_dtype, noise

# The sizes, how many of them are sparse, and the number of entries.
FORMS = [((5, 7), 2, 60), ((4, 3, 2), 1, 9), ((3, 4, 5, 2), 3, 40), ((6,), 1, 1), ((4, 4), 2, 0), ((3, 0), 1, 4)]
FORMS += [((), 0, 3), ((2,), 0, 3), ((0, 3), 2, 0)]


def check_conversions(sparse):
    moved, dense = sparse.to("vk"), sparse.to_dense()
    with counting() as counts:
        assert_same(moved, sparse)
        assert_same(moved.cpu(), sparse, "cpu")
        assert_same(moved.coalesce(), sparse.coalesce())
        assert_close(moved.to_dense(), dense, exact=True)
        assert_same(dense.to("vk").to_sparse(), dense.to_sparse())
        if sparse.sparse_dim():
            assert_same(dense.to("vk").to_sparse(sparse.sparse_dim()), dense.to_sparse(sparse.sparse_dim()))
    assert counts["fallbacks"] == 0


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_conversions_of_each_form(form):
    check_conversions(scattered(*form))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.int64, torch.half, torch.double, torch.cfloat], ids=str
)
def test_conversions_of_each_dtype(dtype):
    needs_dtype(dtype)
    check_conversions(scattered(dtype=dtype))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_masking_and_the_gradient_of_to_dense(form):
    sparse, dense = scattered(*form), noise(*form[0])

    def gradient(device):
        leaf = sparse.to(device, copy=True).requires_grad_()
        return torch.autograd.grad(leaf.to_dense(), leaf, dense.to(device))[0]

    assert_same(dense.to("vk").sparse_mask(sparse.to("vk")), dense.sparse_mask(sparse))
    assert_same(gradient("vk"), gradient("cpu"))


def test_coalescing_positions_past_32_bits():
    sparse = scattered((2**30, 2**30), 2, 20)
    twice = torch.sparse_coo_tensor(sparse._indices().repeat(1, 2), sparse._values().repeat(2), sparse.shape)
    assert_same(twice.to("vk").coalesce(), twice.coalesce())


MAKERS = {
    "inferred sizes": lambda device: torch.sparse_coo_tensor([[0, 2], [1, 0]], [1.0, 2.0], device=device),
    "checked": lambda device: torch.sparse_coo_tensor(
        [[0, 2], [1, 0]], [1, 2], (3, 3), device=device, check_invariants=True, is_coalesced=True
    ),
    "sizes alone": lambda device: torch.sparse_coo_tensor(size=(2, 3), device=device),
    "zeros": lambda device: torch.zeros(2, 3, layout=torch.sparse_coo, device=device),
    "zeros_like": lambda device: torch.zeros_like(torch.eye(3, device=device).to_sparse(1)),
    "zero_": lambda device: torch.eye(3, device=device).to_sparse().zero_(),
    "dense_dim": lambda device: torch.eye(3, device=device).to_sparse(dense_dim=1),
    "another dtype": lambda device: torch.eye(3, device=device).to_sparse().half(),
    "resized": lambda device: torch.eye(3, device=device).to_sparse().sparse_resize_((4, 5), 2, 0),
}


@pytest.mark.parametrize("how", MAKERS)
def test_making(how):
    assert_same(MAKERS[how]("vk"), MAKERS[how]("cpu"))


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.load(io.BytesIO(file.getvalue()), **options)


COPIERS = {
    "clone": torch.clone,
    "deepcopy": copy.deepcopy,
    "pickle": lambda sparse: pickle.loads(pickle.dumps(sparse)),
    "save": saved_and_loaded,
    "map_location": lambda sparse: saved_and_loaded(sparse.cpu(), map_location="vk"),
    "copy_": lambda sparse: torch.zeros_like(sparse).copy_(sparse),
    "copy_ from the CPU": lambda sparse: torch.zeros_like(sparse).copy_(sparse.cpu()),
}


@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_is_the_same_and_has_its_own_memory(how):
    for sparse in (scattered(), scattered().coalesce()):
        moved = sparse.to("vk")
        copied = COPIERS[how](moved)
        moved._values().zero_()
        assert_same(copied, sparse)


def test_indices_and_values_need_a_coalesced_tensor():
    sparse = scattered()
    with pytest.raises(RuntimeError, match="coalesce"):
        sparse.to("vk").indices()
    assert_close(sparse.to("vk").coalesce().indices(), sparse.coalesce().indices())
    assert_close(sparse.to("vk").coalesce().values(), sparse.coalesce().values())


def test_printing():
    text = str(torch.tensor([[0, 1.5], [2, 0]], device="vk").to_sparse())
    assert all(part in text for part in ("[1.5000, 2.0000]", "device='vk:0'", "nnz=2", "torch.sparse_coo"))


def test_a_module_keeps_its_sparse_buffer_and_parameter():
    def make():
        module = torch.nn.Module()
        module.register_buffer("heads", scattered(dtype=torch.bool))
        module.weight = torch.nn.Parameter(scattered().coalesce())
        return module

    source, target = make(), make().to("vk")
    target.load_state_dict(source.state_dict())
    for name, tensor in copy.deepcopy(target).half().state_dict().items():
        assert_same(tensor, source.half().state_dict()[name])


def test_an_embedding_gives_a_sparse_gradient():
    def gradient(device):
        weight = torch.zeros(5, 3, device=device, requires_grad=True)
        torch.embedding(weight, torch.tensor([4, 1, 4, 0], device=device), 0, sparse=True).sum().backward()
        return weight.grad

    assert_same(gradient("vk"), gradient("cpu"))


def test_bad_indices_are_errors():
    with pytest.raises(IndexError):
        torch.sparse_coo_tensor([[0], [3]], [1.0], (3, 3), device="vk", check_invariants=False).to_dense().cpu()
    with pytest.raises(RuntimeError, match="found index 3"):
        torch.sparse_coo_tensor([[0], [3]], [1.0], (3, 3), device="vk", check_invariants=True)
    with pytest.raises(RuntimeError, match="is_coalesced"):
        torch.sparse_coo_tensor([[1, 0], [0, 0]], [1, 2], (3, 3), device="vk", check_invariants=True, is_coalesced=True)


def test_a_missing_operator_says_what_to_do():
    with pytest.raises(NotImplementedError, match=r"aten::sspaddmm.*sparse tensors.*to_dense"):
        torch.smm(scattered().to("vk"), torch.ones(7, 2, device="vk"))


UNCOMPARABLE = "new_", "normal_", "resize", "cpu", "cuda", "pin_memory"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_whatever_else_works_on_the_cpu_is_right_or_refused(layout):
    sparse, answered = scattered((4, 4), 2, 20).to_sparse(layout=layout), set()
    calls = {name: getattr(torch.Tensor, name) for name in dir(torch.Tensor) if hasattr(torch.ops.aten, name)}
    for name, call in calls.items():
        for arguments in [(), (1,), (0, 1), (0, 1, 2), ((1, 0),), (sparse,), (torch.ones(4, 4),)]:
            try:
                expected = call(sparse.clone(), *arguments)
            except Exception:
                continue
            if not isinstance(expected, torch.Tensor) or name.startswith(UNCOMPARABLE):
                continue
            if expected.dtype in (torch.float64, torch.complex128) and not torch.vk.get_device_properties().has_float64:
                continue
            try:
                actual = call(sparse.to("vk"), *[a.to("vk") if torch.is_tensor(a) else a for a in arguments])
            except NotImplementedError:
                continue
            answered.add(name)
            if expected.is_sparse and not expected.is_coalesced():  # Its entries are open.
                actual, expected = (x.cfloat().to_dense() for x in (actual, expected))
            assert_same(actual, expected, exact=False)
    assert {"t", "transpose", "select"} <= answered


def test_a_sparse_tensor_stays_on_its_own_device():
    def check():
        dense = torch.eye(2, device="vk:1")
        made = [dense.to_sparse(), (dense * 0).to_sparse(), torch.eye(2).to_sparse().to("vk:1")]
        made += [made[0].clone(), torch.zeros_like(made[0]), torch.sparse_coo_tensor(size=(2,), device="vk:1")]
        made += [torch.sparse_coo_tensor([[0, 0]], [1, 2], device="vk:1").coalesce(), made[0].to("vk:0").to("vk:1")]
        for sparse in made:
            assert sparse.device == sparse._values().device == sparse.to_dense().device == dense.device

    in_new_process(check, TORCH_VK_VISIBLE_DEVICES="0,0")
