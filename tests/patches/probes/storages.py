import io
import zipfile

import pytest
import torch


def swap_bytes_on_the_device():
    for dtype in (torch.uint8, torch.half, torch.float, torch.cfloat, torch.long):
        expected = torch.arange(48, dtype=torch.uint8)
        actual = expected.to("vk")
        for tensor in (expected, actual):
            tensor.untyped_storage().byteswap(dtype)
        assert actual.tolist() == expected.tolist()
    torch.empty(0, device="vk").untyped_storage().byteswap(torch.float)
    with pytest.raises(RuntimeError, match="not a multiple"):
        torch.ones(3, device="vk").untyped_storage().byteswap(torch.long)


def fetch_storages_for_archives():
    file = io.BytesIO()
    writer = torch._C.PyTorchFileWriter(file)
    writer.write_record("numbers", torch.arange(5, dtype=torch.uint8).to("vk").untyped_storage(), 5)
    writer.write_end_of_file()
    assert zipfile.ZipFile(file).read("archive/numbers") == bytes(range(5))
