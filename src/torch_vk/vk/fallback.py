"""The switch and the accounts of the CPU fallback, which runs operators that have no "vk" kernel."""

from dataclasses import dataclass

from torch_vk.vk._utils import native


@dataclass(frozen=True)
class FallbackStats:
    """What one operator has cost on the CPU. The time includes the copies, which go both ways."""

    calls: int
    seconds: float
    bytes_copied: int


def is_fallback_enabled() -> bool:
    """Whether an operator with no kernel runs on the CPU instead of raising `NotImplementedError`."""
    return bool(native.fallback_enabled())


class set_fallback_enabled:
    """Turns the fallback on or off for all threads: for good as a call, for a block as a context."""

    def __init__(self, enabled: bool) -> None:
        self._previous = is_fallback_enabled()
        native.set_fallback_enabled(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        native.set_fallback_enabled(self._previous)


def fallback_stats() -> dict[str, FallbackStats]:
    """The cost of each operator that has fallen back, slowest first."""
    stats = {
        name: FallbackStats(calls, nanoseconds / 1e9, bytes_copied)
        for name, (calls, nanoseconds, bytes_copied) in native.fallback_stats().items()
    }
    return dict(sorted(stats.items(), key=lambda item: -item[1].seconds))


def reset_fallback_stats() -> None:
    """Empties `fallback_stats` and `fallback_report`."""
    native.reset_fallback_stats()


def fallback_report() -> str:
    """`fallback_stats` as a table to print."""
    stats = fallback_stats()
    if not stats:
        return "No operator has fallen back to the CPU."
    width = max(len(name) for name in ("operator", *stats))
    lines = [f"{'operator':<{width}} {'calls':>9} {'time, ms':>12} {'bytes copied':>16}"]
    for name, cost in stats.items():
        lines.append(f"{name:<{width}} {cost.calls:>9,} {cost.seconds * 1e3:>12,.2f} {cost.bytes_copied:>16,}")
    return "\n".join(lines)
