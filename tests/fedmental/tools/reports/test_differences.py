import numpy as np
import pytest

from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.differences import difference_tables
from fedmental.tools.reports.findings import findings
from fedmental.tools.reports.score_tables import score_tables
from tests.fedmental.tools.reports.made_up_runs import people, records, risks, write_run

TRUTHS = people(400)
GOOD = risks(TRUTHS, 3, seed=1)
FAIR = risks(TRUTHS, 1.5, seed=2)
NOBODY = np.tile([0.9, 0.1], (400, 1))
PRIVATE = {"setting": "federated", "epsilon": 1}
MARKERS = {"features": {"kind": "markers"}}


def costs(folder):
    study = read_study(folder)
    rows = {row["Run"]: row for row in records(difference_tables(study), "differences")}
    said = " ".join(text for opening, own in findings(study) for text in (opening, *own))
    return rows, said


def test_the_cost_is_against_the_baseline_and_the_best_open_model_stands_beside(tmp_path):
    write_run(tmp_path / "best", TRUTHS, risks(TRUTHS, 5))
    trained_otherwise = {"init_args": {"learning_rate": 9, "optimizer": "sgd"}}
    write_run(tmp_path / "baseline", TRUTHS, GOOD, model=trained_otherwise, **MARKERS)
    write_run(tmp_path / "private", TRUTHS, FAIR, **PRIVATE, **MARKERS)
    rows, said = costs(tmp_path)
    row = rows["private"]
    study = read_study(tmp_path)
    scores = {cell.label: cell.mean() for cell in study.cells}
    gap = scores["private"] - scores["baseline"]
    assert (row["Against"], row["Difference"]) == ("baseline", f"{gap:.3f}")
    low, high = map(float, row["95% interval"].split(" to "))
    assert low < gap < high < -0.03
    assert (row["p, against no difference"], row["Equivalent"]) == ("0.002", "no")
    assert row["Epsilon, one person replaced"] == "2.5 (simulated)"
    assert "Against baseline" in said
    assert "The best open model on validation is best" in said
    beside = {row["Run"]: row for row in records(difference_tables(study), "best-open")}
    assert beside["private"]["Difference"] == f"{scores['private'] - scores['best']:.3f}"
    assert "other features" in beside["private"]["Caveat"]


@pytest.mark.parametrize(
    "other",
    [
        MARKERS,
        {"features": {"buckets": 512}},
        {"model": {"class_path": "mine.Model"}},
        {"model": {"init_args": {"layers": 2}}},
        {"data": {"train_samples": 50}},
        {"data": {"partition": "stratified"}},
        {"decision": {"specificity": 0.99}},
        {"seed": 1},
        {"ids": range(1, 401)},
        {"epsilon": 8},
    ],
    ids=str,
)
def test_without_a_baseline_no_cost_is_claimed(tmp_path, other):
    write_run(tmp_path / "pooled", TRUTHS, FAIR, **other)
    write_run(tmp_path / "private", TRUTHS, GOOD, **PRIVATE)
    rows, said = costs(tmp_path)
    assert rows["private"]["Difference"] == "not measured"
    assert "cost is not measured" in said
    assert "the difference is" not in said
    assert not next(difference_tables(read_study(tmp_path))).is_shown


def test_a_baseline_may_read_more_blocks_but_one_that_reads_the_same_is_preferred(tmp_path):
    few = {"kind": "markers", "blocks": True}
    write_run(tmp_path / "words", TRUTHS, GOOD, features=few | {"word_buckets": 64})
    write_run(tmp_path / "private", TRUTHS, FAIR, **PRIVATE, features=few)
    row = costs(tmp_path)[0]["private"]
    assert row["Against"] == "words"
    assert "differ in the words" in row["Caveat"]
    write_run(tmp_path / "same", TRUTHS, GOOD, setting="federated", features=few)
    row = costs(tmp_path)[0]["private"]
    assert row["Against"] == "same"
    assert "differ in the words" not in row.get("Caveat", "")


def test_the_same_setting_without_noise_is_a_baseline(tmp_path):
    write_run(tmp_path / "open", TRUTHS, GOOD, setting="federated")
    write_run(tmp_path / "private", TRUTHS, FAIR, **PRIVATE)
    rows, _ = costs(tmp_path)
    assert (rows["private"]["Against"], rows["open"]["Difference"]) == ("open", "not measured")


def almost_nobody():
    scores = NOBODY.copy()
    scores[np.flatnonzero(TRUTHS)[0]] = [0.1, 0.9]
    return scores


@pytest.mark.parametrize("baseline", [NOBODY, almost_nobody(), risks(TRUTHS, 0, seed=3)])
def test_privacy_never_beats_a_baseline_that_found_nobody(tmp_path, baseline):
    write_run(tmp_path / "pooled", TRUTHS, baseline)
    write_run(tmp_path / "private", TRUTHS, GOOD, **PRIVATE)
    rows, said = costs(tmp_path)
    assert rows["private"]["Equivalent"] == "not testable"
    assert "Its cost is not testable" in said
    assert rows["private"]["Difference"] not in said


def test_two_constant_models_are_not_equivalent(tmp_path):
    for seed in (0, 1):
        for name, setting in (("pooled", "centralized"), ("shared", "federated")):
            options = {"name": name, "setting": setting, "seed": seed}
            write_run(tmp_path / f"{name}{seed}", TRUTHS, NOBODY, **options)
    rows, said = costs(tmp_path)
    row = rows["shared"]
    assert row["95% interval"] == row["Equivalent"] == "not testable"
    assert row["p, against no difference"] == row["95% over seeds"] == "n/a"
    assert "equivalent" not in said


@pytest.mark.parametrize(("count", "verdict"), [(20, "too few people"), (400, "yes")])
def test_agreement_shows_equivalence_only_on_enough_people(tmp_path, count, verdict):
    write_run(tmp_path / "pooled", TRUTHS[:count], GOOD[:count])
    write_run(tmp_path / "shared", TRUTHS[:count], GOOD[:count], setting="federated")
    rows, said = costs(tmp_path)
    assert rows["shared"]["Equivalent"] == verdict
    assert ("equivalent within 0.03" in said) == (verdict == "yes")


def test_seeds_that_swing_are_not_equivalent_and_no_interval_passes_its_reach(tmp_path):
    perfect = np.eye(2)[TRUTHS]
    for seed, (pooled, shared) in enumerate([(perfect, FAIR), (FAIR, perfect)]):
        write_run(tmp_path / f"a{seed}", TRUTHS, pooled, name="pooled", seed=seed)
        write_run(tmp_path / f"b{seed}", TRUTHS, shared, name="private", seed=seed, **PRIVATE)
    row = costs(tmp_path)[0]["private"]
    assert (row["Difference"], row["Equivalent"]) == ("0.000", "not shown")
    assert row["95% over seeds"] == "-1.000 to 1.000"
    pooled = records(score_tables(read_study(tmp_path)), "scores-posts")[0]
    assert pooled["95% over seeds"] == "0.000 to 1.000"
