import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import yaml
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.data.surveys.schema import Schema
from fedmental.tools.statistics import reading
from fedmental.tools.statistics.output import shown_table
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.variables import Layout
from strategies.logistic_rules import Samples
from tests.support import read_csv, write_csv

SCHEMA = {
    "name": "study",
    "public": True,
    "id": "id",
    "questions": {
        "age": {"wording": "Age", "number": [18, 90]},
        "sleep": {"wording": "Sleep", "number": [2, 12]},
        "work": {"wording": "Work", "answers": ["none", "part", "full"]},
        "ill": {"wording": "Ill", "answers": "yes_no"},
        "score": {"wording": "Score", "number": [0, 27]},
    },
    "outcomes": {"ill": {"ask": "Ill?"}},
}
PREDICTORS = ["age", "sleep", "work"]
TRUTH = {"ill": np.array([0.5, 0.015, -0.3, 0.4, 0.8]), "score": np.array([12, 0.02, -0.5, 1, 2])}
PRIVATE = {"privacy.epsilon": 1, "privacy.noise": "seeded"}


def simulated(people, seed=0):
    generator = np.random.default_rng(seed)
    age, work = generator.uniform(18, 90, people), generator.choice(3, people, p=[0.5, 0.2, 0.3])
    sleep = (generator.normal(8, 1.2, people) - age / 50).clip(2, 12)
    terms = np.column_stack([np.ones(people), age, sleep, work == 1, work == 2])
    ill = generator.random(people) < expit(terms @ TRUTH["ill"])
    score = (terms @ TRUTH["score"] + generator.exponential(2, people) - 2).clip(0, 27)
    return terms, {"age": age, "sleep": sleep, "work": work, "ill": ill * 1, "score": score}


def written(folder, columns, rows=slice(None), name="study"):
    folder.mkdir(exist_ok=True)
    (folder / "schema.yaml").write_text(yaml.safe_dump(SCHEMA, sort_keys=False))
    cells = columns | {"work": np.array(["none", "part", "full"])[columns["work"]]}
    table = [[f"p{at}", *row] for at, row in enumerate(zip(*cells.values(), strict=True))]
    return write_csv(folder / f"{name}.csv", [["id", *cells], *table[rows]])


def as_array(rows, keys=("estimate", "low", "high")):
    return np.array([[row[key] for key in keys] for row in rows], dtype=float)


def assert_as_in_statsmodels(found, terms, outcomes):
    """The estimates are the same. The intervals differ by their allowance for few people."""
    fit = (sm.Logit if outcomes.max() == 1 else sm.OLS)(outcomes, terms).fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(found[:, 0], fit.params, atol=1e-6)
    ratios = (found[:, 1:] - found[:, :1]) / (fit.conf_int() - fit.params[:, None])
    assert 1 <= ratios.min() <= ratios.max() < 1.07


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_open_regressions_match_statsmodels_on_complete_cases(tmp_path, outcome):
    terms, columns = simulated(400)
    blanked = columns | {"sleep": [""] * 30 + list(columns["sleep"][30:])}
    paths = [
        written(tmp_path, blanked, rows, name)
        for name, rows in (("a", slice(150)), ("b", slice(150, None)))
    ]
    fedmental.regress(
        paths,
        {"data.schema": tmp_path / "schema.yaml"},
        outcome=outcome,
        predictors=PREDICTORS,
        out=tmp_path / "out",
    )
    rows = read_csv(tmp_path / "out/coefficients.csv")
    assert [row["term"] for row in rows] == [
        "(intercept)",
        "age",
        "sleep",
        "work: part",
        "work: full",
    ]
    assert_as_in_statsmodels(as_array(rows), terms[30:], columns[outcome][30:])
    assert "unweighted" in (tmp_path / "out/report.html").read_text()


