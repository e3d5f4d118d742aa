import json
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import fedmental
from fedmental.tools.reports import comparison
from fedmental.tools.reports.baselines import best_open
from fedmental.tools.reports.cells import read_study
from fedmental.tools.reports.collaboration import find_joinings
from fedmental.tools.reports.collaboration_section import (
    MEAN,
    forest_plots,
    joining_findings,
    joining_tables,
    not_compared,
)
from fedmental.tools.reports.differences import difference_tables
from fedmental.tools.reports.findings import findings
from fedmental.tools.reports.participant_flow import flow_tables
from fedmental.tools.reports.score_tables import part_tables, site_tables
from fedmental.tools.reports.screening import confusion_tables, screening_tables
from tests.fedmental.tools.reports.made_up_runs import people, records, risks, write_folder
from tests.fedmental.tools.reports.made_up_sites import PRIVATE, amend, write_sites
from tests.support import read_csv

SITES = np.repeat(["a", "b", "c"], [200, 120, 80])
TRUTHS = people(400)
ALONE = risks(TRUTHS, 1)
BETTER = risks(TRUTHS, 2)
WORSE = risks(TRUTHS, 0)


def write(folder, scores, model="joint", sites=SITES, truths=TRUTHS, **options):
    return write_sites(folder, truths, scores, sites, model, **options)


def joinings(folder):
    return find_joinings(read_study(folder))


def by_site(folder):
    return {row["Site"]: row for row in records(joining_tables(joinings(folder)), "joining")}


def answer(folder):
    ((opening, _),) = joining_findings(joinings(folder))
    return opening


def auroc(scores, rows, truths=TRUTHS):
    return metrics.roc_auc_score(truths[rows], scores[rows, 1])


def gap(scores, rows):
    return auroc(scores, rows) - auroc(ALONE, rows)


def test_gains_and_their_interval_are_those_of_scikit_learn_and_scipy(tmp_path):
    joined = risks(TRUTHS, 1.3) + risks(TRUTHS, 1, seed=1)
    write(tmp_path / "alone", ALONE, "alone")
    write(tmp_path / "pooled", joined / 2)
    rows = by_site(tmp_path)
    gaps = [gap(joined, site == SITES) for site in "abc"]
    assert [rows[site]["Difference"] for site in "abc"] == [f"{one:.3f}" for one in gaps]
    assert rows[MEAN]["Difference"] == f"{np.mean(gaps):.3f}"
    assert rows["b"]["Alone"] == f"{auroc(ALONE, SITES == 'b'):.3f}"

    def resampled(drawn):
        areas = [metrics.auc(*metrics.roc_curve(TRUTHS[drawn], one[drawn, 1])[:2]) for one in both]
        return areas[0] - areas[1]

    both = (joined, ALONE)
    options = {"n_resamples": 300, "method": "percentile", "vectorized": False, "rng": 0}
    expected = stats.bootstrap([np.arange(200)], resampled, **options).confidence_interval
    found = [float(end) for end in rows["a"]["95% interval"].split(" to ")]
    assert found == pytest.approx(expected, abs=0.012)


def test_the_private_way_leads_and_is_said_to_hurt_though_pooling_helps(tmp_path):
    write(tmp_path / "1", ALONE, "alone")
    write(tmp_path / "2", BETTER)
    write(tmp_path / "3", WORSE, **PRIVATE)
    write(tmp_path / "4", BETTER, "personal", **PRIVATE)
    ((opening, (pooled,)),) = joining_findings(joinings(tmp_path))
    assert opening.startswith(
        "With privacy (epsilon 1 (simulated), distributed trust), joining hurts: of 3 sites, "
        "0 gain, 3 lose and 0 are unclear. Mean AUROC is"
    )
    assert "then made personal, joining helps: of 3 sites, 3 gain" in opening
    assert pooled.startswith("By pooling the data, with no guarantee, joining helps:")


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        (ALONE, "joining does not help on average"),
        (risks(TRUTHS, 1.02), "joining helps a little (under 0.01):"),
        (risks(TRUTHS, 1, seed=2), "the data cannot tell whether joining helps: of 3 sites"),
        (np.where((SITES == "c")[:, None], WORSE, risks(TRUTHS, 4)), "but not everywhere"),
    ],
)
def test_the_sentence_claims_only_what_is_shown(tmp_path, scores, said):
    write(tmp_path / "alone", ALONE, "alone")
    write(tmp_path / "pooled", scores)
    assert said in answer(tmp_path)
    assert "Joining with privacy is not measured." in answer(tmp_path)
    assert ("--data.folds 5" in answer(tmp_path)) == ("cannot tell" in said)


