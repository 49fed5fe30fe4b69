"""Living in a process: CPU programs, fork, Ctrl-C, exit and the kernel cache."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

import torch_vk
from tests.backend.process import in_new_process


def test_a_cpu_program_behaves_as_before_and_opens_no_device(tmp_path):
    def script(folder):
        import torch.distributed as distributed

        torch.manual_seed(0)
        distributed.init_process_group(init_method=f"file://{folder}/store", rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.Adam(model.parameters())
        with torch.profiler.profile() as profiler, torch.random.fork_rng():
            for batch in torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4, num_workers=1):
                assert not batch.is_pinned()
                model(batch).sum().backward()
                optimizer.step()
        assert "aten::addmm" in profiler.key_averages().table()
        distributed.all_gather_object([None], "anything")
        distributed.barrier()
        distributed.destroy_process_group()
        assert not torch.vk.is_initialized()

    in_new_process(script, str(tmp_path))


def test_backward_works_in_a_child_forked_after_a_backward():
    def script():
        import os
        import threading

        from torch.utils.checkpoint import checkpoint

        @torch.enable_grad()
        def train(device="cpu"):
            x = torch.ones(2, device=device, requires_grad=True)
            checkpoint(lambda x: 3 * x.cpu(), x, use_reentrant=True).sum().backward()
            assert x.grad.tolist() == [3, 3]

        def in_child(function):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            else:
                function()
                os._exit(0)

        def open_the_device_during_a_backward():
            x, other = torch.ones(1, requires_grad=True), threading.Thread(target=train, args=["vk:1"])
            x.register_hook(lambda _: (other.start(), train("vk:0"), other.join())[-1])
            x.backward()

        in_child(lambda: (torch.ones(1).pin_memory(), train(), in_child(train), train("vk:1")))
        torch.ones(1, requires_grad=True).backward()
        assert "libvulkan" not in open("/proc/self/maps").read()  # noqa: SIM115
        in_child(lambda: (train("vk"), in_child(train)))
        in_child(train)
        open_the_device_during_a_backward()
        in_child(train)

    result = in_new_process(script, TORCH_VK_VISIBLE_DEVICES="0,0", CUDA_VISIBLE_DEVICES="")
    assert "Traceback" not in result.stderr


def test_a_forked_child_can_use_the_device_only_if_its_parent_has_not():
    def script():
        import os

        def in_child(function):
            if child := os.fork():
                return os.waitpid(child, 0)
            try:
                print(function(), flush=True)
            except RuntimeError as error:
                print(str(error).splitlines()[0], flush=True)
            os._exit(0)

        torch.manual_seed(0)
        in_child(lambda: torch.ones(2, device="vk").tolist())
        inherited = [torch.ones(2, device="vk"), torch.ones(2, pin_memory=True), torch.vk.Event(enable_timing=True)]
        inherited[2].record()
        in_child(lambda: inherited[0].tolist())
        in_child(inherited[2].synchronize)
        in_child(lambda: (inherited.clear(), torch.manual_seed(1), torch.ones(2).sum().item())[-1])
        print(inherited[0].tolist())

    early, tensor, event, on_cpu, parent = in_new_process(script).stdout.splitlines()
    assert (early, on_cpu, parent) == ("[1.0, 1.0]", "2.0", "[1.0, 1.0]")
    assert '"spawn"' in tensor
    assert '"spawn"' in event


def test_ctrl_c_ends_a_wait_and_exit_with_work_in_flight_is_clean():
    def script():
        import signal

        def interrupted_early(x):
            """Whether the interrupt arrived while the device was still at work."""
            products = [x @ x for _ in range(8)]
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                torch.vk.synchronize()
                signal.pause()
            except KeyboardInterrupt:
                early = not torch.vk.current_stream().query()
            assert products[-1][0, 0].item() == len(x)
            return early

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Grows the work until it outlasts a slice of the wait, on any device.
        assert any(interrupted_early(torch.ones(2**power, 2**power, device="vk")) for power in range(7, 15))
        torch.ones(1 << 22, device="vk").add_(1)
        torch.vk.current_stream().query()

    in_new_process(script)


def test_a_second_process_compiles_only_what_was_damaged(tmp_path):
    def script():
        import json

        x = torch.ones(3, 5, device="vk")
        print(json.dumps([(x + x).t().contiguous().tolist(), torch.vk.stats()["compiles"]]))

    def run():
        return json.loads(in_new_process(script, TORCH_VK_CACHE_DIR=tmp_path).stdout)

    first = run()
    assert first[1] > 2
    assert run() == [first[0], 0]
    truncated, corrupt, *_ = tmp_path.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:-100])
    corrupt.write_bytes(corrupt.read_bytes()[:-1000] + bytes(range(100)) * 10)
    assert run() == [first[0], 2]


def test_a_hundred_new_batch_sizes_and_scalars_compile_a_handful_of_kernels(tmp_path):
    def script():
        from torch import nn

        model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8)).vk()

        def step(size):
            prediction = model(torch.randn(size, 16).vk() * (1 + size / 100))
            (prediction - size / 7).square().mean().backward()
            torch.optim.SGD(model.parameters(), lr=0.01 / size).step()

        step(64)
        step(64)
        warm = torch.vk.stats()["compiles"]
        for size in range(65, 165):
            step(size)
        print(torch.vk.stats()["compiles"] - warm)

    assert int(in_new_process(script, TORCH_VK_CACHE_DIR=tmp_path).stdout) <= 5


def test_the_variable_turns_the_fallback_on():
    def script():
        assert torch.vk.is_fallback_enabled()

    in_new_process(script, PYTORCH_ENABLE_VK_FALLBACK=1)


@pytest.mark.parametrize(("adapter", "complains"), [("0", False), ("99", True)])
def test_the_clock_keepers_program_makes_devices_until_its_input_ends(adapter, complains):
    program = Path(torch_vk.__file__).with_name("torch-vk-clock")
    result = subprocess.run([program, adapter, "0"], input="..", capture_output=True, text=True, timeout=60)
    assert ("torch-vk-clock:" in result.stderr) == complains, result.stderr
