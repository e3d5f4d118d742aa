"""The first paper's studies, at a reduced size, give its tables."""

import json
from statistics import fmean, stdev

import pytest

import fedmental
from tests.support import encoder_options, read_csv

MODELS = ["logistic", "mentalbert", "mentallongformer", "bert", "roberta", "distilbert"]


def swept(name, folder, encoder):
    small = {"data.synthetic_users": 60, "trainer.epochs": 1, "features.buckets": 64}
    small |= {"federation.rounds": 1, "federation.local_epochs": 1, "privacy.noise": "seeded"}
    small |= encoder_options(encoder) | {"features.max_chunks": 1}
    runs = fedmental.sweep(name, small, out=folder)["runs"]
    assert [run["error"] for run in runs] == [None] * len(runs)

    def scores(label, metric):
        own = [folder / run["folder"] / "result.json" for run in runs if run["label"] == label]
        return [json.loads(path.read_text())["test"][metric] for path in own]

    return scores, lambda table: read_csv(folder / "report-files" / f"{table}.csv")


def test_a_study_of_fractions_has_a_row_for_each_and_two_columns_a_model(tmp_path, tiny_encoder):
    study = tmp_path / "study.yaml"
    study.write_text(
        "blocks:\n- configs: [paper/logistic]\n- configs: [paper/logistic, paper/bert]\n"
        "  options: {setting: federated}\n  grid: {federation.fraction: [0.1, 0.3]}\n"
    )
    scores, table = swept(study, tmp_path / "out", tiny_encoder)
    rows = {row["Client fraction"]: row for row in table("fractions")}
    assert list(rows) == ["c = 10%", "c = 30%", "Centralized", "constant answer"]
    (expected,) = scores("paper/bert, fraction 0.3", "macro_f1")
    assert float(rows["c = 30%"]["paper/bert: F1"]) == round(100 * expected, 2)
    latex = (tmp_path / "out/report-files/fractions.tex").read_text()
    assert r"\multicolumn{2}{c}{paper/bert}" in latex
    assert "Client fraction & Recall & F1 & Recall & F1" in latex


@pytest.mark.slow
def test_tables_5_to_10(tmp_path, tiny_encoder):
    scores, table = swept("studies/paper-posts-federated", tmp_path, tiny_encoder)
    for name, strategy in (("", "fedavg"), ("-2", "fedprox"), ("-3", "fedopt")):
        rows = table(f"fractions{name}")
        assert [row["Client fraction"] for row in rows[:4]] == [f"c = {c}0%" for c in (1, 3, 5, 7)]
        for model in [*MODELS, "distilroberta"]:
            label = f"paper/{model}, aggregation {strategy}, fraction 0.5"
            (expected,) = scores(label, "macro_recall")
            assert float(rows[2][f"paper/{model}: Recall"]) == round(100 * expected, 2)


@pytest.mark.slow
def test_tables_2_and_3(tmp_path, tiny_encoder):
    scores, table = swept("studies/paper-posts-private", tmp_path, tiny_encoder)
    rows = table("budgets")
    assert [row["Privacy budget"].split()[0] for row in rows[:5]] == ["1", "5", "10", "50", "100"]
    (expected,) = scores("paper/dp, fraction 0.7, epsilon 50", "macro_f1")
    assert float(rows[3]["c = 70%: F1"]) == round(100 * expected, 2)
    assert (tmp_path / "report-files/privacy-utility.pdf").exists()


@pytest.mark.slow
def test_table_4(tmp_path, tiny_encoder):
    scores, table = swept("studies/paper-posts-stability", tmp_path, tiny_encoder)
    rows = table("stability")
    settings = ["Centralized"] * 2 + ["Standard FL"] * 2 + ["DP-FL"] * 6 + ["constant answer"]
    assert [row["Setting"] for row in rows] == settings
    own = scores("paper/bert", "macro_f1")
    assert [float(rows[1][key]) for key in ("F1", "F1, sd")] == [
        round(fmean(own), 4),
        round(stdev(own), 4),
    ]
