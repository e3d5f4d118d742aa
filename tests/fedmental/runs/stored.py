"""Compare what today's code writes with what an earlier release stored."""

import json

import pytest

from tests.support import ROOT, assert_same_model, read_csv

STORED = ROOT / "tests" / "stored"

# Room for another processor's rounding, and no more.
TOLERANCE = 1e-4
# Wording, timings and versions may change from release to release.
NOT_PINNED = ("warnings", "constant_from", "train_seconds", "versions")


def read_json(path):
    return json.loads(path.read_text())


def read_rows(path):
    def parsed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [{key: parsed(cell) for key, cell in row.items()} for row in read_csv(path)]


def assert_keeps(found, stored, tolerance=TOLERANCE, place=""):
    """Everything that was stored is still there, with its value. New keys may stand beside it."""
    if isinstance(stored, dict):
        for key in stored.keys() - set(NOT_PINNED):
            assert key in found, f"{place}.{key}"
            assert_keeps(found[key], stored[key], tolerance, f"{place}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for number, pair in enumerate(zip(found, stored, strict=True)):
            assert_keeps(*pair, tolerance, f"{place}[{number}]")
    elif isinstance(stored, float):
        # The relative part alone holds a small number, such as delta.
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance / 10), place
    else:
        assert found == stored, place


def assert_same_run(folder, stored, tolerance=TOLERANCE):
    assert_same_model(folder, stored, atol=tolerance)
    found, expected = read_json(folder / "result.json"), read_json(stored / "result.json")
    assert_keeps(found["privacy"], expected["privacy"], tolerance=1e-7)
    del expected["format"]  # That of the folder, which today's release wrote.
    if len(expected["data"]["sources"]) > 1 and expected.get("task") == "surveys":
        expected.pop("validation_constant", None)  # A shared outcome now has one constant answer.
    assert_keeps(found, expected, tolerance)
    for table in ("predictions.csv", "metrics.csv"):
        assert_keeps(read_rows(folder / table), read_rows(stored / table), tolerance, table)
