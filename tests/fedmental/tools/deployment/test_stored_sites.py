"""Sites' folders that the releases of formats 2 (8821b20) and 3 (f836a2a) wrote.

They are never regenerated. Their people and keys are made up, and their credentials were left out.
"""

import json
import shutil

import numpy as np
import pytest

import fedmental
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.site import budget
from fedmental.tools.deployment.site.client import SiteClient
from fedmental.tools.deployment.site.states import SiteStates
from tests.fedmental.tools.deployment.made_up_sites import (
    LOCAL,
    WEIGHTS,
    Sites,
    charges,
    declared,
    fit,
)
from tests.support import ROOT, read_csv

STORED = ROOT / "tests" / "stored"


@pytest.fixture
def site(tmp_path):
    """It has spent its whole cap on one round and one test, and stored both replies."""
    return declared(shutil.copytree(STORED / "format-2-site", tmp_path / "north"))


def client_of(site):
    return SiteClient(Site.open(site), (site / "recipe.json").read_text().strip())


def test_a_stored_site_replays_its_replies_without_a_new_charge(site):
    expected = json.loads((site / "expected.json").read_text())
    ledger = (site / "ledger.json").read_bytes()
    [update], weight, _ = fit(client_of(site), **LOCAL)
    assert (update.tolist(), weight) == (expected["update"], expected["weight"])
    tally = client_of(site).evaluate(WEIGHTS, {"sides": "test"})[2]["test"]
    assert np.frombuffer(tally).tolist() == expected["tally"]
    assert (site / "ledger.json").read_bytes() == ledger


def test_a_stored_ledger_still_counts_against_the_cap(site):
    expected = json.loads((site / "expected.json").read_text())["spent"]
    found = fedmental.spent(site)
    assert found["people"] == expected["people"]
    assert found["spent"] == pytest.approx(expected["spent"])
    [run], [stored_run] = found["runs"], expected["runs"]
    assert {key: run[key] for key in stored_run} == pytest.approx(stored_run)
    with pytest.raises(Refused, match="past the policy's 1"):
        fit(client_of(site), 2, **LOCAL)


def test_an_interrupted_coordinator_resumes_without_paying_for_a_round_twice(tmp_path):
    """Both sites had answered round 2 of 3, which the coordinator had not yet stored."""
    stored = shutil.copytree(STORED / "format-2-deployed", tmp_path / "stored")
    folders, run = [declared(stored / "north"), declared(stored / "south")], stored / "run"
    assert len(read_csv(run / "metrics.csv")) == 1
    assert [charges(folder) for folder in folders] == [{2}, {2}]

    result = Sites(folders).run(run / "config.yaml", {}, run, resume=True)

    assert result["steps"]["done"] == 3
    assert [charges(folder) for folder in folders] == [{3}, {3}]
    for spent in map(fedmental.spent, folders):
        assert len(spent["runs"]) == 1
        assert spent["spent"] == pytest.approx(result["privacy"]["epsilon"])


def test_sites_of_format_3_replay_the_round_that_they_had_answered(tmp_path, monkeypatch):
    """Their recipes had `count_everybody`, which is hashed into the replies' keys."""
    stored = shutil.copytree(STORED / "format-3" / "sites", tmp_path / "stored")
    folders, run = [stored / "north", stored / "south"], stored / "run"
    replayed, decoded = [], budget.decoded
    monkeypatch.setattr(budget, "decoded", lambda text: replayed.append(text) or decoded(text))

    Sites(folders).run(run / "config.yaml", {}, run, resume=True)

    assert len(replayed) == 2
    assert [max(charges(folder)) for folder in folders] == [6, 6]


def test_a_client_rule_finds_the_states_that_format_3_kept(site):
    today = (site / "recipe.json").read_text().strip()
    then = json.loads(today)
    then["data"]["count_everybody"] = True
    SiteStates(Site.open(site), "run", json.dumps(then), ["a"]).save(0, 1, {"x": np.ones(1)})
    assert SiteStates(Site.open(site), "run", today, ["a"]).load(0, 2)["x"] == 1
