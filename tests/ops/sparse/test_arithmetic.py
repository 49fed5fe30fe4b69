import pytest
import torch
import torch.nn.functional as F

from tests.ops.sparse.support import COO, CSR, check, matrix, scattered
from tests.support import assert_close, noise
from tests.support.memory import allocating_less_than

each_layout = pytest.mark.parametrize("layout", [COO, CSR], ids=str)


def whole(*shape):
    return noise(*shape, dtype=torch.int8).float()


@each_layout
@pytest.mark.parametrize("name", ["abs", "neg", "relu", "sign", "isnan", "tanh", "expm1_"])
def test_functions_of_one_tensor(name, layout):
    check(lambda x: getattr(x, name)(), matrix(layout), exact=False)


@each_layout
@pytest.mark.parametrize("count", [0, 12])
def test_sums_and_products_of_two(layout, count):
    a, b, dense = matrix(layout), matrix(layout, count=count), whole(5, 7)
    for pair in (a, b), (b, a), (dense, b):
        check(lambda x, y: x.add(y, alpha=-2), *pair)
        check(lambda x, y: x.add_(y), *pair)
        check(torch.mul, *pair)
    check(lambda x: x * 3, b)


def test_uncoalesced_and_hybrid_operands_with_their_gradients():
    a, b, dense = scattered((4, 3, 2), 2, 9), scattered((4, 3, 2), 2, 7), whole(4, 3, 2)
    check(torch.sub, a, b)
    check(lambda a, b: (a * b).to_dense(), a, b)  # The CPU keeps zeros where only one has an entry.
    check(torch.add, dense, b)
    check(torch.mul, a.coalesce(), b.coalesce(), gradients=True)
    check(torch.Tensor.sparse_mask, a.coalesce(), b)
    check(lambda x: x.sparse_mask(b.to(x.device)), a.coalesce(), gradients=True)


def test_a_tensor_times_one_of_no_dimensions():
    number, sparse = torch.tensor(3.0), matrix(COO)
    for pair in (number, sparse), (number.to_sparse(), sparse), (number.to_sparse(), whole(2, 2)):
        check(torch.mul, *pair)
        check(torch.mul, *pair[::-1])


@pytest.mark.parametrize("dims", [[0], [1], [2], [0, 1], [0, 2], [0, 1, 2]], ids=str)
def test_sums_along_dimensions(dims):
    check(lambda x: torch.sparse.sum(x, dims), scattered((4, 3, 2), 2, 9).coalesce(), gradients=True)


@pytest.mark.parametrize("dims", [[0], [-1], [0, 1]], ids=str)
def test_reductions_of_compressed_rows(dims):
    check(lambda x: x.sum(dims, keepdim=True), matrix(CSR))
    check(lambda x: torch._sparse_csr_prod(x, dims, keepdim=True), matrix(CSR, count=5))


@pytest.mark.parametrize("function", [torch.sparse.softmax, torch.sparse.log_softmax])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_softmax(function, dim):
    check(lambda x: function(x, dim), scattered((4, 3, 2), 2, 9).coalesce() / 4, gradients=True, exact=False)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_selecting(dim):
    check(lambda x, index: x.index_select(dim, index), scattered((4, 3, 2), 2, 9), torch.tensor([1, 0, 1]))
    with pytest.raises(IndexError):
        scattered((4, 3, 2), 2, 9).vk().index_select(dim, torch.tensor([4]).vk()).cpu()


def test_mismatches_are_errors():
    a = matrix(COO).vk()
    for other, message in (matrix(COO, (5, 8)).vk(), "same size"), (matrix(COO), "same device"):
        with pytest.raises(RuntimeError, match=message):
            a + other


@pytest.mark.parametrize("bags", [False, True])
@pytest.mark.parametrize("optimizer", ["SGD", "Adagrad", "SparseAdam"])
def test_an_embedding_trains_with_sparse_gradients(optimizer, bags):
    weight, batches = noise(20, 4), torch.randint(20, (3, 2, 5))

    def train(device):
        kind = torch.nn.EmbeddingBag if bags else torch.nn.Embedding
        table = kind.from_pretrained(weight.clone(), freeze=False, sparse=True).to(device)
        update = getattr(torch.optim, optimizer)(
            table.parameters(), lr=0.1, **{"momentum": 0.5} if optimizer == "SGD" else {}
        )
        for batch in batches.to(device):
            update.zero_grad()
            for half in batch.split(1):
                table(half).square().sum().backward()
            assert table.weight.grad.is_sparse
            update.step()
        return table.weight

    assert_close(train("vk"), train("cpu"), sums=True)


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@pytest.mark.parametrize("padding", [None, 3])
def test_the_sparse_gradient_of_bags(mode, weighted, padding):
    indices, offsets = torch.tensor([3, 1, 3, 3, 0, 4, 1]), torch.tensor([0, 2, 2, 4])
    inputs = noise(5, 2), indices, offsets, noise(7)

    def gradient(weight, indices, offsets, factors):
        options = {"mode": mode, "padding_idx": padding, "per_sample_weights": factors if weighted else None}
        bags = F.embedding_bag(indices, weight.requires_grad_(), offsets, sparse=True, **options)
        return torch.autograd.grad(bags.square().sum(), weight)[0]

    check(gradient, *inputs, exact=False)


def test_a_sparse_step_copies_no_table():
    table, rows = torch.zeros(1 << 16, 16, device="vk"), scattered((1 << 16, 16), 1, 10).vk()
    with allocating_less_than(table.nbytes / 10):
        table.add_(rows, alpha=-0.1)
