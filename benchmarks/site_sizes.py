"""Mean AUROC over sites of training alone and of personal models at epsilon 1, by site size.

python benchmarks/site_sizes.py NHANES_FOLDER --seeds 10
"""

import argparse
from statistics import fmean

from benchmarks.accuracy import run_seeds


def main() -> None:
    """Print a Markdown row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 300, 1000])
    options = parser.parse_args()
    print("| People a site | Alone | Personal at epsilon 1 |")
    for size in options.sizes:
        cells = []
        for command in ("surveys/linear --sites.model alone", "surveys/dp --sites.model personal"):
            results = run_seeds(
                options.path, f"{command} --sites.train_people {size}", options.seeds
            )
            sites = [site for result in results for site in result["by_site"].values()]
            cells.append(f"{fmean(site['test']['auroc'] for site in sites):.3f}")
        print(f"| {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
