"""What the tests share: the comparison with the CPU, and op_db on top of it."""

from tests.support.compare import assert_close, assert_matches_cpu, counting, needs_dtype, noise, to_device
from tests.support.op_db import op_db_test

__all__ = ["assert_close", "assert_matches_cpu", "counting", "needs_dtype", "noise", "op_db_test", "to_device"]