def test_a_few_people_show_neither_a_gain_nor_that_there_is_none(tmp_path):
    for name, scores in (("same", ALONE), ("better", risks(TRUTHS, 9))):
        few = np.arange(400) < 20
        write(tmp_path / name / "alone", ALONE, "alone", rows=few)
        write(tmp_path / name / "pooled", scores, rows=few)
        assert "the data cannot tell" in answer(tmp_path / name)
        assert by_site(tmp_path / name)["a"]["Verdict"] == "too few people"


def test_the_mean_leaves_out_small_and_one_class_sites(tmp_path):
    sites = SITES.astype(object)
    sites[np.flatnonzero(TRUTHS == 0)[:30]] = "well"
    sites[[*np.flatnonzero(TRUTHS == 0)[30:36], TRUTHS.argmax()]] = "one case"
    sites[-4:] = "tiny"
    write(tmp_path / "alone", ALONE, "alone", sites)
    write(tmp_path / "pooled", BETTER, sites=sites)
    rows = by_site(tmp_path)
    well = BETTER[sites == "well"].argmax(axis=1)
    assert rows["well"]["Scored by"] == "macro-F1"
    assert rows["well"]["Joined"] == f"{metrics.f1_score([0] * 30, well, average='macro'):.3f}"
    for site in ("tiny", "one case"):
        assert (rows[site]["Verdict"], rows[site]["Joined"]) == ("withheld", "n/a")
    assert rows[MEAN]["Sites"] == "3 of 6"
    assert rows[MEAN]["Difference"] == f"{np.mean([gap(BETTER, sites == s) for s in 'abc']):.3f}"
    assert "2 are withheld. Mean AUROC over 3 of them" in answer(tmp_path)


def test_without_probabilities_the_score_is_macro_f1_and_a_constant_is_not_testable(tmp_path):
    write(tmp_path / "alone", np.where((SITES == "c")[:, None], [1, 0], ALONE), "alone")
    stored = write(tmp_path / "pooled", BETTER) / "predictions.csv"
    stored.write_text(stored.read_text().replace("score_", "unused_"))
    rows = by_site(tmp_path)
    expected = metrics.f1_score(TRUTHS[:200], BETTER[:200].argmax(axis=1), average="macro")
    assert (rows["a"]["Scored by"], rows["a"]["Joined"]) == ("macro-F1", f"{expected:.3f}")
    assert rows["c"]["Verdict"] == "not testable"
    assert "1 is unclear. Mean macro-F1 over 2 of them" in answer(tmp_path)


def test_seeds_are_averaged_and_folds_pooled(tmp_path):
    for seed, scores in enumerate((BETTER, risks(TRUTHS, 0.8))):
        for fold in (0, 1):
            options = {"seed": seed, "rows": np.arange(400) % 2 == fold}
            options["data"] = {"folds": 2, "fold": fold}
            write(tmp_path / f"a{seed}{fold}", ALONE, "alone", name="alone", **options)
            write(tmp_path / f"p{seed}{fold}", scores, name="pooled", **options)
    row = by_site(tmp_path)["a"]
    joined = np.mean([auroc(scores, SITES == "a") for scores in (BETTER, risks(TRUTHS, 0.8))])
    assert (row["Test people"], row["Joined"]) == ("200", f"{joined:.3f}")
    assert "the seeds disagree on its sign" in answer(tmp_path)
    assert records(site_tables(read_study(tmp_path)), "sites")[3]["AUROC"] == f"{joined:.3f}"


