"""What the release of format 3 (f836a2a) wrote, from made-up data. It is never regenerated.

The one edit is that each `config.yaml` names its files by paths from `tests/stored`, and has the
checksum to match. The encoders are tiny and random, and the sites' credentials were left out.
`surveys-synthetic` was evaluated in batches of one, since in larger ones that release broke a tie.
"""

import logging
import shutil

import pytest

import fedmental
from tests.fedmental.runs.stored import STORED, assert_keeps, assert_same_run, read_json, read_rows
from tests.fedmental.tools.deployment.made_up_sites import Sites, charges

FILES = STORED / "format-3"
RUNS = sorted(path.name for path in FILES.glob("runs/*"))
EXPORTS = sorted(path.name for path in FILES.glob("exports/*"))
NEEDS = {"features.encoder": FILES / "bert", "prompts.model": STORED / "format-2" / "llama"}
OWN_SITE = {"runs/posts-personal": "site-2", "runs/surveys-personal": "south"}

# Sentence vectors are cached in half precision, where another processor may round a last bit.
TOLERANCE = 1e-3
# One of a layer's 8-bit inputs may round the other way, and only x86 processors have such layers.
INT8_TOLERANCE = 0.03


@pytest.fixture(autouse=True)
def _beside_the_stored_files(monkeypatch):
    monkeypatch.chdir(STORED)


def copied(name, tmp_path):
    return shutil.copytree(FILES / name, tmp_path / name)


def assert_answers_as_stored(model, name, tmp_path, has_classes=True):
    new, labelled, options = STORED / "format-2" / "new-surveys.csv", FILES / "west.csv", {}
    if "posts" in name:
        new, labelled = STORED / "format-2" / "new-posts.csv", FILES / "labelled-posts.csv"
    if "transfer" in name:
        new = labelled = FILES / "other.csv"
        options["data.schema"] = FILES / "other.yaml"
    if (model / "export.json").exists():
        options |= {one: NEEDS[one] for one in read_json(model / "export.json")["needs"]}
    expected = FILES / "expected" / name.replace("/", "-")
    rows = read_rows(expected.with_suffix(".csv"))

    fedmental.predict(model, new, options, out=tmp_path / "new.csv", site=OWN_SITE.get(name))
    scores = fedmental.evaluate(model, labelled, options, site=OWN_SITE.get(name))

    predicted, stored = read_rows(tmp_path / "new.csv"), read_json(expected.with_suffix(".json"))
    if "int8" in name:
        assert [row["score_depression"] for row in predicted] == pytest.approx(
            [row["score_depression"] for row in rows], abs=INT8_TOLERANCE
        )
        assert scores["test"]["auroc"] == pytest.approx(stored["test"]["auroc"], abs=INT8_TOLERANCE)
        return
    if not has_classes:
        assert {row["prediction"] for row in predicted} == {""}
        kept = [{key: row[key] for key in row if key.startswith("score_")} for row in rows]
        assert_keeps(predicted, kept, TOLERANCE)
        assert scores["test"]["auroc"] == pytest.approx(stored["test"]["auroc"])
        return
    del stored["format"]
    assert_keeps(predicted, rows, TOLERANCE)
    assert_keeps(scores, stored, TOLERANCE)


def test_nothing_stored_is_missing():
    assert (len(RUNS), len(EXPORTS)) == (19, 8)


@pytest.mark.parametrize(
    "name", [*(f"runs/{run}" for run in RUNS), *(f"exports/{export}" for export in EXPORTS)]
)
def test_a_stored_model_predicts_and_evaluates_as_it_did(name, tmp_path):
    assert_answers_as_stored(copied(name, tmp_path), name, tmp_path, "transfer" not in name)


@pytest.mark.parametrize("name", ["posts-secure", "surveys-secure", "surveys-split"])
def test_a_stored_run_is_exported_as_it_was(name, tmp_path):
    stored = FILES / "exports" / name
    guarantee = read_json(stored / "export.json")["guarantee"]
    assert guarantee == ("secure" in name)
    export = fedmental.export(
        FILES / "runs" / name, out=tmp_path / "export", no_guarantee=not guarantee
    )
    assert read_json(export / "export.json")["guarantee"] == guarantee
    assert_keeps(*(read_json(one / "ledger.json")["privacy"] for one in (export, stored)))
    assert_answers_as_stored(export, f"exports/{name}", tmp_path, has_classes=not guarantee)


