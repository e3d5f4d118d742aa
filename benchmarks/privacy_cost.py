"""Macro-F1 at each epsilon, as the CSV from which `docs/tools/figures.py` draws the README's chart.

python -m benchmarks.privacy_cost cssrs.csv > docs/figures/privacy-cost.csv
"""

import argparse
from statistics import fmean, stdev

from benchmarks.accuracy import run_seeds
from fedmental.system.cache import sharing

EPSILONS = (0.3, 1, 3, 10, 30)
PRIVATE = {
    "central": "posts/dp --privacy.trust central",
    "local": "posts/dp --privacy.trust local",
    "paper": "posts/dp-paper --privacy.trust local",
}


def print_row(line: str, epsilon: float | str, scores: list[float]) -> None:
    """Print the mean and standard deviation over seeds."""
    print(f"{line},{epsilon},{fmean(scores):.3f},{stdev(scores):.3f},{len(scores)}", flush=True)


def main() -> None:
    """Print a row for the open model, the constant answer, and each private model and epsilon."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    print("line,epsilon,macro_f1,sd,seeds")
    with sharing():
        results = run_seeds(options.path, "posts/linear", options.seeds)
        print_row("open", "", [result["test"]["macro_f1"] for result in results])
        print_row("constant", "", [result["constant"]["macro_f1"] for result in results])
        for line, command in PRIVATE.items():
            for epsilon in EPSILONS:
                at_epsilon = f"{command} --privacy.epsilon {epsilon}"
                results = run_seeds(options.path, at_epsilon, options.seeds)
                print_row(line, epsilon, [result["test"]["macro_f1"] for result in results])


if __name__ == "__main__":
    main()
