"""Lengths and layouts that op_db's small samples do not reach."""

import numpy as np
import pytest
import torch
from torch import fft

from tests.support import assert_matches_cpu, counting, needs_dtype, noise

# Each radix, all of them at once, several passes, and primes on both sides of a group's capacity.
LENGTHS = [1, 2, 3, 5, 7, 8, 11, 64, 97, 127, 131, 840, 1024, 2048, 4096, 4099, 6000, 3**8, 2 * 4099]
# The most butterflies for a thread, of each odd radix.
LENGTHS += [2025, 2000, 2016, 2**13]
# Primes without butterflies: after other stages, after each other, and in several passes.
LENGTHS += [8 * 61, 17 * 19, 2 * 1001, 11**3, 127 * 113, 4 * 31**2]


def relative_error(actual, expected):
    return ((actual.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 6e-7), (torch.float64, 2e-15)], ids=str)
def test_any_length_has_the_accuracy_of_its_dtype(dtype, bound):
    needs_dtype(dtype)
    for length in LENGTHS:
        z, x = noise(3, length, dtype=dtype.to_complex()), noise(3, length, dtype=dtype)
        half = z[:, : length // 2 + 1]
        for name, signal in (("fft", z), ("ifft", z), ("rfft", x), ("irfft", half)):
            # NumPy judges, as MKL's own error passes the bound at some lengths.
            wide = signal.to(torch.cdouble if signal.is_complex() else torch.double)
            expected = torch.from_numpy(getattr(np.fft, name)(wide.numpy(), length))
            assert relative_error(getattr(fft, name)(signal.to("vk"), length), expected) < bound, (name, length)


def test_three_passes(request):
    length = 2**21 if request.config.getoption("--full") else 2**14 * 3 * 7
    z = noise(length, dtype=torch.cfloat)
    assert relative_error(fft.fft(z.to("vk")), fft.fft(z.cdouble())) < 6e-7


def test_a_prime_length_takes_a_few_dispatches():
    z = noise(10007, dtype=torch.cfloat).to("vk")
    with counting() as counts:
        fft.fft(z)
    assert counts["dispatches"] <= 10  # The chirp, and three transforms of up to three passes.


@pytest.mark.parametrize("dim", [0, 2, (0, 3), (4, 1, 2)], ids=str)
def test_any_dimensions_and_strides(dim):
    x = noise(4, 7, 13, 5, 12).permute(3, 0, 4, 1, 2)[1:, ::2, 1:, :6, ::2].requires_grad_()
    assert_matches_cpu(lambda x: fft.irfftn(fft.rfftn(x, dim=dim) * 1j, dim=dim), x, sums=True)
    assert_matches_cpu(lambda x: fft.fftn(x, dim=dim, norm="ortho"), x, sums=True)


def test_long_strided_signals():
    assert_matches_cpu(lambda z: fft.fft(z, dim=0), noise(4200, 3, dtype=torch.cfloat), sums=True)


@pytest.mark.parametrize("length", [2**14, 2 * 3**8, 44100])
def test_long_real_signals(length):
    x = noise(2, length, 3)
    for transform in fft.rfft, fft.ihfft:
        assert_matches_cpu(transform, x, dim=1, norm="ortho", sums=True)
        assert_matches_cpu(transform, x.mT.contiguous()[:, 1:], sums=True)


def test_many_short_signals():
    assert_matches_cpu(fft.rfft, noise(3001, 6), sums=True)


def test_a_spectrogram_inverts():
    def round_trip(x, window):
        spectrogram = torch.stft(x, 400, 160, window=window, return_complex=True)
        return spectrogram, torch.istft(spectrogram, 400, 160, window=window, length=x.shape[-1])

    assert_matches_cpu(round_trip, noise(2, 3200).requires_grad_(), torch.hann_window(400), sums=True)


def test_too_few_frequencies_are_refused():
    with pytest.raises(RuntimeError, match="cannot make a signal of length 10 from 3 frequencies"):
        torch._fft_c2r(noise(3, dtype=torch.cfloat).to("vk"), [0], 0, 10)
