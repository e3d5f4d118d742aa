import shutil

import dp_accounting
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestCentroid

import fedmental
from fedmental import InputError
from fedmental.config.files import shipped_documents
from fedmental.features.examples import Examples
from fedmental.features.featurisers import Vectors
from fedmental.training.federated.cohort import sum_updates
from fedmental.training.state import get_weights, set_weights
from lightning_modules import MarkerClassifier
from strategies import ClosedForm, FixedSizeSampler, Randomness, central_plan
from strategies.weights import flatten, unflatten
from tests.support import made_up_posts, write_csv

WORDS_ONLY = {"features.encoder": None, "data.synthetic_users": 400}


def clusters(shares, count, spread=0.05, seed=0):
    generator = np.random.default_rng(seed)
    labels = generator.choice(len(shares), count, p=shares)
    features = 0.08 * np.eye(8)[labels] + spread * generator.standard_normal((count, 8))
    return torch.tensor(features).float(), torch.tensor(labels)


def fitted(features, labels, epsilon=None, **options):
    model, strategy = MarkerClassifier(8, int(labels.max()) + 1), ClosedForm(**options)
    users, noise = len(labels), Randomness(0)
    budget = {"epsilon": epsilon, "delta": 1e-5, "budget_shares": strategy.budget_shares}
    strategy.prepare(
        get_weights(model),
        central_plan(users=users, fraction=1, rounds=2, clip_norm=1, randomness=noise, **budget)
        if epsilon
        else FixedSizeSampler(users, 1.0, noise),
    )
    node = {"examples": Examples(Vectors(features), labels, (1,) * users), "trainer": None}
    for number in (1, 2):
        asked = strategy.instructions(number, range(users))
        summed = sum_updates(strategy.weights, asked, seed=0, noise=noise, **node)
        step = strategy.server_step(strategy.release(summed, number))
        strategy.weights = unflatten(flatten(strategy.weights) + step, strategy.weights)
        strategy.rounds_done = number
    set_weights(model, strategy.weights)
    return model.requires_grad_(False)


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([[0.5, 0.5], [0.8, 0.2], [0.5, 0.3, 0.2]]))
def test_without_noise_the_weights_are_scikit_learns_class_means(seed, shares):
    features, labels = clusters(shares, 200, 0.03, seed)
    model = fitted(features, labels)
    scaled = model.gains * features
    torch.testing.assert_close(model.centre, scaled.mean(dim=0), atol=1e-3, rtol=0)
    directions = torch.nn.functional.normalize(scaled - model.centre)
    means = NearestCentroid().fit(directions, labels).centroids_ - directions.mean(dim=0).numpy()
    np.testing.assert_allclose(model.weight, 8 * means, atol=1e-4)


@pytest.mark.parametrize("estimator", ["means", "ridge"])
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.92, 0.08], [0.6, 0.25, 0.15]])
def test_epsilon_1_costs_little_for_any_classes(estimator, shares):
    train, (features, labels) = clusters(shares, 1500), clusters(shares, 3000, seed=1)
    plain, private = (
        f1_score(labels, model(features).argmax(dim=1), average="macro")
        for model in (fitted(*train, epsilon, estimator=estimator) for epsilon in (None, 1))
    )
    assert private > max(plain - 0.03, 0.72)


def test_ridge_undoes_a_correlation_that_misleads_the_means():
    features, labels = clusters([0.5, 0.5], 2000, 0.01)
    features[:, 1] = 0.1 * torch.randn(2000, generator=torch.Generator().manual_seed(0))
    features[:, 0] += features[:, 1]
    means, ridge = (
        (fitted(features, labels, estimator=one, ridge=0.1)(features).argmax(dim=1) == labels).sum()
        for one in ("means", "ridge")
    )
    assert ridge > means + 300


def test_more_noise_fades_the_larger_groups():
    def relative_gain(epsilon):
        gains = fitted(*clusters([0.5, 0.5], 300), epsilon, feature_groups=[1, 7]).gains
        return gains[1] / gains[0]

    assert relative_gain(None) == pytest.approx(0.75)
    assert relative_gain(0.1) < 0.6 * relative_gain(10)


@pytest.mark.parametrize(("trust", "epsilon"), [("central", 1), ("distributed", 1), ("local", 50)])
def test_the_recipe_learns_under_each_trust(small_run, trust, epsilon):
    options = WORDS_ONLY | {"privacy.trust": trust, "privacy.epsilon": epsilon}
    _, result = small_run("posts/dp-closed-form", options)
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.35
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for release in result["privacy"]["releases"]:
        event = dp_accounting.GaussianDpEvent(release["noise_multiplier"])
        accountant.compose(event, release["count"])
    assert result["steps"]["done"] == len(result["privacy"]["releases"]) == 2
    assert 0.9 * epsilon < accountant.get_epsilon(1e-5) <= epsilon


@pytest.mark.parametrize("options", [{"setting": "centralized"}, {"strategy": "FedAvg"}])
def test_the_module_also_learns_by_gradient(small_run, options):
    longer = {"trainer.epochs": 10, "federation.rounds": 20, "privacy.epsilon": None}
    _, result = small_run("posts/dp-closed-form", WORDS_ONLY | longer | options)
    assert result["test"]["auroc"] > 0.8


def test_a_run_keeps_its_markers(small_run, tiny_encoder, tmp_path):
    own = shutil.copy(shipped_documents("markers")["distress"], tmp_path)
    options = {"features.markers": own, "features.encoder": tiny_encoder}
    folder, _ = small_run("posts/dp-closed-form", options | {"features.chunk_tokens": 32})
    posts = write_csv(tmp_path / "posts.csv", made_up_posts(4))
    before = fedmental.predict(folder, posts)
    shutil.copy(shipped_documents("markers")["pronouns"], own)
    assert fedmental.predict(folder, posts) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"federation.rounds": 1}, "takes 2 rounds"),
        ({"privacy.clip_norm": 2}, "clip norm must be 1"),
        ({"model": "LinearClassifier"}, "four weights"),
        ({"features.markers": "absent"}, "not among the markers"),
    ],
)
def test_what_cannot_work_is_refused(small_run, options, cause):
    with pytest.raises(InputError, match=cause):
        small_run("posts/dp-closed-form", WORDS_ONLY | options)
