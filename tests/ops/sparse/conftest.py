import warnings

import pytest


@pytest.fixture(autouse=True)
def without_notices_of_beta():
    warnings.filterwarnings("ignore", "Sparse")
