"""`evaluate` and `recalibrate` go by people, and score nobody whom the model has learnt from."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.data.partition import draw

SCHEMA = """
name: clinic
public: true
id: id
drop: [ward]
questions:
  sleep: {wording: Sleep, answers: [never, sometimes, often]}
  age: {wording: Age, number: [18, 80]}
  tea: {wording: Tea, answers: yes_no}
  ill: {wording: Ill, answers: yes_no}
outcomes:
  ill: {ask: "Ill?"}
"""
POSTS = {"features.buckets": 256, "trainer.epochs": 2}


def posts(seed, count=200):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(300)]
    texts = [" ".join(rng.choice(words, 20)) for _ in range(count)]
    labels = rng.choice(["control", "depression"], count)
    return pd.DataFrame({"id": range(count), "text": texts, "label": labels})


def survey(seed, count=200):
    rng = np.random.default_rng(seed)
    sleep = rng.integers(0, 3, count)
    return pd.DataFrame(
        {
            "id": range(count),
            "sleep": np.array(["never", "sometimes", "often"])[sleep],
            "age": rng.integers(18, 80, count),
            "tea": rng.choice(["yes", "no"], count),
            "ill": np.where(rng.random(count) < 0.25 * (1 + sleep), "yes", "no"),
            "ward": "a",
        }
    )


def saved(folder, frame, name="new.csv"):
    frame.to_csv(folder / name, index=False)
    return folder / name


def train(folder, config, frame, options=None):
    given = {"data.path": saved(folder, frame, "own.csv"), "trainer.epochs": 2}
    if config.startswith("surveys"):
        (folder / "schema.yaml").write_text(SCHEMA)
        given["data.schema"] = folder / "schema.yaml"
    return folder / "run", fedmental.run(config, given | (options or {}), out=folder / "run")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs whose data has since been deleted."""
    found = {
        posts: train(tmp_path_factory.mktemp("posts"), "posts/centralized", posts(0), POSTS),
        survey: train(tmp_path_factory.mktemp("survey"), "surveys/linear", survey(0)),
    }
    for run, _ in found.values():
        (run.parent / "own.csv").unlink()
    return found


def assert_only_test_people(found, result):
    counts = result["counts"]
    assert found["left_out"] == {"train": counts["train"], "validation": counts["validation"]}
    assert found["people"] == found["counts"]["test"] == counts["test"]
    assert found["test"] == pytest.approx(result["test"], abs=1e-6)


@pytest.mark.parametrize("make", [posts, survey])
@pytest.mark.parametrize(
    "change",
    [
        lambda own: own.iloc[::-1],
        lambda own: own.assign(id=own.id.map("{:05d}".format)),
        lambda own: own.assign(id=own.id + 5000),
        lambda own: pd.concat([own] * 2),
    ],
)
def test_the_runs_own_people_get_its_held_out_scores(runs, tmp_path, make, change):
    run, result = runs[make]
    assert_only_test_people(fedmental.evaluate(run, saved(tmp_path, change(make(0)))), result)


@pytest.mark.parametrize("make", [posts, survey])
def test_a_file_without_ids_is_recognised(runs, tmp_path, make):
    run, result = runs[make]
    path = saved(tmp_path, make(0).drop(columns="id").iloc[::-1])
    given = {"data.row_per_user": True} if make is posts else {}
    assert_only_test_people(fedmental.evaluate(run, path, given), result)


@pytest.mark.parametrize("make", [posts, survey])
def test_other_people_with_the_same_ids_are_kept_unless_ids_prove_it(runs, tmp_path, make):
    run, result = runs[make]
    path = saved(tmp_path, make(1))
    assert fedmental.evaluate(run, path)["people"] == 200
    found = fedmental.evaluate(run, path, {"data.same_people": True})
    assert found["people"] == result["counts"]["test"]


@pytest.mark.parametrize("make", [posts, survey])
def test_the_number_left_out_is_printed_and_is_on_the_card(runs, tmp_path, make, capsys):
    run, result = runs[make]
    path, said = saved(tmp_path, make(0)), f"{result['counts']['train']} people who trained"
    assert main(["recalibrate", str(run), str(path), "--out", str(tmp_path / "out")]) == 0
    assert said in capsys.readouterr().out
    assert said in (tmp_path / "out" / "model-card.md").read_text()
    assert not (tmp_path / "out" / "people.json").exists()


