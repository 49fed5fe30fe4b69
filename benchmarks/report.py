"""Turns runs of `speed.py --json FILE` into the table and the chart of docs/performance.md.

    python report.py FILE [FILE ...] [--chart speed.svg]

A case that is in several runs counts with its geometric mean.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

Groups = dict[str, dict[str, float]]


def read_groups(paths: list[Path]) -> Groups:
    runs: dict[str, list[float]] = defaultdict(list)
    for path in paths:
        for name, ratio in json.loads(path.read_text())["ratios"].items():
            runs[name].append(ratio)
    groups: Groups = defaultdict(dict)
    for name, ratios in runs.items():
        group, case = name.split("/")
        groups[group][case] = statistics.geometric_mean(ratios)
    return dict(sorted(groups.items(), key=lambda item: -mean(item[1])))


def mean(cases: dict[str, float]) -> float:
    """Zero if a case failed, as in speed.py."""
    return statistics.geometric_mean(cases.values()) if min(cases.values()) else 0.0


def print_table(groups: Groups) -> None:
    print("| group | cases | geometric mean | worst case | best case |\n" + "|---" * 5 + "|")
    for group, cases in groups.items():
        worst, best = min(cases, key=cases.__getitem__), max(cases, key=cases.__getitem__)
        print(
            f"| {group} | {len(cases)} | **{mean(cases):.2f}** "
            f"| {cases[worst]:.2f}, {worst} | {cases[best]:.2f}, {best} |"
        )


def draw_chart(groups: Groups, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    rows = range(len(groups))
    means = [mean(cases) for cases in groups.values()]
    colors = ["#7fb98b" if value >= 1 else "#e3a17f" for value in means]
    axes.barh(rows, [value - 1 for value in means], left=1, height=0.6, color=colors)
    for row, cases in enumerate(groups.values()):
        axes.plot(list(cases.values()), [row] * len(cases), "o", color="#333333", markersize=3)
    axes.axvline(1, color="#333333", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(rows, list(groups))
    axes.invert_yaxis()
    axes.set_xlabel("CUDA's time over ours. Bars: geometric means. Dots: cases. Right of 1, torch-vk is faster.")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "torch-vk"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    groups = read_groups(args.files)
    print_table(groups)
    if args.chart:
        draw_chart(groups, args.chart)


if __name__ == "__main__":
    main()
