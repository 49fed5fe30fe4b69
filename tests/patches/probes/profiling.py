import warnings
from unittest import mock

import torch


def say_that_windows_profiles_lack_kernels():
    profile = torch.autograd.profiler.profile(use_device="vk", use_kineto=True)
    with warnings.catch_warnings(record=True) as caught, mock.patch("sys.platform", "win32"):
        warnings.simplefilter("always")
        with profile:
            pass
    assert any('no "vk" kernels' in str(each.message) for each in caught)
