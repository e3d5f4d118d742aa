import csv
import json
import math
import random
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import f1_score, roc_auc_score

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.files import shipped_configs
from fedmental.config.parsing import load_config
from fedmental.privacy.caveats import best_guess

STORED = Path(__file__).parents[3] / "stored"
SMALL = {"features.buckets": 64, "trainer.epochs": 2}
SECURE = {"features.encoder": None, "privacy.noise": "secure", "federation.nodes": 2}
TABULAR = {"trainer.epochs": 1, "model.layers": 1, "model.width": 8}
SCHEMA = """
name: clinic
public: true
id: id
questions:
  sleep: {wording: Sleep, answers: [good, bad]}
  hours: {wording: Hours, number: [0, inf]}
  low: {wording: Low, answers: yes_no}
outcomes:
  low: {ask: 'Low?'}
"""


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def posts(path, seed=0, labels=("control", "treatment")):
    draw = random.Random(seed)
    rows = [("user_id", "text", "label")]
    for user in range(80):
        at = draw.choices(range(len(labels)), [3 + seed] + [2] * (len(labels) - 1))[0]
        words = ["sun", "walk", "we", "tea", *(["sad", "alone"] if at else [])]
        rows.append((f"u{user}", " ".join(draw.choices(words, k=12)), labels[at]))
    return write(path, rows)


def survey(path, seed=0):
    draw = random.Random(seed)
    rows = [("id", "sleep", "hours", "low")]
    for person in range(80):
        low = draw.choice(["yes", "no", "no", ""])
        rows.append((f"p{person}", draw.choice(["good", "bad"]), draw.randrange(99), low))
    return write(path, rows)


def all_but_weights(folder):
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    weights = files["model.safetensors"]
    files["model.safetensors"] = weights[: 8 + int.from_bytes(weights[:8], "little")]
    return files


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("posts")
    options = SMALL | {"data.path": posts(folder / "own.csv"), "decision.specificity": 0.6}
    fedmental.run("posts/centralized", options, out=folder / "run")
    return folder / "run"


@pytest.mark.parametrize(
    ("config", "options", "private"),
    [
        ("posts/centralized", SMALL, False),
        ("posts/dp", SECURE, True),
        ("surveys/dp", {"privacy.noise": "secure"}, True),
        (
            "surveys/linear",
            {"privacy.epsilon": 8, "privacy.noise": "secure", "privacy.mechanism": "synthetic"},
            True,
        ),
        (
            "surveys/ft-transformer",
            TABULAR | {"privacy.epsilon": 8, "privacy.noise": "seeded"},
            False,
        ),
        (
            "surveys/ft-transformer",
            TABULAR | {"privacy.epsilon": 8, "privacy.noise": "secure"},
            True,
        ),
    ],
)
def test_exports_differ_only_in_weights_and_outlive_their_runs(
    tmp_path, monkeypatch, config, options, private
):
    make = posts if config.startswith("posts") else survey
    new = make(tmp_path / "new.csv", 5)
    for seed in (0, 1):
        home = tmp_path / f"secret{seed}"
        home.mkdir()
        given = options | {"data.path": make(home / f"secret{seed}.csv", seed), "name": home.name}
        if make is survey:
            (home / "schema.yaml").write_text(SCHEMA)
            given["data.schema"] = home / "schema.yaml"
        else:
            given["data.labels"] = ["control", "treatment"]
        fedmental.run(config, given, out=home / "run")
        out = fedmental.export(home / "run", out=tmp_path / f"out{seed}", no_guarantee=not private)
        expected = fedmental.predict(home / "run", new)
        shutil.rmtree(home)

    files = all_but_weights(out)
    assert files == all_but_weights(tmp_path / "out0")
    everything = b"".join(files.values())
    assert b"secret" not in everything
    assert (b"epsilon" in everything.lower()) == private
    assert (b"was simulated" in everything) == (options.get("privacy.noise") == "seeded")
    has_classes = not private or config != "surveys/ft-transformer"  # It releases no shares.
    assert (b"fedmental.decision" in everything) == has_classes
    monkeypatch.chdir(out)
    rows = fedmental.predict(".", new)
    assert len(rows) == 80
    assert private or rows == expected
    assert {bool(row["prediction"]) for row in rows} == {has_classes}
    assert (fedmental.evaluate(".", new)["test"]["macro_f1"] is not None) == has_classes


def test_a_local_language_model_is_asked_for_and_not_named(survey_run, tiny_llama, tmp_path):
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    path = survey(tmp_path / "a.csv")
    options = {"data.path": path, "data.schema": tmp_path / "schema.yaml", "federation.rounds": 1}
    folder, _ = survey_run("surveys/split", options | {"data.train_samples": 6})
    out = fedmental.export(folder, out=tmp_path / "out", no_guarantee=True)
    assert str(tiny_llama).encode() not in b"".join(all_but_weights(out).values())
    with pytest.raises(InputError, match=r"--prompts\.model"):
        fedmental.predict(out, path)
    given = {"prompts.model": tiny_llama}
    assert fedmental.predict(out, path, given) == fedmental.predict(folder, path)


