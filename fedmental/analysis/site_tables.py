"""Each run's scores at each site, beside the constant answer's."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from fedmental.analysis.answers import LEAST_PEOPLE, count_people
from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.exporting import Table
from fedmental.analysis.formatting import NOTHING, WITHHELD, mean
from fedmental.analysis.joining import way_name
from fedmental.analysis.seeds import Seed, scores_of

Scores = dict[str, Any]

_HEADINGS = ["Run", "Way", "Site", "Training", "Test", "AUROC"]
_HEADINGS += ["Macro-F1", "Constant answer's macro-F1", "ANLS", "Constant answer's ANLS", "Lean"]


def site_tables(study: StudyResults) -> Iterator[Table]:
    cells = [cell for cell in study.cells if cell.has_sites]
    rows = [_row(cell, site) for cell in cells for site in _sites(cell)]
    if rows:
        yield Table("sites", "By site", " ".join(_note(cells)), _HEADINGS, rows, grouped=2)


def _note(cells: Sequence[Cell]) -> Iterator[str]:
    yield "Training and Test count people, or a survey's samples."
    if any(len(cell.seeds) > 1 for cell in cells):
        yield "All are means over seeds."
    if any(cell.site_model == "personal" for cell in cells):
        yield "Lean is how far a site's personal model leans on the joint one, from 0 to 1."
    yield f"Sites of under {LEAST_PEOPLE} test people are withheld."


def _sites(cell: Cell) -> list[str]:
    """A run that leaves sites out tests nobody at the others."""
    found = set()
    for seed in cell.seeds.values():
        for site, folds in seed.stored_sites.items():
            if not cell.left_out or any(fold["samples"] for fold in folds):
                found.add(site)
    return sorted(found)


def _row(cell: Cell, site: str) -> list[str]:
    seeds = [seed for seed in cell.seeds.values() if site in seed.stored_sites]
    folds = [fold for seed in seeds for fold in seed.stored_sites[site]]
    trained = _count([fold.get("train") for fold in folds])
    tested = _count([sum(fold["samples"] for fold in seed.stored_sites[site]) for seed in seeds])
    ours = [_test_scores(seed, site) for seed in seeds]
    constant = [fold.get("constant") for fold in folds]
    scores = [NOTHING, WITHHELD, NOTHING, NOTHING, NOTHING]
    if any(ours):
        scores = [_mean(ours, "auroc")]
        for metric in ("macro_f1", "anls"):
            scores += [_mean(ours, metric), _mean(constant, metric)]
    return [cell.label, way_name(cell), site, trained, tested, *scores, _mean(folds, "lean")]


def _test_scores(seed: Seed, site: str) -> Scores | None:
    if not seed.is_pooled:
        return seed.stored_sites[site][0]["test"]
    tested = seed.by_site.get(site, [])
    return scores_of(tested) if count_people(tested) >= LEAST_PEOPLE else None


def _mean(each: Sequence[Scores | None], key: str) -> str:
    return mean([scores[key] for scores in each if scores and scores.get(key) is not None])


def _count(counts: Sequence[int | None]) -> str:
    known = [count for count in counts if count is not None]
    return f"{fmean(known):,.1f}".removesuffix(".0") if known else NOTHING
