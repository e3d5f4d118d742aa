"""Each laptop config still gives the seeded run that f836a2a recorded. They are never regenerated.

This is the check on a refactoring, so it uses nothing but `fedmental.run` and the run's folder.
"""

import pytest
import torch
import yaml
from safetensors.torch import load_file

import fedmental
from tests.fedmental.runs.stored import STORED, assert_keeps, read_json, read_rows

RECORDINGS = STORED / "recordings"
FEW = 20
RECORDED = yaml.safe_load((RECORDINGS / "options.yaml").read_text())
TOLERANCE = 1e-3
# These recorded a constant answer for each survey, where a shared outcome has one for all.
BY_SURVEY = ("surveys-linear-alone", "surveys-dp-personal", "surveys-dp-site-clients")
# Attention ignores its keys' bias, so its gradient is all rounding, which Adam turns into steps.
IDLE = ("key.bias", "W_k.bias")


def test_every_recording_has_its_options():
    assert {path.parent.name for path in RECORDINGS.glob("*/result.json")} == RECORDED.keys()


def weights_in(folder):
    """The joint model's weights, and each site's own."""
    return {
        f"{path.parent.relative_to(folder)} {name}": weight
        for path in sorted(folder.rglob("model.safetensors"))
        for name, weight in load_file(path).items()
        if not name.endswith(IDLE)
    }


def as_withheld(recorded, found):
    if isinstance(recorded, dict) and found is not None:
        return {key: as_withheld(own, found[key]) for key, own in recorded.items()}
    return None if found is None else recorded


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_a_seeded_run_is_as_it_was_recorded(name, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    run, recording, options = tmp_path / "run", RECORDINGS / name, RECORDED[name]["options"]
    if RECORDED[name]["config"].startswith("surveys/"):
        options = options | {"data.hide_own_items": False}
    options = options | {"features.standard_cosines": False}  # The tiny encoder's lie higher.

    fedmental.run(RECORDED[name]["config"], options, out=run)

    result, recorded = read_json(run / "result.json"), read_json(recording / "result.json")
    assert_keeps(result["privacy"], recorded["privacy"], 1e-7, "privacy")
    # Sentence vectors are kept in half precision, where another processor may round a last bit.
    tolerance = 1e-3 if "features.int8" in options else 2e-5
    torch.testing.assert_close(weights_in(run), weights_in(recording), rtol=1e-4, atol=tolerance)
    for table in ("predictions.csv", "metrics.csv"):
        assert_keeps(read_rows(run / table), read_rows(recording / table), TOLERANCE, table)
    del recorded["format"]
    if name in BY_SURVEY:
        del recorded["validation_constant"]
    for parts in ("class_counts", "by_source", "by_outcome", "test_sets", "by_site"):
        if parts in recorded and result["counts"]["test"] < FEW:  # Small parts are now withheld.
            recorded[parts] = as_withheld(recorded[parts], result[parts])
    assert_keeps(result, recorded, TOLERANCE)
