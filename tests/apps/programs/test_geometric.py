import copy

import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, PrefetchLoader
from torch_geometric.nn import GAT, global_max_pool

from tests.apps.watch import watching


def test_training_from_a_prefetching_loader():
    def gradients(device, loader):
        model = copy.deepcopy(start).to(torch_geometric.device(device))
        with watching(GAT) as seen:
            for batch in loader:
                global_max_pool(model(batch.x, batch.edge_index), batch.batch).square().sum().backward()
        return seen, [parameter.grad.cpu() for parameter in model.parameters()]

    start = GAT(4, 8, num_layers=2)
    graphs = DataLoader([Data(torch.randn(5, 4), torch.randint(5, (2, 9))) for _ in range(4)], batch_size=2)
    (on_cpu, expected), (on_vk, actual) = gradients("cpu", graphs), gradients("auto", PrefetchLoader(graphs))
    assert (on_cpu, on_vk) == ({("cpu", torch.float32)}, {("vk", torch.float32)})
    torch.testing.assert_close(actual, expected)