def test_only_runs_with_the_same_cap_sites_and_labels_are_compared(tmp_path):
    write(tmp_path / "alone-all", BETTER, "alone")
    write(tmp_path / "alone-100", WORSE, "alone", cap=100)
    write(tmp_path / "pooled-all", ALONE)
    write(tmp_path / "private-100", ALONE, cap=100, **PRIVATE)
    write(tmp_path / "x-cap", ALONE, cap=300)
    write(tmp_path / "x-labels", ALONE, truths=1 - TRUTHS, setting="federated")
    write(tmp_path / "x-seed", ALONE, seed=1, setting="federated")
    write(tmp_path / "x-sites", ALONE, sites=SITES[::-1], setting="federated")
    study = read_study(tmp_path)
    found = find_joinings(study)
    capped, whole = (opening for opening, _ in joining_findings(found))
    assert capped.startswith("At most 100 training people a site. With privacy")
    assert "joining helps" in capped
    assert whole.startswith("All training people. By pooling")
    assert "joining hurts" in whole
    assert not_compared(study, found).endswith(": x-cap; x-labels; x-seed; x-sites.")
    assert records(difference_tables(study), "differences")[0]["Difference"] == "not measured"


def test_alone_and_personal_runs_are_no_baselines_and_have_no_cost(tmp_path):
    write(tmp_path / "alone", BETTER, "alone")
    write(tmp_path / "open-personal", BETTER, "personal")
    write(tmp_path / "personal", BETTER, "personal", **PRIVATE)
    write(tmp_path / "pooled", ALONE)
    write(tmp_path / "private", WORSE, **PRIVATE)
    study = read_study(tmp_path)
    (row,) = records(difference_tables(study), "differences")
    assert (row["Run"], row["Against"]) == ("private", "pooled")
    assert best_open(study.cohorts[0]).label == "pooled"
    ((_, sentences),) = findings(study)
    said = {sentence.partition(").")[0].rpartition("(")[2]: sentence for sentence in sentences}
    assert said["alone"].startswith("Each site training alone:")
    assert said["pooled"].startswith("Pooling the data:")
    assert "made personal" in said["personal"]
    assert "protection" not in said["personal"]
    assert "cost" not in said["personal"]


def test_tuning_keeps_an_alone_run_beside_a_better_pooled_one(tmp_path):
    write(tmp_path / "alone/0", ALONE, "alone")
    write(tmp_path / "pooled/0", BETTER)
    planned = {"label": "linear, l2 1", "axes": {"l2": 1}, "tuned": ["l2"]}
    runs = [planned | {"folder": folder} for folder in ("alone/0", "pooled/0")]
    (tmp_path / "study.json").write_text(json.dumps({"format": 1, "runs": runs}))
    assert "joining helps" in answer(tmp_path)


def test_the_page_opens_with_the_answer_and_left_out_runs_stay_there(tmp_path, monkeypatch):
    monkeypatch.setattr("fedmental.tools.reports.page.curve_charts", lambda study: [])  # Slow.
    name = "=<b>$\\oops$\x01"
    sites = np.where(SITES == "a", name, SITES)
    usual = np.arange(400) % 2 == 0
    amend(write(tmp_path / "alone", ALONE, "alone", sites, rows=usual), validation=None)
    write(tmp_path / "personal", BETTER, "personal", sites, rows=usual, **PRIVATE)
    for site in (name, "b"):
        folder = tmp_path / f"without-{len(site)}"
        write(folder, WORSE, sites=sites, rows=sites == site, data={"left_out": site})
    page = fedmental.report(tmp_path).read_text()
    marks = ("Does joining help?", 'id="joining-forest"', 'id="findings"', 'id="joining"')
    assert sorted(marks, key=page.index) == list(marks)
    assert "<b>" not in page
    assert "it must stay at its site" in page
    assert "without-" not in page[page.index('id="findings"') : page.index('id="scores-posts"')]

    files = tmp_path / "report-files"
    ElementTree.parse(files / "joining-forest.svg")
    naming = {path.stem for path in files.glob("*.csv") if "without-" in path.read_text()}
    assert naming == {"joining", "sites"}
    rows = [row for row in read_csv(files / "joining.csv") if "others only" in row["Way"]]
    assert [row["Site"] for row in rows] == [MEAN, f"'{name}", "b"]
    assert rows[2]["Test people"] == "60"
    assert rows[2]["Difference"] == f"{gap(WORSE, usual & (sites == 'b')):.3f}"
    assert r"\textless{}b" in (files / "joining.tex").read_text()


