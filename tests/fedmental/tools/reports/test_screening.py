import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fedmental.tools.reports import curves
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.differences import difference_tables
from fedmental.tools.reports.participant_flow import flow_tables
from fedmental.tools.reports.score_tables import part_tables, score_tables
from fedmental.tools.reports.screening import calibration_error, confusion_tables, screening_tables
from tests.fedmental.tools.reports.made_up_runs import people, records, risks, write_run

TRUTHS = people(200)
SCORES = risks(TRUTHS)
ANSWERS = SCORES.argmax(axis=1)


def wilson(hits):
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.3f} ({low:.3f} to {high:.3f})"


@pytest.mark.parametrize("seeds", [1, 4])
def test_shares_are_scipys_and_the_same_people_in_more_seeds_add_nothing(tmp_path, seeds):
    for seed in range(seeds):
        write_run(tmp_path / str(seed), TRUTHS, SCORES, name="run", seed=seed)
    study = read_study(tmp_path)
    (row,) = records(screening_tables(study), "screening")
    assert row["Cases"] == f"{TRUTHS.sum()} of 200"
    assert row["Sensitivity"] == wilson(ANSWERS[TRUTHS == 1] == 1)
    assert row["Specificity"] == wilson(ANSWERS[TRUTHS == 0] == 0)
    assert row["Precision"] == wilson(TRUTHS[ANSWERS == 1] == 1)
    assert row["AUROC"].startswith(f"{metrics.roc_auc_score(TRUTHS, SCORES[:, 1]):.3f} (0.")
    rows = records(confusion_tables(study), "confusion")
    counts = [[int(row["Answered control"]), int(row["Answered treatment"])] for row in rows]
    assert counts == metrics.confusion_matrix(TRUTHS, ANSWERS).tolist()


def test_a_perfect_model_on_few_people_is_not_called_certain(tmp_path):
    truths = np.arange(20) % 2
    write_run(tmp_path / "run", truths, np.eye(2)[truths])
    (row,) = records(screening_tables(read_study(tmp_path)), "screening")
    assert row["Sensitivity"] == wilson(np.ones(10))
    assert row["AUROC"] == "1.000 (no spread)"


@pytest.mark.parametrize(
    ("at_risk", "groups"), [([], [[0], [1], [2]]), (["-", "n/a"], [[1, 2]])], ids=["each", "joint"]
)
def test_three_classes_with_awkward_names(tmp_path, at_risk, groups):
    random = np.random.default_rng(0)
    truths = random.integers(3, size=90)
    scores = random.dirichlet([1, 1, 1], size=90) / 1.5 + np.eye(3)[truths] / 3
    write_run(tmp_path / "run", truths, scores, classes=("=a\nb", "-", "n/a"), at_risk=at_risk)
    study = read_study(tmp_path)
    rows = records(screening_tables(study), "screening")
    for row, group in zip(rows, groups, strict=True):
        is_case = np.isin(truths, group)
        assert row["Sensitivity"] == wilson(np.isin(scores.argmax(axis=1), group)[is_case])
        auroc = metrics.roc_auc_score(is_case, scores[:, group].sum(axis=1))
        assert row["AUROC"].startswith(f"{auroc:.3f}")
    (table,) = confusion_tables(study)
    assert [line.cells[1] for line in table.for_reading().lines] == ["=a\nb", "-", "n/a"]


def test_the_curves_enclose_scikit_learns_areas():
    is_case = TRUTHS == 1
    risk = SCORES[:, 1].round(1)  # With ties.
    middles = np.linspace(0, 1, 20001)[1::2]
    roc = curves.sensitivities(is_case, risk, middles)
    assert roc.mean() == pytest.approx(metrics.roc_auc_score(is_case, risk), abs=1e-3)
    precision = metrics.average_precision_score(is_case, risk)
    assert curves.precisions(is_case, risk, middles).mean() == pytest.approx(precision, abs=1e-3)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8])
def test_net_benefit_follows_from_scikit_learns_matrix(threshold):
    risk = SCORES[:, 1].round(1)
    (_, false), (_, found) = metrics.confusion_matrix(TRUTHS, risk >= threshold, normalize="all")
    benefits = curves.net_benefits(TRUTHS == 1, risk, np.array([threshold]))
    assert benefits == pytest.approx([found - false * threshold / (1 - threshold)])


def test_calibration_error_is_of_the_risk_and_not_of_the_answer(tmp_path):
    everybody_flagged = {"prediction": ["treatment"] * len(TRUTHS)}
    write_run(tmp_path / "run", TRUTHS, SCORES, columns=everybody_flagged)
    observed, claimed = calibration_curve(TRUTHS, SCORES[:, 1], n_bins=10)
    sizes = np.histogram(SCORES[:, 1], 10, (0, 1))[0]
    expected = np.average(abs(observed - claimed), weights=sizes[sizes > 0])
    assert calibration_error(read_study(tmp_path).cells[0]) == pytest.approx(expected)


def test_the_flow_counts_events_and_leaves_a_gap_for_what_is_withheld(tmp_path):
    write_run(tmp_path / "run", TRUTHS, SCORES, epsilon=1)
    rows = {row["Who"]: row for row in records(flow_tables(read_study(tmp_path)), "flow")}
    assert (rows["everybody"]["Training"], rows["everybody"]["Test"]) == ("700", "200")
    events = rows["treatment (at risk)"]
    assert (events["Training"], events["Test"]) == ("n/a", str(TRUTHS.sum()))


def test_subgroups_have_scikit_learns_macro_f1(tmp_path):
    groups = np.array(["few"] * 4 + ["odd", "even"] * 80 + ["next"] * 36)
    write_run(tmp_path / "run", TRUTHS, SCORES, columns={"group": groups.tolist()})
    rows = {row["Group"]: row for row in records(part_tables(read_study(tmp_path)), "groups")}
    own = groups == "odd"
    expected = metrics.f1_score(TRUTHS[own], ANSWERS[own], average="macro")
    assert rows["odd"]["Macro-F1"] == f"{expected:.3f}"
    for name in ("few", "next"):
        assert not any(letter.isdigit() for cell in rows[name].values() for letter in cell)


def test_repeating_each_row_changes_no_count_and_no_interval(tmp_path):
    found = []
    for times in (1, 30):
        rows = np.tile(np.arange(len(TRUTHS)), times)
        columns = {"group": np.array(["few"] * 10 + ["odd", "even"] * 95)[rows].tolist()}
        folder = tmp_path / str(times)
        write_run(folder / "open", TRUTHS[rows], SCORES[rows], rows, columns=columns)
        write_run(folder / "dp", TRUTHS[rows], risks(TRUTHS, 1)[rows], rows, epsilon=1)
        study = read_study(folder)
        makers = (score_tables, screening_tables, confusion_tables, part_tables, difference_tables)
        found.append([table.rows for make in makers for table in make(study)])
    assert found[0] == found[1]
