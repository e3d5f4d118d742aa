"""What NHANES's cycles gain by joining, as mean test AUROC over the cycles.

python -m benchmarks.joining nhanes-2005-06.csv nhanes-2007-08.csv ... [--parts sizes] [--seeds 3]
"""

import argparse
import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.accuracy import run_seeds
from fedmental.system.cache import sharing

SIZES = [100, 300, 1000, None]
FEDERATED = "surveys/dp --privacy.epsilon null --sites.as_clients true"
PRIVATE = "surveys/dp --privacy.trust distributed --sites.as_clients true"
WAYS = {
    "Alone": "surveys/linear --sites.model alone",
    "Pooled": "surveys/linear",
    "Federated": FEDERATED,
    "Private": PRIVATE,
    "Personal": f"{PRIVATE} --sites.model personal",
}
AGGREGATORS = {
    "Mean": FEDERATED,
    "Median": f"{FEDERATED} --aggregation.robust median",
    "Trimmed mean": f"{FEDERATED} --aggregation.robust trimmed-mean",
}
PARTS = ["sizes", "left-out", "flipped"]


def mean_auroc(
    cycles: Sequence[Path], command: str, seeds: int, scored: Sequence[Path] = ()
) -> float:
    """Return the mean test AUROC over the seeds, and over the `scored` cycles or all."""
    results = run_seeds(f"[{', '.join(map(str, cycles))}]", command, seeds)
    return fmean(
        result["by_site"][cycle.stem]["test"]["auroc"]
        for result in results
        for cycle in scored or cycles
    )


def at_size(cycles: Sequence[Path], way: str, people: int | None, seeds: int) -> float:
    """Return one way's mean AUROC with at most this many training people a site."""
    cap = f" --sites.train_people {people}" if people else ""
    return mean_auroc(cycles, WAYS[way] + cap, seeds)


def left_out(cycles: Sequence[Path], cycle: Path, seeds: int) -> float:
    """Return one cycle's AUROC under a model trained on the others."""
    return mean_auroc(cycles, f"surveys/linear --data.left_out {cycle.stem}", seeds, [cycle])


def with_flipped_labels(cycle: Path, folder: Path) -> Path:
    """Copy a cycle into a folder, with its yes and no labels swapped."""
    with cycle.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["depressed"] = {"Yes": "No", "No": "Yes"}[row["depressed"]]
    with (folder / cycle.name).open("x", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / cycle.name


def flipped(cycles: Sequence[Path], aggregator: str, seeds: int) -> float:
    """Return the mean AUROC at the other cycles when the first one's labels are flipped."""
    with tempfile.TemporaryDirectory() as folder:
        broken = with_flipped_labels(cycles[0], Path(folder))
        return mean_auroc([broken, *cycles[1:]], AGGREGATORS[aggregator], seeds, cycles[1:])


def print_row(name: object, scores: Sequence[float]) -> None:
    """Print a Markdown row of scores."""
    print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)


def main() -> None:
    """Print the tables of the chosen parts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cycles", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    cycles, seeds = options.cycles, options.seeds
    with sharing():
        if "sizes" in options.parts:
            print(f"| Training people a site | {' | '.join(WAYS)} |")
            for people in SIZES:
                print_row(people or "All", [at_size(cycles, way, people, seeds) for way in WAYS])
        if "left-out" in options.parts:
            print_row("Each left out", [left_out(cycles, cycle, seeds) for cycle in cycles])
        if "flipped" in options.parts:
            print(f"| | Clean | {' | '.join(AGGREGATORS)} |")
            clean = mean_auroc(cycles, FEDERATED, seeds, cycles[1:])
            print_row("One flipped", [clean, *(flipped(cycles, one, seeds) for one in AGGREGATORS)])


if __name__ == "__main__":
    main()
