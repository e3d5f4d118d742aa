"""Mean test scores over seeds, a row a command. The manual's results come from this.

python benchmarks/accuracy.py PATH posts/centralized "posts/dp --privacy.epsilon 8" --seeds 10
"""

import argparse
import shlex
import statistics
import tempfile
from collections.abc import Sequence
from typing import Any

import fedmental
from fedmental.system.cache import sharing

SCORES = [
    "macro_f1",
    "accuracy",
    "macro_recall",
    "at_risk_recall",
    "at_risk_precision",
    "auroc",
    "auprc",
]


def run_seeds(path: str, command: str, seeds: int) -> list[dict[str, Any]]:
    """Run a command, a config followed by any options, at each seed. Returns the results."""
    config, *options = shlex.split(command)
    options += [f"--data.path={path}", "--wandb.mode=disabled"]
    with tempfile.TemporaryDirectory() as folder, sharing():
        return [
            fedmental.run(
                config,
                [*options, f"--seed={seed}", "--privacy.noise=seeded"],
                out=f"{folder}/{seed}",
            )
            for seed in range(seeds)
        ]


def names_of(scores: dict[str, float]) -> list[str]:
    """List the scores that a result has."""
    return [name for name in SCORES if scores.get(name) is not None]


def table_row(label: str, scores: Sequence[dict[str, float]]) -> str:
    """Format the mean scores over seeds as a Markdown row."""
    cells = []
    for name in names_of(scores[0]):
        known = [one[name] for one in scores if one[name] is not None]
        cells.append(f"{name} {statistics.fmean(known):.3f}")
    if len(scores) > 1:
        cells[0] += f" ± {statistics.stdev(one['macro_f1'] for one in scores):.3f}"
    return f"| {label} | {' | '.join(cells)} |"


def main() -> None:
    """Print a row for each command, and one for the constant answer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--by_label", action="store_true", help="also recall by the file's labels")
    parser.add_argument("--options", default="", help="for every command")
    options = parser.parse_args()
    for command in options.commands:
        results = run_seeds(options.path, f"{command} {options.options}", options.seeds)
        print(table_row(f"`{command}`", [result["test"] for result in results]), flush=True)
        if options.by_label:
            recalls = [result["recall_by_label"] for result in results]
            print({k: round(statistics.fmean(one[k] for one in recalls), 3) for k in recalls[0]})
    print(table_row("constant answer", [result["constant"] for result in results]))


if __name__ == "__main__":
    main()
