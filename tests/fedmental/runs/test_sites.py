"""Several sites: shared items, natural sizes, and models that are joint, alone or personal."""

import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fedmental
from fedmental.config.inputs import DataSettings
from fedmental.config.parsing import load_config
from fedmental.config.sections import SiteSettings
from fedmental.data.sites import made_up_sites
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.task import LocalTask
from fedmental.tools.auditing.sensitivity import sensitivity_ratio
from fedmental.training import site_models as ridge
from strategies.robust import median, trimmed_mean
from tests.support import assert_same_model, made_up_posts, read_csv, write_csv

SIZES = {"north": 400, "south": 250, "west": 150}


def schema_of(name, column="sad", codes="[0, 1, 2, 3]", further=""):
    return (
        f"name: {name}\nid: id\nquestions:\n"
        f"  {column}: {{wording: {column}, answers: {codes}, item: sad}}\n"
        f"  tired: {{wording: Tired, answers: [0, 1, 2, 3]}}\n"
        f"  ill: {{wording: Ill, answers: yes_no}}\n{further}"
        "outcomes:\n  ill: {ask: 'Ill?'}\n"
    )


def answers(name, count, flipped=False):
    generator = random.Random(name)
    for number in range(count):
        sad = generator.randrange(4)
        is_ill = sad + generator.gauss(0, 0.6) > 1.5
        yield [f"p{number}", sad, generator.randrange(4), "yes" if is_ill != flipped else "no"]


def write_sites(folder, sizes=SIZES, flipped=()):
    """South calls the question `low`, and codes it from 1."""
    options = {"data.path": [], "data.schema": [], "data.same_people": False}
    for name, count in sizes.items():
        rows = list(answers(name, count, name in flipped))
        schema = schema_of(name)
        header = ["id", "sad", "tired", "ill"]
        if name == "south":
            header[1] = "low"
            rows = [[row[0], f"c{row[1] + 1}", *row[2:]] for row in rows]
            schema = schema_of(name, "low", "{0: [c1], 1: [c2], 2: [c3], 3: [c4]}")
        (folder / f"{name}.yaml").write_text(schema)
        options["data.schema"].append(str(folder / f"{name}.yaml"))
        options["data.path"].append(str(write_csv(folder / f"{name}.csv", [header, *rows])))
    return options


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("sites"))


@pytest.fixture
def run(tmp_path_factory):
    def run(config, options):
        out = tmp_path_factory.mktemp("run")
        return out, fedmental.run(config, {"privacy.noise": "seeded"} | options, out=out)

    return run


@pytest.mark.parametrize("config", ["surveys/linear", "surveys/ft-transformer"])
def test_a_site_that_is_left_out_gains_from_shared_items(run, sites, config):
    options = sites | {"data.left_out": "south", "trainer.epochs": 4}
    assert run(config, options)[1]["test"]["auroc"] > 0.8
    if config == "surveys/linear":
        with pytest.raises(InputError, match="nothing can be scored"):
            run(config, options | {"features.share_items": False})


def test_a_left_out_survey_that_shares_no_item_has_no_scores(run, tmp_path):
    options = write_sites(tmp_path, {"north": 80, "south": 60, "west": 60})
    rows = [["id", "owes", "rents", "ill"], *answers("west", 60)]
    write_csv(tmp_path / "west.csv", rows)
    own = schema_of("west").replace("sad", "owes").replace("tired", "rents")
    (tmp_path / "west.yaml").write_text(own.replace("Tired", "Rents"))
    options |= {"data.left_out": ["south", "west"], "trainer.epochs": 1}
    folder, result = run("surveys/linear", options)
    assert {row["source"] for row in read_csv(folder / "predictions.csv")} == {"south"}
    assert result["by_source"].keys() == {"south"}
    assert any("west/ill is not scored" in one for one in result["data"]["warnings"])


def test_a_question_never_asked_is_not_a_blank(tmp_path):
    options = write_sites(tmp_path, {"north": 30, "west": 30})
    rows = [["id", "sad", "tired", "ill", "debt"], *([*row, ""] for row in answers("west", 30))]
    write_csv(tmp_path / "west.csv", rows)
    debt = "  debt: {wording: Debt, answers: yes_no}\n"
    (tmp_path / "west.yaml").write_text(schema_of("west", further=debt))
    columns = LocalTask(load_config("surveys/linear", options)).train.inputs
    last_three = {
        sample.respondent.site: (vector[-3:].tolist(), shown[-3:].tolist())
        for sample, vector, shown in zip(
            columns.samples, columns.tensors["vectors"], columns.tensors["shown"], strict=True
        )
    }
    assert last_three == {"north": ([0, 0, 0], [False] * 3), "west": ([0, 0, 1], [True] * 3)}


