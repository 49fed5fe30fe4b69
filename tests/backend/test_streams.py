"""Streams, events, pinned memory and asynchronous copies."""

import threading

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.support import counting

SIZE = 1 << 18
ROUNDS = 20


def count_up(x):
    """Enough dependent work that a stream which failed to wait for it would see a smaller number."""
    for _ in range(ROUNDS):
        x.add_(1)
    return x


def is_all(x, value):
    return bool((x.cpu() == value).all())


def test_the_current_stream_is_set_for_a_block_and_for_one_thread():
    side, seen = torch.vk.Stream(), []
    assert torch.vk.current_stream() == torch.vk.default_stream() != side
    with torch.vk.stream(side), torch.vk.stream(None):
        assert torch.vk.current_stream() == torch.accelerator.current_stream() == side
        assert isinstance(torch.vk.current_stream(), torch.vk.Stream)
        thread = threading.Thread(target=lambda: seen.append(torch.vk.current_stream()))
        thread.start()
        thread.join()
    assert seen == [torch.vk.default_stream()] == [torch.vk.current_stream()]
    torch.vk.set_stream(side)
    assert torch.vk.current_stream() == side
    torch.vk.set_stream(torch.vk.default_stream())


def test_a_chain_through_many_streams_runs_in_order():
    x, previous = torch.zeros(SIZE, device="vk"), torch.vk.current_stream()
    streams = [torch.vk.Stream() for _ in range(6)]  # More than there are queues.
    for stream in streams:
        stream.wait_stream(previous)
        with stream:
            count_up(x)
        previous = stream
    torch.vk.current_stream().wait_stream(previous)
    assert is_all(x, ROUNDS * len(streams))


def test_an_event_orders_another_stream_and_the_host():
    side, event = torch.vk.Stream(), torch.vk.Event()
    assert event.query()
    x = count_up(torch.zeros(SIZE, device="vk"))
    assert isinstance(torch.vk.current_stream().record_event(event), torch.vk.Event)
    event.wait(side)
    with side:
        y = x + 1
        assert is_all(y, ROUNDS + 1)
    event.synchronize()
    assert (event.query(), side.query()) == (True, True)


@pytest.mark.parametrize("synchronize", [torch.vk.synchronize, torch.accelerator.synchronize])
def test_synchronizing_a_device_runs_the_work_of_every_stream(synchronize):
    with torch.vk.Stream() as side:
        torch.zeros(SIZE, device="vk")
    with counting() as counts:
        synchronize()
    assert (counts["submits"] > 0, side.query()) == (True, True)


def test_polling_a_stream_gets_its_work_run():
    x = torch.zeros(8, device="vk").add_(1)
    while not torch.vk.current_stream().query():
        pass
    assert is_all(x, 1)


def test_elapsed_times_are_positive_and_add_up():
    x, events = torch.zeros(SIZE, device="vk"), [torch.vk.Event(enable_timing=True) for _ in range(3)]
    for event in events * 2:  # The second record replaces the first.
        count_up(x)
        event.record()
    first, second, third = events
    third.synchronize()
    assert first.elapsed_time(second) > 0 > third.elapsed_time(second)
    assert first.elapsed_time(second) + second.elapsed_time(third) == pytest.approx(first.elapsed_time(third))


def test_elapsed_time_needs_two_recorded_events_with_timing():
    timed, untimed, unrecorded = torch.vk.Event(True), torch.vk.Event(), torch.vk.Event(True)
    timed.record()
    untimed.record()
    torch.vk.synchronize()
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        timed.elapsed_time(untimed)
    with pytest.raises((RuntimeError, ValueError), match="recorded"):
        timed.elapsed_time(unrecorded)


@pytest.mark.parametrize("recorded", [False, True])
def test_record_stream_delays_the_reuse_of_memory(recorded):
    side = torch.vk.Stream()
    torch.vk.empty_cache()
    x = torch.full((SIZE,), 5.0, device="vk")
    address = x.data_ptr()
    if recorded:
        side.wait_stream(torch.vk.current_stream())
        with side:
            y = x + 1  # Not yet submitted, so certainly unfinished below.
        x.record_stream(side)
    del x
    overwriting = torch.zeros(SIZE, device="vk")
    assert (overwriting.data_ptr() == address) != recorded
    if recorded:
        torch.vk.synchronize()
        assert is_all(y, 6)


def test_backward_runs_on_the_forward_stream_and_rejoins_the_caller():
    side, seen = torch.vk.Stream(), []
    x = torch.ones(SIZE, device="vk", requires_grad=True)
    side.wait_stream(torch.vk.current_stream())
    with side:
        y = x + x
    y.register_hook(lambda _: seen.append(torch.vk.current_stream()))
    torch.vk.current_stream().wait_stream(side)
    y.backward(count_up(torch.zeros(SIZE, device="vk")))
    assert seen == [side]
    assert is_all(x.grad, 2 * ROUNDS)


def test_threads_on_their_own_and_on_shared_streams_get_right_results():
    results, shared = [], torch.vk.Stream()

    def work(index):
        with torch.vk.stream(shared if index % 2 else torch.vk.Stream()):
            x = count_up(torch.full((1000,), index).vk())
            results.append(is_all(x, index + ROUNDS))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 8


def test_pinning():
    x = torch.arange(100)
    pinned = x.pin_memory()
    assert (x.is_pinned(), pinned.is_pinned(), pinned[50:].is_pinned()) == (False, True, True)
    assert torch.equal(x, pinned)
    assert pinned.pin_memory() is pinned
    assert x.untyped_storage().pin_memory("vk").is_pinned("vk")


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="beside a CUDA device, PyTorch's factories pin for that")
def test_factories_and_non_blocking_downloads_pin_their_results():
    assert torch.empty(3, pin_memory=True).is_pinned()
    assert torch.ones(3).vk().to("cpu", non_blocking=True).is_pinned()


@pytest.mark.parametrize("size", [100, SIZE], ids=["on the stream", "on the copy queues"])
def test_non_blocking_copies_keep_their_place_in_the_stream(size):
    source, first, second = (torch.full((size,), 100.0).pin_memory() for _ in range(3))
    with torch.vk.Stream() as side:
        x = count_up(torch.zeros(size, device="vk"))
        first.copy_(x, non_blocking=True)
        x.copy_(source, non_blocking=True)
        second.copy_(count_up(x), non_blocking=True)
        x.zero_()
    side.synchronize()
    assert is_all(first, ROUNDS)
    assert is_all(second, 100 + ROUNDS)


@pytest.mark.parametrize(("pinned", "size"), [(False, 50), (True, 50), (True, SIZE)])
def test_a_non_blocking_upload_survives_the_release_of_its_source(pinned, size):
    def on_host(value):
        x = torch.full((size,), value, dtype=torch.int32)
        return x.pin_memory() if pinned else x

    count_up(torch.zeros(SIZE, device="vk"))
    uploads = []
    for value in range(24):
        uploads.append(on_host(value).to("vk", non_blocking=True))
        on_host(-1)
    assert all(is_all(upload, value) for value, upload in enumerate(uploads))


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_data_loader_with_workers_pins_its_batches():
    data = torch.arange(64.0).view(16, 4)
    on_device = [data.vk()]  # The workers are forked with the device in use.
    for (batch,) in DataLoader(TensorDataset(data), batch_size=4, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        on_device.append(batch.to("vk", non_blocking=True))
    assert torch.equal(torch.cat([x.cpu() for x in on_device[1:]]), data)
