"""The private learner, against a calculation on paper and against scikit-learn."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import fedmental
from fedmental.config.parsing import load_config
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.training.federated import rule_client
from fedmental.training.federated.factored_updates import Products
from lightning_modules import CentredClassifier
from strategies import CentredLogistic, FixedSizeSampler, Randomness
from strategies.logistic_rules import Samples, directions
from strategies.weights import flatten, unflatten
from tests.strategies.test_accounting import recomputed
from tests.support import assert_same_model, made_up_posts, read_csv, saved_weights, write_csv

WORDS_ONLY = {"features.encoder": None}


@pytest.fixture
def run(tmp_path_factory):
    def run(config, options=None):
        out = tmp_path_factory.mktemp("run")
        return out, fedmental.run(config, {"privacy.noise": "seeded"} | (options or {}), out=out)

    return run


def test_the_centre_and_one_step_on_paper():
    """Two people at (0.6, 0) and (0, 0.6) differ from their mean along ±(1, -1) / √2."""
    strategy = CentredLogistic(residual_bound=1.0, prior=0.0)
    strategy.plan_rounds(users=2, noise=0.0, most_rounds=2)
    strategy.prepare(
        [np.zeros(2), np.zeros((2, 2)), np.zeros(2)], FixedSizeSampler(2, 1, Randomness(0))
    )
    samples = Samples(0.6 * np.eye(2), np.arange(2), np.arange(2))
    for number in (1, 2):
        rule = strategy.client_rule(number).build()
        left, right = rule.factors(strategy.weights, strategy.broadcast(number), samples)
        step = strategy.server_step((left.T @ right).ravel() / 2)
        strategy.weights = unflatten(flatten(strategy.weights) + step, strategy.weights)
        strategy.rounds_done = number
    centre, weight, bias = strategy.weights
    assert centre == pytest.approx([0.3, 0.3])
    # Each residual is ±1/2, and with no noise the step's size is the number of people.
    # The bias's 0.2 takes its part of the length.
    length = (2 * (1 + 0.2**2)) ** 0.5
    assert weight == pytest.approx(2 * 0.5 * np.array([[1, -1], [-1, 1]]) / length)
    assert bias == pytest.approx([0, 0])


@given(st.integers(0, 99))
def test_the_rule_and_the_module_see_the_same_directions(seed):
    torch.manual_seed(seed)
    model = CentredClassifier(5, 5, feature_blocks=[2, 3])
    with torch.no_grad():
        model.weight.copy_(torch.eye(5))
        model.centre.normal_(std=0.3)
    inputs = torch.randn(4, 5) * torch.rand(4, 1) * 2
    expected = directions(inputs.numpy(), model.centre.detach().numpy(), [2, 3])
    assert model(inputs).detach().numpy() == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.integers(0, 4), max_size=12).map(sorted), st.integers(0, 99))
def test_products_are_the_updates_that_they_stand_for(owners, seed):
    generator = np.random.default_rng(seed)
    left = generator.normal(size=(len(owners), 2))
    right = generator.normal(size=(len(owners), 3))
    whole = np.zeros((5, 6))
    for owner, one, other in zip(owners, left, right, strict=True):
        whole[owner] += np.outer(one, other).ravel()
    products = Products(left, right, np.array(owners, dtype=int), 5)
    scales = generator.integers(0, 3, 5).astype(float)
    assert products.lengths() == pytest.approx(np.linalg.norm(whole, axis=1))
    assert products.total(scales) == pytest.approx(scales @ whole)


@pytest.mark.parametrize(("config", "options"), [("posts/dp", WORDS_ONLY), ("surveys/dp", {})])
def test_a_block_at_once_equals_each_person_in_turn(run, monkeypatch, config, options):
    options = options | {
        "data.synthetic_users": 40,
        "privacy.epsilon": 8,
        "privacy.noise": "seeded",
    }
    at_once, _ = run(config, options)
    monkeypatch.setattr(rule_client, "OWN_RULES", ())
    in_turn, result = run(config, options)
    assert result["steps"]["done"] > 3
    assert_same_model(at_once, in_turn, atol=1e-4)


def test_the_open_twin_and_the_private_learner_are_near_scikit_learn(run):
    options = {"data.synthetic_users": 3000, "data.schema": "synthetic-office"}
    task = PlannedTask(load_config("surveys/linear", options))
    train, test = (task.featurise(side) for side in (task.split.train, task.split.test))
    right = 0
    for topic in {sample.topic for sample in train.samples}:
        own, tested = ([one.topic is topic for one in side.samples] for side in (train, test))
        model = LogisticRegression(max_iter=500).fit(
            train.tensors["vectors"][own], train.labels[own]
        )
        right += (
            model.predict(test.tensors["vectors"][tested]) == test.labels[tested].numpy()
        ).sum()
    for config, loss in (("surveys/linear", 0.015), ("surveys/dp", 0.03)):
        folder, result = run(config, options)
        assert result["test"]["accuracy"] > right / len(test) - loss
        assert result["test"]["accuracy"] > result["constant"]["accuracy"] + 0.1
    shares = [row["share"] for row in next(iter(fedmental.explain(folder)["outcomes"].values()))]
    assert sum(shares) == pytest.approx(len(task.data.records.surveys[0].schema.fields) - 1)


def test_the_twins_centre_is_the_mean(run):
    options = WORDS_ONLY | {"data.synthetic_users": 60, "features.word_buckets": 0}
    folder, _ = run("posts/linear", options)
    data = fedmental.datamodule("posts/linear", options)
    inputs = torch.stack([row for row, _ in data.train_dataset])
    mean = (inputs / inputs.norm(dim=1, keepdim=True).clamp(min=1)).mean(dim=0)
    torch.testing.assert_close(saved_weights(folder)["centre"], mean)


def test_a_topic_outside_the_markers_is_learnt_from_the_embedding(run, tmp_path, tiny_encoder):
    path = write_csv(tmp_path / "posts.csv", made_up_posts(120, ("cats", "dogs", "fish")))
    options = {"data.path": path, "features.encoder": tiny_encoder, "features.chunk_tokens": 32}
    folder, result = run("posts/dp", options | {"privacy.epsilon": 50})
    assert result["test"]["macro_f1"] > 0.8
    explained = fedmental.explain(folder, users=6)
    assert explained["largest_error"] < 1e-3
    assert "mean embedding" in explained["classes"]["cats"]["markers"]


def test_each_answers_weight_points_to_the_outcome_that_it_decides(run, tmp_path):
    rows = [[f"p{n}", "ab"[n % 2], "xyz"[n % 3], n % 5 == 0 and n % 2 == 0] for n in range(3000)]
    rows = [[*row[:3], "yes" if row[3] else "no"] for row in rows]
    path = write_csv(tmp_path / "s.csv", [["id", "sleep", "diet", "ill"], *rows])
    schema = tmp_path / "s.yaml"
    schema.write_text(fedmental.schema(path, ["ill"]))
    folder, result = run("surveys/dp", {"data.path": path, "data.schema": schema})
    assert result["test"]["auroc"] > 0.7  # One in ten is ill, and the best is 0.78.
    (weights,) = fedmental.explain(folder)["outcomes"].values()
    common = [row for row in weights if row["share"] > 0.1]
    assert max(common, key=lambda row: row["weights"]["yes"])["answer"] == "a"
    assert min(common, key=lambda row: row["weights"]["yes"])["answer"] == "b"
    predicted = fedmental.predict(folder, path)
    assert len(predicted) == 3000


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/dp", WORDS_ONLY),
        ("surveys/dp", {}),
        ("surveys/dp", {"federation.fraction": 0.5}),
        ("surveys/linear", {"privacy.epsilon": 1, "privacy.mechanism": "synthetic"}),
        ("surveys/ft-transformer-dp", {"trainer.epochs": 1, "data.synthetic_users": 100}),
    ],
)
def test_another_library_recomputes_the_ledger(run, config, options):
    folder, result = run(config, options)
    privacy = result["privacy"]
    for releases in privacy.get("releases_by_source", {"": privacy["releases"]}).values():
        assert 0.85 < recomputed(releases, 1e-4) <= privacy["epsilon"] + 0.001 <= 1.001
    assert "train_loss" not in read_csv(folder / "metrics.csv")[0]


@pytest.mark.parametrize(
    ("content", "options", "strategy"),
    [
        ("", [], "CentredLogistic"),
        ("", ["--privacy.trust", "local"], "ClosedForm"),
        ("privacy: {trust: local}", [], "ClosedForm"),
        ("privacy: {trust: local}", ["--privacy.trust=central"], "CentredLogistic"),
        ("", ["--privacy", json.dumps({"epsilon": 9, "trust": "local"})], "ClosedForm"),
        ("", ["--data.path", "ClosedForm.csv", "--name", "ridge"], "CentredLogistic"),
    ],
)
def test_who_gets_the_two_rounds(tmp_path, content, options, strategy):
    path = tmp_path / "mine.yaml"
    path.write_text(f"base: posts/dp\n{content}")
    assert load_config(path, options).strategy.class_path == f"strategies.{strategy}"


@pytest.mark.parametrize(
    "option",
    ["--strategy.estimator=ridge", "--strategy.init_args.first_share=0.2", "--strategy=ClosedForm"],
)
def test_the_closed_forms_options_name_its_config(option):
    with pytest.raises(fedmental.InputError, match="Run posts/dp-closed-form"):
        load_config("posts/dp", [option])