def test_every_way_scores_the_same_people_by_site(run, sites):
    tested = []
    for config, model in (("linear", "joint"), ("linear", "alone"), ("dp", "personal")):
        folder, result = run(f"surveys/{config}", sites | {"sites.model": model})
        rows = read_csv(folder / "predictions.csv")
        tested.append([(row["id"], row["site"]) for row in rows])
        assert result["site_model"] == model
        for name, own in result["by_site"].items():
            truth = [row["label"] == "yes" for row in rows if row["site"] == name]
            risk = [float(row["score_yes"]) for row in rows if row["site"] == name]
            assert own["test"]["auroc"] == pytest.approx(roc_auc_score(truth, risk))
            assert own["test"]["auroc"] > 0.8
            assert own["train"] == pytest.approx(0.7 * SIZES[name], rel=0.15)
    assert tested[0] == tested[1] == tested[2]


def test_a_site_alone_owes_nothing_to_the_others(run, sites, tmp_path):
    first, _ = run("surveys/linear", sites | {"sites.model": "alone"})
    second, _ = run(
        "surveys/dp", write_sites(tmp_path, flipped=["west"]) | {"sites.model": "alone"}
    )
    assert_same_model(first / "sites" / "001", second / "sites" / "001", atol=0)
    assert json.loads((second / "result.json").read_text())["privacy"] is None


def test_a_site_that_differs_leans_less_on_the_joint_model(run, tmp_path):
    sizes = {"north": 1200, "south": 40, "west": 400}
    options = write_sites(tmp_path, sizes, flipped=["west"]) | {"sites.model": "personal"}
    by_site = run("surveys/linear", options)[1]["by_site"]
    assert by_site["west"]["lean"] < 0.2 < 0.35 < by_site["south"]["lean"]
    assert by_site["west"]["test"]["auroc"] > 0.85


def test_a_site_that_differs_is_not_misled_by_a_private_joint_model(run, tmp_path):
    sizes = {"north": 3000, "south": 40, "west": 400}
    options = write_sites(tmp_path, sizes, flipped=["west"]) | {"sites.model": "personal"}
    by_site = run("surveys/dp", options)[1]["by_site"]
    assert by_site["west"]["lean"] < by_site["south"]["lean"]
    assert by_site["west"]["test"]["auroc"] > 0.85


def test_a_small_site_gains_from_a_noised_joint_model():
    generator, gains = np.random.default_rng(0), []
    for _ in range(8):
        slopes = generator.normal(size=(20, 1)) * [-1, 0, 1, 0]
        features = np.eye(4)[generator.integers(3, size=(1060, 20))].reshape(1060, -1)
        features = (features - features.mean(axis=0)) / 20**0.5
        labels = (features @ slopes.ravel() + generator.normal(size=1060) / 2 > 0).astype(int)
        noised = np.append(slopes.ravel() + generator.normal(size=80), 0)
        problem = ridge.Problem(features[:60], labels[:60], np.ones((60, 2), bool), np.arange(60))
        alone, personal = (
            roc_auc_score(labels[60:], features[60:] @ (weights[1] - weights[0])[:-1])
            for joint in (None, np.array([-noised, noised]))
            for weights, _ in [ridge.fit_answers(problem, joint, [4] * 20, 1 / 300)]
        )
        gains.append(personal - alone)
    assert np.mean(gains) > 0.02


def test_one_candidate_is_scikit_learns_ridge(monkeypatch):
    monkeypatch.setattr(ridge, "_BIAS_RIDGE", 0.0)
    generator = np.random.default_rng(0)
    features = generator.normal(size=(90, 4))
    labels = (features[:, :3] + generator.normal(size=(90, 3))).argmax(axis=1)
    problem = ridge.Problem(features, labels, np.ones((90, 3), dtype=bool), np.arange(90))
    weights, _ = ridge.fit_site(problem, None, ridge.Choices({0.0: 0.0}, {2.0: 0.0}))
    reference = LogisticRegression(C=0.5, tol=1e-8).fit(features, labels)
    assert weights[:, :-1] == pytest.approx(reference.coef_, abs=0.01)