def test_a_refusal_leaves_nothing_and_its_remedy_works(tmp_path):
    options = SECURE | {"privacy.noise": "seeded", "data.partition": "stratified"}
    fedmental.run("posts/dp", options | {"data.synthetic_users": 60}, out=tmp_path / "run")
    remedy = "--privacy.noise secure --data.partition keyed"
    with pytest.raises(InputError, match=remedy):
        fedmental.export(tmp_path / "run", out=tmp_path / "a" / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    fedmental.run(tmp_path / "run" / "config.yaml", remedy.split(), out=tmp_path / "again")
    out = fedmental.export(tmp_path / "again", out=tmp_path / "a" / "out")
    ledger = json.loads((out / "ledger.json").read_text())["privacy"]
    page = fedmental.statement("posts/dp")
    assert f"is about {ledger['epsilon_replace']:.3g}" in page
    with pytest.raises(InputError, match="never overwritten"):
        fedmental.export(tmp_path / "again", out=out)


def test_a_format_1_run_needs_the_flag_and_predicts_alike(tmp_path):
    folder = STORED / "format-1"
    arguments = ["export", str(folder), "--out", str(tmp_path / "out")]
    assert main(arguments) == 2
    assert main([*arguments, "--no-guarantee"]) == 0
    new = folder / "new-posts.csv"
    assert fedmental.predict(tmp_path / "out", new) == fedmental.predict(folder, new)


def test_scores_and_threshold_agree_with_scikit_learn(run, tmp_path, capsys):
    path = posts(tmp_path / "b.csv", 3)
    truth = [row["label"] == "treatment" for row in csv.DictReader(path.read_text().splitlines())]
    risks = [list(row.values())[-1] for row in fedmental.predict(run, path)]
    threshold = sum(sorted(risks)[29:31]) / 2
    assert main(["evaluate", "--json", str(run), str(path), "--threshold", str(threshold)]) == 0
    scores = json.loads(capsys.readouterr().out)["test"]
    flagged = [risk > threshold for risk in risks]
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, flagged, average="macro"))
    assert scores["auroc"] == pytest.approx(roc_auc_score(truth, risks))


@pytest.mark.parametrize(
    ("labels", "at_risk"),
    [
        (("no", "yes"), {"yes"}),
        (("not anxious", "anxious"), {"anxious"}),
        (("yes",), {"yes"}),
        (("supportive", "indicator", "ideation", "attempt"), {"ideation", "attempt"}),
    ],
)
def test_labels_map_by_what_is_at_risk(run, tmp_path, labels, at_risk):
    found = fedmental.evaluate(run, posts(tmp_path / "b.csv", 3, labels))["label_classes"]
    assert found == {label: "treatment" if label in at_risk else "control" for label in labels}


def test_an_unknown_label_is_named_and_can_be_placed(run, tmp_path):
    path = posts(tmp_path / "b.csv", 3, ("control", "blue"))
    with pytest.raises(InputError, match="'blue'"):
        fedmental.evaluate(run, path)
    found = fedmental.evaluate(run, path, {"data.at_risk": "blue"})
    assert found["label_classes"]["blue"] == "treatment"


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_has_a_statement(name):
    config = load_config(name)
    page = fedmental.statement(name, {"data.path": "absent.csv"})
    private = config.privacy.epsilon is not None
    assert ("There is no guarantee" in page) != private
    assert ("The noise is secret" in page) == private
    assert "epsilon is simulated" not in page
    assert ("the data is pooled" in page) == (config.setting in ("centralized", "prompted"))
    assert ("masked by secure aggregation" in page) == config.is_masked


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("posts/dp", {}, "at most 73.2%"),
        ("posts/dp", {"privacy.noise": "seeded"}, "This epsilon is simulated"),
        ("posts/dp", {}, "`fedmental export` refuses the run"),
        ("surveys/dp", {}, "the server sees each site's sum before noise"),
        (
            "surveys/split",
            {"privacy.epsilon": 1, "privacy.mechanism": "synthetic"},
            "cross the cut",
        ),
        ("posts/dp", {"privacy.trust": "local"}, "is 1 too"),
        ("posts/dp", {"privacy.trust": "distributed"}, "follow the protocol"),
        ("posts/dp", {"data.partition": "stratified"}, "only if the partition is public"),
        ("posts/fedavg", {"aggregation.secure": True}, "exact total"),
        ("surveys/split", {"privacy.epsilon": 2}, "delta is 0,"),
        ("surveys/split", {"split.labels": "client"}, "keeps the labels"),
        ("posts/dp", {"name": "<b>[a](b)"}, r"&lt;b&gt;\[a\](b)"),
    ],
)
def test_a_statement_follows_the_options(name, options, said):
    assert said in fedmental.statement(name, options)


def test_the_best_guess_is_randomised_responses_accuracy():
    assert best_guess(math.log(3), 0) == pytest.approx(0.75)
