"""AUROC on a questionnaire that was never seen, through `schema`, `run`, `export` and `evaluate`.

python -m benchmarks.transfer DATA [--seeds 5]

DATA holds osmi2014/survey.csv, osmi_waves/osmi-2017.csv to osmi-2020.csv, and dass42/.
"""

import argparse
import csv
import re
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from sklearn.metrics import roc_auc_score

import fedmental
from fedmental.system.cache import sharing

TREATMENT = (
    "Have you ever sought treatment for a mental health disorder from a mental health professional?"
)
_OFTEN = ["never", "sometimes", "often", "almost always"]
_OUTCOME_ITEM, _PEOPLE = 21, 4000

Target = tuple[Path, str]
"""A file to test on, and its outcome."""


def dass_pair(
    data: Path, folder: Path, to_yes_no: bool = True, learnt_items: int = 20
) -> tuple[Path, Target, float]:
    """Write the DASS-42's odd items, and its even ones for other people. One side is yes or no.

    Also returns the AUROC of the plain sum of the even items.
    """
    words = dict(re.findall(r"(?m)^Q(\d+)\t(.*)", (data / "dass42/codebook.txt").read_text()))
    with next((data / "dass42").glob("*.tsv")).open() as file:
        people = [list(map(int, row)) for row in list(csv.reader(file, delimiter="\t"))[1:]]
    odd = [item for item in range(1, 43, 2) if item != _OUTCOME_ITEM][:learnt_items]
    folder = Path(tempfile.mkdtemp(dir=folder))
    for name, items, rows, is_yes_no in (
        ("odd", odd, people[:_PEOPLE], not to_yes_no),
        ("even", list(range(2, 43, 2)), people[_PEOPLE : 2 * _PEOPLE], to_yes_no),
    ):
        answers = ["no", "no", "yes", "yes"] if is_yes_no else _OFTEN
        cases = [row[_OUTCOME_ITEM - 1] >= 3 for row in rows]
        with (folder / f"{name}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow([words[str(item)] for item in (*items, _OUTCOME_ITEM)])
            for row, is_case in zip(rows, cases, strict=True):
                table.writerow(
                    [*(answers[row[item - 1] - 1] for item in items), "yes" if is_case else "no"]
                )
    sums = [sum(row[at - 1] >= 3 if is_yes_no else row[at - 1] for at in items) for row in rows]
    target = folder / "even.csv", words[str(_OUTCOME_ITEM)]
    return folder / "odd.csv", target, float(roc_auc_score(cases, sums))


def against_the_sum(
    data: Path, folder: Path, to_yes_no: bool, learnt_items: int, seeds: int
) -> tuple[float, float]:
    """Return the AUROC of a model of 300 people on the DASS's even items, and that of their sum."""
    odd, even, summed = dass_pair(data, folder, to_yes_no, learnt_items)
    options = {
        "data.path": odd,
        "data.schema": drafted(odd, even[1], folder),
        "data.train_samples": 300,
    }
    return aurocs("surveys/transfer", options, [even], seeds, folder)[1], summed


def drafted(path: Path, outcome: str, folder: Path) -> Path:
    """Draft the schemas of a file or a folder, and return where they are."""
    out = Path(tempfile.mkdtemp(dir=folder))
    fedmental.schema(path, [outcome], out=out)
    return out


def aurocs(
    config: str, options: dict[str, Any], targets: list[Target], seeds: int, folder: Path
) -> list[float]:
    """Return the mean AUROC on the survey's own test people, and then on each target."""
    schemas = [drafted(*target, folder) for target in targets]
    found = []
    for seed in range(seeds):
        out = Path(tempfile.mkdtemp(dir=folder))
        own = fedmental.run(
            config,
            options | {"seed": seed, "wandb.mode": "disabled", "privacy.noise": "seeded"},
            out=out / "run",
        )
        model = fedmental.export(out / "run", out=out / "model", no_guarantee=True)
        others = (
            fedmental.evaluate(model, path, {"data.schema": schema})
            for (path, _), schema in zip(targets, schemas, strict=True)
        )
        found.append([result["test"]["auroc"] for result in (own, *others)])
    return [fmean(column) for column in zip(*found, strict=True)]


def main() -> None:
    """Print a row for each pair of questionnaires and each config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    old, waves = given.data / "osmi2014/survey.csv", given.data / "osmi_waves"
    with tempfile.TemporaryDirectory() as name, sharing():
        folder = Path(name)
        odd, even, summed = dass_pair(given.data, folder)
        later = [(waves / f"osmi-{year}.csv", TREATMENT) for year in (2017, 2018)]
        pairs = {
            "OSMI 2014 to 2017 and 2018": (
                {"data.path": old, "data.outcomes": ["treatment"]},
                later,
            ),
            "OSMI 2017-20 to 2014": (
                {"data.path": waves, "data.schema": drafted(waves, TREATMENT, folder)},
                [(old, "treatment")],
            ),
            "DASS odd to even": (
                {"data.path": odd, "data.schema": drafted(odd, even[1], folder)},
                [even],
            ),
        }
        for label, (options, targets) in pairs.items():
            for config in ("surveys/transfer", "surveys/transfer-dp"):
                own, *others = aurocs(config, options, targets, given.seeds, folder)
                print(
                    f"| {label} | {config} | own {own:.3f} | "
                    f"{' | '.join(f'{one:.3f}' for one in others)} |",
                    flush=True,
                )
        print(f"The plain sum of the DASS's even items: {summed:.3f}")
        for to_yes_no, items in ((True, 20), (False, 20), (False, 5)):
            found, summed = against_the_sum(given.data, folder, to_yes_no, items, given.seeds)
            label = f"{items} {'four-level' if to_yes_no else 'yes/no'} items of 300 people"
            print(f"| {label} | {found:.3f} | plain sum {summed:.3f} |", flush=True)


if __name__ == "__main__":
    main()