def test_of_many_sites_the_plot_has_the_largest_and_the_table_all(tmp_path):
    sites = np.repeat([f"s{at:02}" for at in range(25)], [8] * 5 + [18] * 20)
    write(tmp_path / "alone", ALONE, "alone", sites)
    write(tmp_path / "pooled", BETTER, sites=sites)
    found = joinings(tmp_path)
    (chart,) = forest_plots(found)
    labels = [label.get_text() for label in chart.figure.axes[0].get_yticklabels()]
    assert labels == [*sorted(set(sites))[5:], MEAN]
    assert "Only the 20 largest of 25 sites" in chart.note
    assert len(records(joining_tables(found), "joining")) == 26
    dot = chart.figure.axes[0].lines[0]
    assert dot.get_xydata()[0] == pytest.approx([gap(BETTER, sites == "s05"), 0])


def test_one_run_has_a_table_by_site_with_small_sites_withheld(tmp_path):
    sites = np.where(np.arange(400) < 4, "tiny", SITES)
    write(tmp_path / "run", BETTER, "personal", sites, **PRIVATE)
    assert not joinings(tmp_path)
    _, row, _, tiny = records(site_tables(read_study(tmp_path)), "sites")
    truths = TRUTHS[sites == "b"]
    ours = metrics.f1_score(truths, BETTER[sites == "b"].argmax(axis=1), average="macro")
    constant = metrics.f1_score(truths, 0 * truths, average="macro")
    assert (row["Site"], row["Macro-F1"], row["Lean"]) == ("b", f"{ours:.3f}", "0.250")
    assert row["Constant answer's macro-F1"] == f"{constant:.3f}"
    assert (tiny["Test"], tiny["Macro-F1"], tiny["AUROC"]) == ("4", "withheld", "n/a")


def write_surveys(folder, scores, model):
    """A file for each site, of which `tiny` has four people who answer two outcomes."""
    outcomes = {"big/mood": range(200), "big/sleep": range(200, 400)}
    outcomes |= {"tiny/mood": range(4), "tiny/sleep": range(4, 8)}
    outcomes |= {"next/mood": range(30)}
    rows = []
    for name, own in outcomes.items():
        site, outcome = name.split("/")
        for person, at in enumerate(own):
            label = ("no", "yes")[TRUTHS[at]]
            said = ("no", "yes")[scores[at].argmax()]
            row = {"id": f"{site}{person}", "label": label, "prediction": said, "outcome": outcome}
            row |= {"source": site, "site": site, "anls": float(label == said)}
            rows.append(row | {"score_no": scores[at, 0], "score_yes": scores[at, 1]})
    unused = dict.fromkeys(comparison.SURVEY_SCORES, 0.5)
    stored = {"samples": 8, "test": unused, "constant": unused}
    write_folder(folder, rows, stored | {"task": "surveys"}, sites={"model": model})
    parts = {"by_source": dict.fromkeys(("big", "next", "tiny"), stored)}
    parts["by_outcome"] = dict.fromkeys(outcomes, stored)
    sites = {"big": stored, "next": stored, "tiny": stored | {"test": None, "constant": None}}
    amend(folder, site_model=model, by_site=sites, **parts)


def test_a_surveys_site_is_a_mean_over_outcomes_and_a_small_one_shows_nowhere(tmp_path):
    write_surveys(tmp_path / "alone", ALONE, "alone")
    write_surveys(tmp_path / "pooled", BETTER, "joint")
    rows = by_site(tmp_path)
    expected = np.mean([gap(BETTER, slice(200)), gap(BETTER, slice(200, 400))])
    assert (rows["big"]["Test people"], rows["big"]["Difference"]) == ("200", f"{expected:.3f}")
    assert rows["tiny"]["Verdict"] == "withheld"
    study = read_study(tmp_path)
    parts = records(part_tables(study), "parts")
    withheld = {row["Part"] for row in parts if row["Macro-F1"] == "withheld"}
    assert withheld == {"tiny", "tiny/mood", "tiny/sleep", "next", "next/mood"}
    sites = records(site_tables(study), "sites")
    assert {row["Site"] for row in sites if row["Macro-F1"] == "withheld"} == {"tiny", "next"}
    flow = [row for row in records(flow_tables(study), "flow") if row["Outcome"] in withheld]
    assert {row["Test"] for row in flow} == {"withheld"}
    for tables in (list(screening_tables(study)), list(confusion_tables(study))):
        assert "big" in repr(tables)
        assert "tiny" not in repr(tables)
        assert "next" not in repr(tables)
    assert ", on " not in repr(list(comparison.stored_scores([study.cells[0].first])))
