"""Run folders of made-up answers, written without training. Their scores are scikit-learn's."""

import json
from collections import Counter

import numpy as np
import yaml
from sklearn import metrics

from fedmental.runs.predictions import write_predictions

CLASSES = ("control", "treatment")


def people(count, share=0.3, seed=0):
    """Class numbers, of which about `share` are 1."""
    return (np.random.default_rng(seed).random(count) < share).astype(int)


def risks(truths, skill=2.0, seed=0):
    """Probabilities of two classes, from a model that is better the higher its skill."""
    odds = skill * (2 * truths - 1) + 2 * np.random.default_rng(seed).normal(size=len(truths))
    risk = 1 / (1 + np.exp(-odds))
    return np.column_stack([1 - risk, risk])


def write_run(folder, truths, probabilities, ids=None, classes=CLASSES, columns=None, **options):
    """`options` are `name`, `setting`, `seed`, `epsilon`, `trust`, `noise` and config sections."""
    answers = probabilities.argmax(axis=1)
    ids = range(len(truths)) if ids is None else ids
    rows = [
        {"id": f"u{person:016x}", "label": classes[truth], "prediction": classes[answer]}
        | {f"score_{name}": float(value) for name, value in zip(classes, scores, strict=True)}
        | {"source": "made-up.csv", "file_label": classes[truth]}
        for person, truth, answer, scores in zip(ids, truths, answers, probabilities, strict=True)
    ]
    for name, values in (columns or {}).items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    tested = Counter(classes[truth] for truth in truths)
    counts = {name: tested[name] for name in classes}
    result = {
        "classes": list(classes),
        "at_risk": options.pop("at_risk", [classes[-1]]),
        "class_counts": {"label": {"train": None, "validation": counts, "test": counts}},
        "test": _scores(truths, answers),
        "constant": _scores(truths, np.zeros_like(truths)),
    }
    return write_folder(folder, rows, result, **options)


def write_folder(folder, rows, result, name=None, setting="centralized", seed=0, **sections):
    epsilon = sections.pop("epsilon", None)
    trust = sections.pop("trust", "central")
    noise = sections.pop("noise", "seeded")
    config = {
        "name": name or folder.name,
        "setting": setting,
        "seed": seed,
        "data": {"partition": "keyed"},
        "features": {"kind": "ngrams"},
        "model": {"class_path": "lightning_modules.LinearClassifier", "init_args": {}},
        "trainer": {},
        "strategy": {"class_path": "strategies.FedAvg"},
        "privacy": {"epsilon": epsilon, "trust": trust},
    }
    config |= {section: config.get(section, {}) | own for section, own in sections.items()}
    privacy = epsilon and {
        "epsilon": epsilon,
        "epsilon_replace": epsilon if trust == "local" else 2.5 * epsilon,
        "trust": trust,
        "delta": 1e-5,
        "unit": "user",
        "noise": noise,
        "warnings": ["The noise is seeded."] if noise == "seeded" else [],
        "releases": [{"epsilon": epsilon, "count": 1}],
    }
    whole = {
        "format": 2,
        "name": config["name"],
        "setting": setting,
        "seed": seed,
        "counts": {"train": 700, "validation": len(rows), "test": len(rows)},
        "validation": result["test"],
        "cost": {"client_updates": 0, "bytes_up": 0},
        "privacy": privacy,
        "data": {"synthetic": True, "sources": ["made-up.csv"], "checksum": "0", "warnings": []},
    }
    whole |= {key: config["data"][key] for key in ("folds", "fold") if key in config["data"]}
    folder.mkdir(parents=True)
    write_predictions(folder, rows)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "metrics.csv").write_text("epoch\n1\n")
    (folder / "result.json").write_text(json.dumps(whole | result))
    return folder


def _scores(truths, answers):
    return {
        "accuracy": metrics.accuracy_score(truths, answers),
        "macro_f1": metrics.f1_score(truths, answers, average="macro", zero_division=0),
    }


def records(tables, name):
    """The rows of the table with this name, as its CSV has them."""
    (table,) = [table for table in tables if table.name == name]
    return [dict(zip(table.headings, row, strict=True)) for row in table.rows]
