"""What the tests share: the comparison with the CPU."""

from tests.support.compare import (
    assert_close,
    assert_matches_cpu,
    counting,
    matmul_precision,
    needs_dtype,
    noise,
    to_device,
)

__all__ = ["assert_close", "assert_matches_cpu", "counting", "matmul_precision", "needs_dtype", "noise", "to_device"]
