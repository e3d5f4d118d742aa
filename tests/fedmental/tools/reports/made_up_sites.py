"""Run folders of made-up answers at several sites."""

import json

import numpy as np
from sklearn import metrics

from tests.fedmental.tools.reports.made_up_runs import write_run

PRIVATE = {"setting": "federated", "epsilon": 1, "trust": "distributed"}


def write_sites(folder, truths, scores, sites, model="joint", rows=None, cap=None, **options):
    """`rows` are the people tested, and `sites` has everybody's site."""
    rows = np.arange(len(truths)) if rows is None else np.flatnonzero(rows)
    options["data"] = {"site_column": "clinic"} | options.get("data", {})
    options["sites"] = {"model": model, "train_people": cap}
    columns = {"site": sites[rows].tolist()} | options.pop("columns", {})
    write_run(folder, truths[rows], scores[rows], rows, columns=columns, **options)
    by_site = {}
    for site in sorted(set(sites.tolist())):
        own = rows[sites[rows] == site]
        by_site[site] = {"train": 70, "samples": len(own), "test": None, "constant": None}
        if len(own) >= 5:
            by_site[site]["test"] = _scores(truths[own], scores[own].argmax(axis=1))
            by_site[site]["constant"] = _scores(truths[own], np.zeros(len(own), dtype=int))
        if model == "personal":
            by_site[site]["lean"] = 0.25
    return amend(folder, site_model=model, by_site=by_site)


def amend(folder, **keys):
    path = folder / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
    return folder


def _scores(truths, answers):
    return {"macro_f1": metrics.f1_score(truths, answers, average="macro", zero_division=0)}