def test_a_file_with_no_schema_and_a_scales_total(tmp_path, capsys):
    generator = np.random.default_rng(0)
    items, age = generator.integers(4, size=(200, 9)), generator.integers(18, 90, 200)
    rows = [["Age", *(f"phq{n}" for n in range(1, 10))], *np.column_stack([age, items])]
    path = str(write_csv(tmp_path / "survey.csv", rows))
    assert (
        main(
            [
                "regress",
                path,
                "--outcome",
                "PHQ-9",
                "--predictors",
                "[Age]",
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    found = as_array(read_csv(tmp_path / "out/coefficients.csv"))
    assert_as_in_statsmodels(found, sm.add_constant(age), items.sum(axis=1))
    table = fedmental.describe(path, by="Age", out=tmp_path / "table")["rows"]
    assert len({row["group"] for row in table}) == 5
    assert next(row["share"] for row in table if row["question"] == "Age") == pytest.approx(
        age.mean()
    )


def test_an_open_table_matches_statsmodels(tmp_path):
    _, columns = simulated(300)
    path = written(tmp_path, columns | {"score": [""] * 60 + list(columns["score"][60:])})
    rows = fedmental.describe(
        path, {"data.schema": tmp_path / "schema.yaml"}, by="ill", out=tmp_path / "out"
    )["rows"]
    found = {
        (row["question"], row["answer"], row["group"]): [row["share"], row["low"], row["high"]]
        for row in rows
    }
    ill = columns["ill"] == 1
    full = (columns["work"][ill] == 2).sum()
    assert found["work", "full", "yes"] == pytest.approx(
        [full / ill.sum(), *proportion_confint(full, ill.sum(), method="wilson")]
    )
    scores = DescrStatsW(columns["score"][60:])
    assert found["score", "(mean)", "all"] == pytest.approx([scores.mean, *scores.tconfint_mean()])
    assert found["score", "(missing)", "all"][0] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda c: {"sleep": 2 + c["age"] / 10}, {}, "collinear.*age, sleep"),
        (lambda c: {"ill": np.where(c["work"] == 1, 1, c["ill"])}, {}, "separation.*work: part"),
        (lambda c: {"ill": c["ill"] * (c["work"] > 0)}, {}, r"separation.*: work: none\. "),
        (lambda c: {"ill": (c["age"] > 50) * 1}, {}, "separation"),
        (lambda c: {}, PRIVATE | {"privacy.epsilon": 0.1}, "too much noise"),
    ],
)
def test_what_cannot_be_estimated_gets_a_message_and_no_folder(tmp_path, change, options, message):
    _, columns = simulated(300)
    path = written(tmp_path, columns | change(columns))
    with pytest.raises(InputError, match=message):
        fedmental.regress(
            path,
            options | {"data.schema": tmp_path / "schema.yaml"},
            outcome="ill",
            predictors=PREDICTORS,
            out=tmp_path / "out",
        )
    assert not (tmp_path / "out").exists()


def noised(request, columns, generator):
    """The analysis's own messages and arithmetic, at epsilon 1 and without Flower."""
    layout = Layout([Schema.model_validate(SCHEMA)])
    ones = np.ones(len(columns["age"]))
    table = np.hstack(
        [
            np.eye(one.width)[columns[one.name]]
            if one.answers
            else np.c_[columns[one.name], ones, 0 * ones]
            for one in layout.questions
        ]
        + [np.c_[ones, 0 * ones]]
    )
    analysis = request.analysis(layout, is_private=True)
    for number, share in enumerate(analysis.budget_shares, 1):
        left, right = (
            analysis.client_rule(number)
            .build()
            .factors([], analysis.broadcast(number), Samples(table, ones, np.arange(len(ones))))
        )
        assert (np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)).max() <= 1 + 1e-9
        total, noise = (left.T @ right).ravel(), 3.73 / share**0.5
        analysis.released.append(([], noise))
        analysis.receive(total + generator.normal(0, noise, len(total)), noise)
    return analysis.findings().rows


SIZES = [
    (2000, 100, 0.88),
    pytest.param(2000, 500, 0.92, marks=pytest.mark.slow),
    pytest.param(10000, 500, 0.92, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("people", "trials", "least"), SIZES)
@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_private_coefficients_cover_the_truth(outcome, people, trials, least):
    generator, covered = np.random.default_rng(1), []
    for seed in range(trials):
        found = as_array(
            noised(
                Request("regress", outcome=outcome, predictors=PREDICTORS),
                simulated(people, seed)[1],
                generator,
            )
        )
        covered.append((found[:, 1] <= TRUTH[outcome]) & (TRUTH[outcome] <= found[:, 2]))
    print(outcome, people, np.mean(covered, axis=0))
    assert least <= np.mean(covered, axis=0).min() <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(("people", "trials", "least"), SIZES)
def test_private_shares_and_means_cover_the_truth(people, trials, least):
    truth = {("work", "none"): 0.5, ("work", "part"): 0.2, ("age", "(mean)"): 54}
    generator, covered = np.random.default_rng(1), []
    for seed in range(trials):
        rows = noised(Request("describe", by="ill"), simulated(people, seed)[1], generator)
        own = {(row["question"], row["answer"]): row for row in rows if row["group"] == "all"}
        covered.append(
            [own[key]["low"] <= value <= own[key]["high"] for key, value in truth.items()]
        )
    print("describe", people, np.mean(covered, axis=0))
    assert least <= np.mean(covered, axis=0).min() <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("odds", "printed"),
    [
        ((0.9999718, 0.9999631, 0.9999807), "0.999972 (0.999963 to 0.999981)"),
        ((1.2512, 1.00041, 1.5648), "1.2512 (1.0004 to 1.5648)"),
        ((0.75412, 0.69131, 0.82277), "0.754 (0.691 to 0.823)"),
    ],
)
def test_a_printed_odds_ratio_shows_its_effect_and_its_side_of_one(odds, printed):
    keys = ("odds_ratio", "odds_low", "odds_high", "estimate", "low", "high")
    row = dict(zip(keys, [*odds, *np.log(odds)], strict=True), term="pay")
    assert shown_table({"command": "regress", "rows": [row]})[1][0][2] == printed