@pytest.mark.parametrize("make", [posts, survey])
def test_a_file_of_training_people_is_refused(runs, tmp_path, make):
    own = make(0)
    path = saved(tmp_path, own[[draw(0, "side", str(id)) < 0.7 for id in own.id]])
    with pytest.raises(InputError, match="nobody is left"):
        fedmental.evaluate(runs[make][0], path)
    with pytest.raises(InputError, match="nobody is left"):
        fedmental.recalibrate(runs[make][0], path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("make", [posts, survey])
def test_a_run_without_a_record_is_compared_with_its_data(runs, tmp_path, make):
    run, result = runs[make]
    old = shutil.copytree(run, tmp_path / "old")
    for name in ("people.json", "checksums.json"):
        (old / name).unlink()
    assert_only_test_people(fedmental.evaluate(old, saved(tmp_path, make(0))), result)
    assert fedmental.evaluate(old, saved(tmp_path, make(1)))["left_out"] is None


def test_randomised_people_are_known_by_their_true_answers_with_a_column_missing(runs, tmp_path):
    options = {"privacy.epsilon": 8, "privacy.noise": "seeded"}
    run, result = train(tmp_path, "surveys/linear", survey(0), options)
    assert fedmental.evaluate(run, tmp_path / "own.csv")["test"] == pytest.approx(result["test"])
    path = saved(tmp_path, survey(0).drop(columns="tea"))
    assert fedmental.evaluate(run, path)["people"] == result["counts"]["test"]
    with pytest.raises(InputError, match="cannot be recognised"):
        fedmental.evaluate(runs[survey][0], path)


@pytest.mark.parametrize("make", [posts, survey])
def test_sites_that_number_their_own_people_are_not_merged(tmp_path, make):
    people = make(0).assign(id=[*range(100)] * 2, ward=["north"] * 100 + ["south"] * 100)
    config, options = ("posts/centralized", POSTS) if make is posts else ("surveys/linear", {})
    apart = {"data.same_people": False}
    run, result = train(tmp_path, config, people, options | apart | {"data.site_column": "ward"})
    with pytest.raises(InputError, match="same_people false"):
        fedmental.evaluate(run, tmp_path / "own.csv")
    assert_only_test_people(fedmental.evaluate(run, tmp_path / "own.csv", apart), result)
    assert fedmental.evaluate(run, saved(tmp_path, make(1).drop(columns="ward", errors="ignore")))


def test_a_site_that_trained_alone_is_scored_on_all_of_another(tmp_path):
    people = posts(0, 100).assign(site=["north", "south"] * 50)
    options = POSTS | {"data.site_column": "site", "sites.model": "alone"}
    run, result = train(tmp_path, "posts/centralized", people, options)
    found = fedmental.evaluate(run, tmp_path / "own.csv", site="north")
    assert found["people"] == 50 + result["by_site"]["north"]["samples"]


@pytest.mark.parametrize("make", [posts, survey])
def test_an_id_in_two_files_is_asked_about_and_then_counted_once(runs, tmp_path, make):
    first = make(1, 60).assign(id=range(900, 960))
    second = make(2, 60).assign(id=first.id, **({"label": first.label} if make is posts else {}))
    paths = [saved(tmp_path, first, "a.csv"), saved(tmp_path, second, "b.csv")]
    with pytest.raises(InputError, match="same_people"):
        fedmental.evaluate(runs[make][0], paths)
    for same, people in ((True, 60), (False, 120)):
        found = fedmental.evaluate(runs[make][0], paths, {"data.same_people": same})
        assert found["people"] == found["counts"]["test"] == people


def test_repeating_rows_changes_no_count_interval_or_threshold(runs, tmp_path):
    run, found, thresholds = runs[survey][0], [], []
    for times in (1, 4):
        path = saved(tmp_path, pd.concat([survey(1)] * times))
        found.append(fedmental.evaluate(run, path, by="ward"))
        out = tmp_path / str(times)
        fedmental.recalibrate(run, path, {"decision.sensitivity": 0.8}, out=out)
        thresholds.append(load_file(out / "model.safetensors")["fedmental.decision.0"])
    once, often = found
    assert (once["counts"], once["class_counts"]) == (often["counts"], often["class_counts"])
    for name in ("auroc", "sensitivity", "specificity", "prevalence", "mean_risk"):
        assert often["by_group"]["ward"][0][name] == pytest.approx(
            once["by_group"]["ward"][0][name]
        )
    np.testing.assert_allclose(*thresholds, atol=1e-3)


def test_three_cases_are_three_however_many_rows_they_have(runs, tmp_path):
    people, run = survey(1), runs[survey][0]
    cases, others = people[people.ill == "yes"].head(3), people[people.ill == "no"].head(40)
    path = saved(tmp_path, pd.concat([cases] * 4 + [others]))
    assert not fedmental.evaluate(run, path, by="ward")["by_group"]["ward"][0].get("sensitivity")
    with pytest.raises(InputError, match="has 3 people with 'yes'"):
        fedmental.recalibrate(run, path, out=tmp_path / "out")


def test_a_small_group_is_not_the_total_less_the_others(runs, tmp_path):
    people = survey(1).assign(ward=["a"] * 120 + ["b"] * 79 + ["c"])
    rows = fedmental.evaluate(runs[survey][0], saved(tmp_path, people), by="ward")["by_group"]
    assert [row["group"] for row in rows["ward"] if "group" in row] == ["a"]


def test_a_runs_class_counts_are_of_people(runs, tmp_path):
    _, result = train(tmp_path, "surveys/linear", pd.concat([survey(0)] * 3))
    assert result["class_counts"] == runs[survey][1]["class_counts"]


@pytest.mark.parametrize("target", ["sensitivity", "specificity"])
def test_an_export_recalibrated_on_its_own_people_claims_and_names_nobody(tmp_path, target):
    run, _ = train(tmp_path, "surveys/dp", survey(0))
    model, path, out = (
        fedmental.export(run, out=tmp_path / "a"),
        tmp_path / "own.csv",
        tmp_path / "b",
    )
    assert "differentially private" in (model / "model-card.md").read_text()
    fedmental.recalibrate(model, path, {f"decision.{target}": 0.7}, out=out)
    card = (out / "model-card.md").read_text()
    assert "differentially private" not in card
    assert "epsilon" not in (card + (out / "ledger.json").read_text()).lower()
    assert not json.loads((out / "export.json").read_text())["guarantee"]
    threshold = load_file(out / "model.safetensors")["fedmental.decision.0"][1, 0]
    scores = pd.DataFrame(fedmental.predict(out, path))
    assert np.abs(np.log(scores.score_yes / scores.score_no) - threshold).min() > 1e-7
    assert fedmental.evaluate(out, path)["test"][target] >= 0.7
