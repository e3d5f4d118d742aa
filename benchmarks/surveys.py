"""Each method on each survey, as a Markdown table with 95% intervals over test respondents.

python benchmarks/surveys.py runs/table ost.csv sd.csv --options "--data.train_samples 200"

A cell that has finished is not run again.
"""

import argparse
import csv
import json
import shlex
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import bootstrap

import fedmental

METHODS = ["zero-shot", "few-shot", "lora", "fedavg", "split", "ft-transformer"]


def run_cell(folder: Path, method: str, path: str, options: list[str]) -> dict[str, Any]:
    if not (folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        arguments = [*options, f"--data.path={path}", "--wandb.mode=disabled"]
        fedmental.run(f"surveys/{method}", arguments, out=folder)
    return json.loads((folder / "result.json").read_text())


def anls_interval(folder: Path) -> tuple[float, float]:
    """Resamples people, since one person's samples are not independent."""
    scores = defaultdict(list)
    with (folder / "predictions.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            scores[row["id"]].append(float(row["anls"]))
    low, high = bootstrap(
        ([sum(one) for one in scores.values()], [len(one) for one in scores.values()]),
        lambda totals, counts, axis: np.sum(totals, axis) / np.sum(counts, axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    return low, high


def main() -> None:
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
            interval = "{:.2f} to {:.2f}".format(*anls_interval(folder))
            print(_row(result, method, "test", interval), flush=True)
        print(_row(result, "constant answer", "constant", ""), flush=True)


def _row(result: dict[str, Any], label: str, key: str, interval: str) -> str:
    anls, *others = (f"{result[key][name]:.3f}" for name in ("anls", "accuracy", "macro_f1"))
    return f"| {' | '.join([*result['data']['sources'], label, anls, interval, *others])} |"


if __name__ == "__main__":
    main()