def test_a_known_survey_keeps_everybody_and_a_column_that_its_schema_drops(four_surveys, tmp_path):
    rows = read_csv(Path(four_surveys["ost"]))
    for at, row in enumerate(rows):
        # All at one minute, so that the schema's `same_person` joins many by chance.
        row |= {"Timestamp": rows[0]["Timestamp"], "treatment": "No" if at % 3 else "Yes"}
        row["Age"] = 20 + at * 7 % 30
    path = write_csv(tmp_path / "ost.csv", [list(rows[0]), *(row.values() for row in rows)])
    table = fedmental.describe(path, out=tmp_path / "table")["rows"]
    share = next(
        row["share"] for row in table if (row["question"], row["answer"]) == ("treatment", "yes")
    )
    assert share == pytest.approx(1 / 3)
    found = fedmental.regress(path, outcome="treatment", predictors=["Age"], out=tmp_path / "odds")
    assert found["rows"][1]["term"] == "Age"


def private_pair(folder, people=400):
    path = written(folder, simulated(people)[1])
    options = PRIVATE | {"data.schema": folder / "schema.yaml"}
    fedmental.describe(path, options, by="work", out=folder / "describe")
    fedmental.regress(path, options, outcome="ill", predictors=["age"], out=folder / "regress")
    return folder / "describe", folder / "regress"


def test_the_audit_passes_both_commands(tmp_path):
    for folder in private_pair(tmp_path):
        assert main(["audit", str(folder)]) == 0
        found = json.loads((folder / "audit.json").read_text())
        assert 0.1 < found["sensitivity_ratio"] <= 1
        assert found["export_changes"] > 3
        assert found["export_differences"] == []
        assert 0.99 < json.loads((folder / "analysis.json").read_text())["privacy"]["epsilon"] <= 1


def test_the_audit_finds_a_note_that_counts_people(tmp_path, monkeypatch):
    def counting(config, request):
        read = reading.read_everybody(config, request)
        ill = sum(one.answers[3] == "yes" for one in read.surveys.surveys[0].respondents)
        return replace(read, notes=[f"{ill} are ill"])

    monkeypatch.setattr("fedmental.tools.auditing.tables.read_everybody", counting)
    assert fedmental.audit(private_pair(tmp_path)[0])["export_differences"]


@pytest.mark.slow
@pytest.mark.parametrize("is_private", [False, True])
def test_three_sites_on_loopback(tmp_path, is_private):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    names, (terms, columns) = ["a", "b", "c"], simulated(3000)
    net = fedmental.deploy(names, tmp_path / "net", port=port)
    for at, name in enumerate(names):
        written(net / name, columns, slice(at, None, 3))
        policy = yaml.safe_load((net / name / "site.yaml").read_text())
        policy |= {"data": {"path": "study.csv", "schema": "schema.yaml"}}
        policy |= (
            {"epsilon": 2.2, "honest_nodes": 3}
            if is_private
            else {"epsilon": None, "honest_nodes": None, "exact_sums": True}
        )
        (net / name / "site.yaml").write_text(yaml.safe_dump(policy))
    options = {"privacy.epsilon": 1, "privacy.trust": "distributed"} if is_private else {}

    def across(command, out, **more):
        join = [sys.executable, "-m", "fedmental", "join", "--timeout", "240"]
        sites = [subprocess.Popen([*join, net / name]) for name in names]
        try:
            return command(
                (),
                options | more.pop("options", {}),
                coordinator=net / "coordinator",
                out=tmp_path / out,
                timeout=240,
                **more,
            )
        finally:
            for site in sites:
                site.wait(270)

    found = as_array(
        across(fedmental.regress, "odds", outcome="ill", predictors=PREDICTORS)["rows"]
    )
    table = across(fedmental.describe, "table", by="site")["rows"]
    share = next(row["share"] for row in table if (row["answer"], row["group"]) == ("yes", "b"))
    assert share == pytest.approx(columns["ill"][1::3].mean(), abs=0.08 if is_private else 1e-9)
    if not is_private:
        assert_as_in_statsmodels(found, terms, columns["ill"])
        return
    expected = sm.Logit(columns["ill"], terms).fit(disp=0).params
    assert (abs(found[:, 0] - expected) < 1.2 * (found[:, 2] - found[:, 1])).all()
    with pytest.raises(InputError, match="Nobody was charged"):
        across(fedmental.describe, "too much", options={"privacy.epsilon": 2})
