"""Lengths and layouts that op_db's small samples do not reach."""

import pytest
import torch
from torch import fft

from tests.support import assert_matches_cpu, counting, needs_dtype, noise

# Each radix, all of them at once, several passes, and primes on both sides of a group's capacity.
LENGTHS = [1, 2, 3, 5, 7, 8, 11, 64, 97, 840, 1024, 2048, 4096, 4099, 6000, 3**8, 2 * 4099]


def relative_error(actual, expected):
    return ((actual.cpu() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 6e-7), (torch.float64, 2e-15)], ids=str)
def test_any_length_has_the_accuracy_of_its_dtype(dtype, bound):
    needs_dtype(dtype)
    for length in LENGTHS:
        z, x = noise(3, length, dtype=dtype.to_complex()), noise(3, length, dtype=dtype)
        half = z[:, : length // 2 + 1]
        for transform, signal in ((fft.fft, z), (fft.ifft, z), (fft.rfft, x), (fft.irfft, half)):
            expected = transform(signal.to(torch.cdouble if signal.is_complex() else torch.double), length)
            assert relative_error(transform(signal.to("vk"), length), expected) < bound, (transform, length)


def test_three_passes(request):
    length = 2**20 if request.config.getoption("--full") else 2**12 * 3 * 7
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
