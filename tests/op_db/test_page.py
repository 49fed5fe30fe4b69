import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "operators_page.py"


def test_the_page_marks_what_the_results_say(tmp_path):
    setting = {"device": "GPU", "torch": "2.11.0+cpu", "full": True, "entries": 2, "message": "", "calls": 5}
    dtypes = ["float32", "float64", "bfloat16"]
    results = [
        ("test_entry[nearest-exact-float32]", "passed", {"dtypes": dtypes}),
        ("test_entry[nearest-exact-float64]", "passed", {"dtypes": dtypes}),
        ("test_gradcheck[nearest-exact-float64]", "failed", {}),
        ("test_entry[svd-float32]", "gap", {"dtypes": dtypes[:1], "message": "runs on the CPU"}),
    ]
    lines = [setting | rest | {"test": f"tests/op_db/t.py::{test}", "outcome": how} for test, how, rest in results]
    (tmp_path / "results").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"test": "cut of')
    subprocess.run([sys.executable, SCRIPT, tmp_path / "results", "--output", tmp_path / "page"], check=True)
    page = (tmp_path / "page").read_text(encoding="utf-8")
    assert "| `nearest-exact` | ✓ | **✗** | ? |  |" in page
    assert "| `svd` | 1 |  |" in page
    assert "| 1 | a known gap: runs on the CPU |" in page
    assert "| float32 | 2 | 1 | 1 | 0 | 0 |" in page
