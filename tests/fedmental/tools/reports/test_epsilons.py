"""A seeded run's epsilon is called simulated, and each release is counted once."""

import json
import re

import numpy as np
import pytest

import fedmental
from fedmental.cli.printing import print_scores
from fedmental.runs.folder import read_run
from fedmental.tools.reports.caveats import privacy_caveats
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.cost_tables import cost_table
from fedmental.tools.reports.differences import difference_tables
from tests.fedmental.tools.reports.made_up_runs import people, records, risks, write_run
from tests.fedmental.tools.reports.made_up_sites import amend, write_sites

TRUTHS = people(200)
SITES = np.repeat(["a", "b"], 100)
AUDIT = {
    "format": 2,
    "claimed_epsilon": 1.0,
    "epsilon_lower_bound": 0.1,
    "label_recovery": None,
    "membership_auc": 0.5,
}


@pytest.mark.parametrize("noise", ["seeded", "secure"])
def test_an_epsilon_is_called_simulated_exactly_where_it_is(noise, tmp_path, capsys):
    write_sites(tmp_path / "alone", TRUTHS, risks(TRUTHS, 1), SITES, "alone")
    write_sites(tmp_path / "open", TRUTHS, risks(TRUTHS), SITES)
    for epsilon in (1, 8):
        options = {"name": f"dp, epsilon {epsilon}", "epsilon": epsilon, "noise": noise}
        folder = write_sites(tmp_path / str(epsilon), TRUTHS, risks(TRUTHS), SITES, **options)
    (folder / "audit.json").write_text(json.dumps(AUDIT))
    page = fedmental.report(tmp_path).read_text()
    print_scores([read_run(folder).record])
    files = tmp_path / "report-files"
    texts = {path.name: path.read_text() for path in files.iterdir() if path.suffix != ".pdf"}
    texts |= {"page": page, "terminal": capsys.readouterr().out}
    assert ("fit to publish" in page) == ("protects each" in page) == (noise == "secure")
    if noise == "secure":
        assert not [name for name, text in texts.items() if "simulated" in text]
        return
    for name, text in texts.items():
        bare = re.findall(r"epsilon (?:of |of up to )?\d[\d.]*+(?!\s+\(simulated)", text)
        assert not bare or name.endswith(".svg"), name  # A chart's labels are wrapped and cut.
    assert "Epsilon (simulated)" in texts["privacy-utility.svg"]
    assert ",1,simulated," in texts["audit.csv"]
    assert ",2.5,simulated," in texts["differences.csv"]


def test_two_draws_of_secure_noise_are_two_releases_each_paired_with_the_baseline(tmp_path):
    write_run(tmp_path / "open", TRUTHS, risks(TRUTHS))
    for draw in (1, 2):
        options = {"name": "dp", "epsilon": 1, "noise": "secure", "setting": "federated"}
        folder = write_run(tmp_path / str(draw), TRUTHS, risks(TRUTHS, 1, draw), **options)
        amend(folder, cost={"client_updates": None, "bytes_up": None})
    study = read_study(tmp_path)
    assert "in 2 of these private runs" in privacy_caveats(study)[0]
    assert "total epsilon of up to 2," in privacy_caveats(study)[0]
    assert [row["Against"] for row in records(difference_tables(study), "differences")] == [
        "open"
    ] * 2
    sent = [row["Sent up"] for row in records([cost_table(study)], "cost")]
    assert sent == ["withheld", "withheld", "0 Bytes"]


@pytest.mark.parametrize(("updates", "is_one_run"), [(0, True), (None, False)])
def test_a_sites_joint_and_personal_models_spend_once(updates, is_one_run, tmp_path):
    for model in ("joint", "personal"):
        options = {"name": "dp", "epsilon": 1, "noise": "secure", "setting": "federated"}
        folder = write_sites(tmp_path / model, TRUTHS, risks(TRUTHS), SITES, model, **options)
        amend(folder, cost={"client_updates": updates})
    assert (privacy_caveats(read_study(tmp_path)) == []) == is_one_run
