import pytest
import torch

import torch_vk  # noqa: F401

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="take every op_db dtype and sample, not a seeded few")


def pytest_generate_tests(metafunc):
    if cases := getattr(metafunc.function, "op_db_cases", None):
        metafunc.parametrize(("op", "dtype"), cases(metafunc.config.getoption("--full")))


@pytest.fixture(autouse=True)
def seeded_and_synchronized():
    """A validation message or an index error then fails the test that caused it."""
    torch.manual_seed(0)
    yield
    torch.vk.synchronize()
