"""What `torch.cuda` tells the code that is not to believe in a CUDA device, even beside a real one."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0
