"""Writes docs/operators.md from the results of a run of tests/op_db.

make test-full ARGS="tests/op_db --results=build/op_db.jsonl"
python scripts/operators_page.py build/op_db.jsonl
"""

import argparse
import collections
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Record = dict[str, Any]

COLUMNS = {
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
    "float16": "f16",
    "complex64": "c64",
    "complex128": "c128",
    "int64": "i64",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "u8",
    "bool": "bool",
}
PASSES, FAILS, NOT_RUN = "✓", "**✗**", "?"
TEST = re.compile(
    r"tests/op_db/\w+\.py::test_(entry|errors|gradcheck)\[(.+?)(?:-((?:b?float|complex|u?int|bool)\w*))?\]"
)

METHOD = """## What passing means

With the CPU fallback off, each call gives the CPU's results, gradients and written memory, the gaps of views included.
The calls are the entry's samples as they are, with gaps and with reversed strides; its `out=` and in-place forms; and
its reference inputs, which hold NaN, infinities and extreme values. Its error inputs must raise PyTorch's errors. In
float64 and complex128, up to eight samples must also pass `gradcheck` and `gradgradcheck` on the device.

Tolerances are those of `torch.testing`, and for a half type the CPU's float32 answer, rounded, is right too.
[tests/op_db/rules.py](../tests/op_db/rules.py) lists the entries that are judged otherwise, and why: sums in another
order, ties, and functions that magnify their input's rounding. Random entries are checked here for dtype and shape
only; their distributions have tests of their own.

An index out of range, or an integer divided by a zero that is on the device, raises at the next synchronization.
The 8-bit floats can be stored, moved and converted, and multiplied by `scaled_mm` with tensor-wise or row-wise scales.
That widens its first operand, and decodes the second as it reads it, as the int4 and int8 weight products do."""


class Run:
    """The mark of each entry in each dtype. Of two results of one test, the later counts."""

    def __init__(self, records: Iterable[Record]) -> None:
        latest = {match.groups(): record for record in records if (match := TEST.fullmatch(record["test"]))}
        entries = [record for record in latest.values() if "entries" in record]
        if not entries:
            raise SystemExit("The results hold no test of tests/op_db/test_entries.py.")
        if len({(record["device"], record["torch"], record["full"]) for record in entries}) > 1:
            raise SystemExit("The results mix devices, PyTorch versions, or full and sampled runs.")
        self.setting = entries[0]
        self.calls = sum(record.get("calls", 0) for record in entries)
        self.reasons = sorted({record["message"] for record in entries if record["outcome"] == "gap"})
        self.checks = collections.Counter((kind, record["outcome"]) for (kind, _, _), record in latest.items())
        self.marks: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for (kind, name, dtype), record in latest.items():
            if kind == "entry":
                self.marks[name] = dict.fromkeys(record.get("dtypes", ()), NOT_RUN) | self.marks[name]
                self.marks[name][dtype] = self.mark(record)
        for (_, name, dtype), record in latest.items():
            if record["outcome"] == "failed":
                self.marks[name][dtype or "float32"] = FAILS

    def mark(self, record: Record) -> str:
        if record["outcome"] == "gap":
            return str(self.reasons.index(record["message"]) + 1)
        return {"passed": PASSES, "failed": FAILS}.get(record["outcome"], NOT_RUN)


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def counts(run: Run) -> str:
    rows = []
    for dtype in COLUMNS:
        marks = [row[dtype] for row in run.marks.values() if dtype in row]
        gaps = sum(mark.isdigit() for mark in marks)
        rows.append([dtype, len(marks), marks.count(PASSES), gaps, marks.count(FAILS), marks.count(NOT_RUN)])
    header = ["dtype", "on the CPU", "pass on `vk`", "known gaps", "fail", "not run"]
    width = len(header) if any(row[-1] for row in rows) else -1
    return table(header[:width], (row[:width] for row in rows))


def page(run: Run, runs: int) -> str:
    setting, checks = run.setting, run.checks
    legend = [(PASSES, "passes"), *enumerate((f"a known gap: {reason}" for reason in run.reasons), 1)]
    legend += [(FAILS, "fails"), (NOT_RUN, "not run"), ("blank", "the CPU does not have it in this dtype either")]
    names = sorted(run.marks, key=lambda name: name.lstrip("_").lower())
    rows = ([f"`{name}`", *(run.marks[name].get(dtype, "") for dtype in COLUMNS)] for name in names)
    sections = [
        "# Operators",
        f"PyTorch {setting['torch'].partition('+')[0]} describes its operators in the {setting['entries']} entries of "
        f"`op_db`. This page shows which pass on {setting['device']},\nin "
        f"{'a run' if runs == 1 else f'{runs} runs (the later counting)'} of "
        f"{'all' if setting['full'] else 'a few'} of their samples that compared {run.calls:,} calls with the CPU. "
        f"Two commands write it:",
        '```sh\nmake test-full ARGS="tests/op_db --results=build/op_db.jsonl"\n'
        "python scripts/operators_page.py build/op_db.jsonl\n```",
        counts(run),
        f"Error inputs: {checks['errors', 'passed']} entries pass and {checks['errors', 'failed']} fail. "
        f"Gradient checks: {checks['gradcheck', 'passed']} pass and {checks['gradcheck', 'failed']} fail.",
        METHOD,
        "## Entries",
        table(["mark", "meaning"], legend),
        table(["entry", *COLUMNS.values()], rows),
    ]
    return "\n\n".join(sections) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+", help="what pytest's --results wrote")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "operators.md")
    arguments = parser.parse_args()
    lines = [line for path in arguments.results for line in path.read_text().splitlines(keepends=True)]
    # A run that was killed may have left half a line.
    run = Run(json.loads(line) for line in lines if line.endswith("\n"))
    arguments.output.write_text(page(run, len(arguments.results)), encoding="utf-8")
    print(counts(run))


if __name__ == "__main__":
    main()