@pytest.mark.parametrize("name", ["posts-dp", "surveys-personal", "surveys-split"])
def test_a_stored_run_is_reported_with_its_score(name, tmp_path):
    run = copied(f"runs/{name}", tmp_path)
    result, page = read_json(run / "result.json"), fedmental.report(run).read_text()
    assert f"{result['test']['macro_f1']:.3f}" in page
    assert not result["privacy"] or ("epsilon 8" in page and "simulated" in page)


@pytest.mark.parametrize("name", ["posts-dp-sgd", "posts-personal", "surveys-dp"])
def test_a_stored_config_repeats_its_run(name, tmp_path):
    fedmental.run(FILES / "runs" / name / "config.yaml", out=tmp_path / "again")
    assert_same_run(tmp_path / "again", FILES / "runs" / name, TOLERANCE)


def resumed(name, tmp_path, caplog):
    run = copied(f"stopped/{name}", tmp_path)
    with caplog.at_level(logging.INFO, "fedmental"):
        fedmental.run(run / "config.yaml", resume=True)
    assert "Resuming after step 2." in caplog.text, "starting afresh could give the same model"
    return run


@pytest.mark.parametrize(
    "name", ["posts-fedopt", "posts-dp-sgd", "posts-dp", "surveys-personal", "surveys-synthetic"]
)
def test_an_interrupted_run_resumes_to_the_unbroken_one(name, tmp_path, caplog):
    assert_same_run(resumed(name, tmp_path, caplog), FILES / "runs" / name, TOLERANCE)


def test_an_interrupted_secure_run_ends_with_the_ledger_of_an_unbroken_one(tmp_path, caplog):
    result = read_json(resumed("posts-secure", tmp_path, caplog) / "result.json")
    unbroken = read_json(FILES / "runs" / "posts-secure" / "result.json")
    assert_keeps(result, {key: unbroken[key] for key in ("privacy", "counts", "steps")}, 1e-7)


def test_a_stopped_sweep_does_its_last_private_run_with_the_noise_that_it_began_with(tmp_path):
    sweep = copied("sweep", tmp_path)
    finished = {path: path.read_bytes() for path in sweep.glob("*/*/result.json")}
    runs = read_json(sweep / "study.json")["runs"]
    assert (len(finished), len(runs)) == (3, 4)

    swept = fedmental.sweep(FILES / "study.yaml", out=sweep)

    assert_keeps(swept["runs"], runs)
    assert_same_run(sweep / runs[-1]["folder"], FILES / "expected" / "sweep-last-run")
    assert {path: path.read_bytes() for path in finished} == finished
    assert "At epsilon 1" in swept["report"].read_text()


def test_a_stored_table_passes_its_audit(tmp_path):
    audit = fedmental.audit(copied("table", tmp_path))
    assert audit["claimed_epsilon"] == pytest.approx(2, rel=0.01)
    assert 0.5 < audit["sensitivity_ratio"] <= 1
    assert audit["export_differences"] == []


def test_a_stored_table_is_repeated_from_its_seed(tmp_path):
    options = {"data.schema": "synthetic-office", "privacy.epsilon": 2, "privacy.noise": "seeded"}
    fedmental.describe(FILES / "north.csv", options, by="burnout", out=tmp_path / "again")
    columns = ("question", "answer", "group", "share")
    stored = [{key: row[key] for key in columns} for row in read_rows(FILES / "table/table.csv")]
    found = read_rows(tmp_path / "again" / "table.csv")
    # A share whose count is barely above its noise is no longer shown.
    shown = [(new, old) for new, old in zip(found, stored, strict=True) if new["share"] != ""]
    assert len(shown) >= 10
    assert_keeps(*map(list, zip(*shown, strict=True)))


def test_stored_sites_resume_without_paying_for_a_round_twice(tmp_path):
    """They served a run of 3 rounds, and then 2 rounds of one whose coordinator had stored 1."""
    sites = copied("sites", tmp_path)
    folders, run = [sites / "north", sites / "south"], sites / "run"
    before = fedmental.spent(folders[0])
    assert_keeps(before, read_json(FILES / "expected" / "spent.json"), 1e-7)
    assert [max(charges(folder)) for folder in folders] == [5, 5]

    result = Sites(folders).run(run / "config.yaml", {}, run, resume=True)

    assert result["steps"]["done"] == 3
    assert [max(charges(folder)) for folder in folders] == [6, 6]
    assert len(fedmental.spent(folders[0])["runs"]) == 2
