"""Each method on each survey, as a Markdown table with 95% intervals over test respondents.

python benchmarks/surveys.py runs/table ost.csv sd.csv --options "--data.train_samples 200"

A cell that has finished is not run again.
"""

import argparse
import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import fedmental
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.formatting import span

METHODS = ["zero-shot", "few-shot", "lora", "fedavg", "split", "ft-transformer"]


def run_cell(folder: Path, method: str, path: str, options: list[str]) -> dict[str, Any]:
    """Run one method on one survey unless it has finished, and return its result."""
    if not (folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        arguments = [*options, f"--data.path={path}", "--wandb.mode=disabled"]
        fedmental.run(f"surveys/{method}", arguments, out=folder)
    return json.loads((folder / "result.json").read_text())


def main() -> None:
    """Print a row for each survey and method, and each survey's constant answer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--options", type=shlex.split, default=[])
    given = parser.parse_args()
    print("| Survey | Method | ANLS | 95% interval | Accuracy | Macro-F1 |\n" + "|---" * 6 + "|")
    for path in given.paths:
        for method in given.methods:
            folder = given.out / Path(path).stem / method
            result = run_cell(folder, method, path, given.options)
            (cohort,) = read_study(folder).cohorts
            interval = span(cohort.interval(cohort.cells[0]))
            print(_row(result, method, "test", interval), flush=True)
        print(_row(result, "constant answer", "constant", ""), flush=True)


def _row(result: dict[str, Any], label: str, key: str, interval: str) -> str:
    anls, *others = (f"{result[key][name]:.3f}" for name in ("anls", "accuracy", "macro_f1"))
    return f"| {' | '.join([*result['data']['sources'], label, anls, interval, *others])} |"


if __name__ == "__main__":
    main()