def test_a_sites_own_model_predicts_and_exports(run, sites, tmp_path):
    options = sites | {"sites.model": "personal", "privacy.noise": "secure"}
    folder, result = run("surveys/dp", options)
    west = sites["data.path"][2]
    own = fedmental.predict(folder, west, site="West")
    tested = [row for row in read_csv(folder / "predictions.csv") if row["site"] == "west"]
    assert {round(float(row["score_yes"]), 5) for row in tested} <= {
        round(row["score_yes"], 5) for row in own
    }
    assert own != fedmental.predict(folder, west)
    with pytest.raises(InputError, match="--no-guarantee"):
        fedmental.export(folder, out=tmp_path / "own", site="west")
    fedmental.export(folder, out=tmp_path / "own", site="west", no_guarantee=True)
    fedmental.declare(folder, {"data.same_people": False}, confirm=True)
    fedmental.export(folder, out=tmp_path / "joint")
    assert fedmental.predict(tmp_path / "own", west) == own
    for name, kind, guarantee in (("own", "personal", False), ("joint", "joint", True)):
        manifest = json.loads((tmp_path / name / "export.json").read_text())
        assert (manifest["kind"], manifest["guarantee"]) == (kind, guarantee)
    assert result["privacy"]["epsilon"] <= 1


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    """One has a single user, and one has only patients."""
    header, *rows = made_up_posts(120)

    def site(row):
        number = int(row[0][-3:])
        if number == 0:
            return "Lone"
        return "Patients" if number < 40 and row[2] == "depression" else "AB"[number // 2 % 2]

    path = tmp_path_factory.mktemp("clinics") / "posts.csv"
    write_csv(path, [[*header, "clinic"], *([*row, site(row)] for row in rows)])
    return {"data.path": str(path), "data.site_column": "clinic", "features.buckets": 64}


@pytest.mark.parametrize("model", ["alone", "personal"])
@pytest.mark.parametrize("module", [{}, {"model": "tests.outside.Perceptron"}])
def test_sites_of_one_person_or_one_class_take_part(run, clinics, model, module):
    options = clinics | module | {"sites.model": model, "trainer.epochs": 8}
    folder, result = run("posts/centralized", options)
    assert list(result["by_site"]) == ["A", "B", "Lone", "Patients"]
    assert result["by_site"]["Lone"]["test"] is None
    assert sum(own["samples"] for own in result["by_site"].values()) == result["counts"]["test"]
    assert module or result["test"]["macro_f1"] > 0.9
    if model == "alone":
        with pytest.raises(InputError, match="Give --site, one of: A, B"):
            fedmental.predict(folder, clinics["data.path"])
    assert len(fedmental.predict(folder, clinics["data.path"], site="a")) == 120


def test_sites_as_clients_take_a_pooled_step_when_weighed_by_size(run, clinics):
    options = clinics | {"stopping.monitor": "none", "trainer.epochs": 2, "federation.rounds": 2}
    by_site = {
        "sites.as_clients": True,
        "federation.weighting": "examples",
        "federation.fraction": 1,
    }
    federated, result = run("posts/fedavg", options | by_site)
    assert_same_model(federated, run("posts/centralized", options)[0], atol=1e-5)
    assert result["cost"]["client_updates"] == 2 * sum(
        own["train"] > 0 for own in result["by_site"].values()
    )
    assert fedmental.audit(federated)["label_recovery"] is None


def test_privacy_stays_by_person_where_sites_are_nodes(run, sites):
    options = sites | {"sites.as_clients": True, "sites.train_people": 60, "federation.rounds": 3}
    _, result = run("surveys/dp", options | {"privacy.trust": "distributed"})
    assert (result["privacy"]["nodes"], result["counts"]["train"]) == (3, 180)
    assert 0.9 < sensitivity_ratio(load_config("surveys/dp", options)) <= 1


def test_split_learning_takes_sites_at_their_own_sizes(survey_run, tmp_path):
    options = write_sites(tmp_path, {"north": 40, "west": 12}) | {"data.train_samples": None}
    folder, result = survey_run("surveys/split", options | {"sites.as_clients": True})
    assert result["shards"] == [own["train"] for own in result["by_site"].values()]
    assert len(fedmental.predict(folder, options["data.path"][1])) == 12


@given(st.integers(0, 99), st.integers(5, 12))
def test_robust_means_are_numpys_and_scipys(seed, nodes):
    updates = np.random.default_rng(seed).normal(size=(nodes, 3))
    weights = np.ones(nodes)
    assert median(updates, weights) == pytest.approx(np.median(updates, axis=0))
    assert trimmed_mean(updates, weights) == pytest.approx(trim_mean(updates, 0.2))


def test_a_node_that_lacks_an_item_has_no_say_in_it():
    updates = np.array([[0.0], [0.0], [0.0], [2.0]])
    assert median(updates, np.ones(4)) == pytest.approx([0.5])


@pytest.mark.parametrize("robust", ["median", "trimmed-mean"])
def test_a_robust_run_withstands_a_large_site_with_flipped_labels(run, tmp_path, robust):
    sizes = {"north": 200, "south": 200, "west": 200, "east": 200, "broken": 1200}
    options = write_sites(tmp_path, sizes, ["broken"]) | {"sites.as_clients": True}
    options |= {"privacy.epsilon": None, "federation.rounds": 12}
    plain, hardy = (
        run("surveys/dp", options | {"aggregation.robust": name})[1]["by_site"]["north"]["test"]
        for name in ("none", robust)
    )
    assert plain["auroc"] < 0.5 < 0.85 < hardy["auroc"]
    with pytest.raises(InputError, match=r"--aggregation\.robust"):
        mechanism_of(load_config("surveys/dp", {"aggregation.robust": robust}))


def test_made_up_sites_have_the_skews_that_are_asked_for():
    def table(**skews):
        people = [(f"u{n}", "ab"[n % 2]) for n in range(8000)]
        site_of = made_up_sites(people, SiteSettings(count=4, **skews), DataSettings(), 0)
        placed = [(site_of[one], n % 2) for n, one in enumerate(people)]
        return np.array([[placed.count((f"site-{s}", c)) for c in (0, 1)] for s in (1, 2, 3, 4)])

    assert table(size_skew=1).sum(axis=1) / 8000 == pytest.approx(
        [0.48, 0.24, 0.16, 0.12], abs=0.02
    )
    mild, strong = (table(label_skew=alpha) for alpha in (1000, 0.05))
    assert mild.min(axis=1).sum() > 3600
    assert strong.min(axis=1).sum() < 2500


def test_a_private_posts_run_with_a_site_column_can_be_audited(clinics):
    options = clinics | {"sites.as_clients": True, "sites.train_people": 9, "federation.rounds": 2}
    assert 0.5 < sensitivity_ratio(load_config("posts/dp-fedavg", options)) <= 1


def test_a_private_run_that_leaves_a_file_out_can_be_audited(tmp_path):
    paths = [str(write_csv(tmp_path / f"{n}.csv", made_up_posts(prefix=n))) for n in ("b", "a")]
    options = {"data.path": paths, "data.left_out": "b", "federation.rounds": 2}
    assert 0.5 < sensitivity_ratio(load_config("posts/dp-fedavg", options)) <= 1


def test_a_site_option_needs_sites(run):
    with pytest.raises(InputError, match="the data has no sites"):
        run("posts/centralized", {"sites.model": "alone", "data.synthetic_users": 40})


def test_the_joining_study_leaves_out_each_site(sites, clinics):
    for options, task, count in ((sites, "surveys", 3), (clinics, "posts", 4)):
        labels = [
            one["label"]
            for one in fedmental.sweep("studies/joining", options, dry_run=True)["runs"]
        ]
        assert all(label.startswith(task) for label in labels)
        assert (len(labels), sum("left_out" in label for label in labels)) == (5 + count, count)


def test_a_shared_outcome_has_one_constant_answer(run, tmp_path):
    options = write_sites(tmp_path, {"north": 120, "west": 80})
    for name, count, usual, rare in (("north", 120, "no", "yes"), ("west", 80, "yes", "no")):
        rows = [[f"p{n}", n % 4, n % 3, usual if n % 6 else rare] for n in range(count)]
        write_csv(tmp_path / f"{name}.csv", [["id", "sad", "tired", "ill"], *rows])
    folder, result = run("surveys/linear", options | {"trainer.epochs": 1})
    said_no = [row["label"] == "no" for row in read_csv(folder / "predictions.csv")]
    assert result["constant"]["accuracy"] == pytest.approx(np.mean(said_no))
    assert result["by_source"]["west"]["constant"]["accuracy"] > 0.5


@pytest.mark.parametrize("config", ["posts/centralized", "surveys/linear"])
def test_sites_too_small_to_train_alone_stop_no_other(run, tmp_path, config):
    tiny = [f"tiny{number}" for number in range(12)]
    places = [*tiny, *["north", "north", "west"] * 40]
    rows = [[*row, site] for row, site in zip(answers("north", len(places)), places, strict=True)]
    path = write_csv(tmp_path / "all.csv", [["id", "sad", "tired", "ill", "site"], *rows])
    options = {"data.path": path, "data.site_column": "site", "trainer.epochs": 1}
    if config == "surveys/linear":
        (tmp_path / "all.yaml").write_text(schema_of("all"))
        options["data.schema"] = tmp_path / "all.yaml"
    else:
        options |= {"data.user_column": "id", "data.text_column": "sad", "features.buckets": 64}
        options |= {"data.label_column": "ill", "data.clean": False}
    folder, result = run(config, options | {"sites.model": "alone"})
    assert {name for name, own in result["by_site"].items() if own.get("too_small")} == set(tiny)
    assert any("Too small to train alone" in one for one in result["data"]["warnings"])
    assert result["test"]["auroc"] is not None
    alone, joint = (read_csv(one / "predictions.csv") for one in (folder, run(config, options)[0]))
    assert [row["id"] for row in alone] == [row["id"] for row in joint]
    assert {row["site"] for row in alone} & set(tiny)
    with pytest.raises(InputError, match="too small to train alone"):
        fedmental.predict(folder, path, site="tiny0")
    if config == "surveys/linear":
        assert "too small to train alone" in fedmental.report(folder).read_text()
