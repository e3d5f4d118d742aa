from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from fedmental.tools.auditing.canaries import dp_sgd_bound, federated_bound, response_bound
from fedmental.training.federated import running_sum
from strategies import Quorum, Randomness, central_plan, distributed_plan, local_plan
from strategies.randomised_response import RandomisedResponse

PLANS = {
    "central": partial(central_plan, fraction=1.0, rounds=2, budget_shares=(0.35, 0.65)),
    "sampled": partial(central_plan, fraction=0.1, rounds=40),
    "local": partial(local_plan, fraction=0.7, rounds=4, noise_decay=0.5),
    "distributed": partial(distributed_plan, fraction=0.7, rounds=2, quorum=Quorum(4, 3), size=400),
    "dp-sgd": partial(central_plan, fraction=1.0, rounds=3),
    "sampled dp-sgd": partial(central_plan, fraction=0.2, rounds=10),
}
FEDERATED = [name for name in PLANS if "sgd" not in name]
AUDITS = [5, pytest.param(100, marks=pytest.mark.slow)]


@cache
def plan_for(name, epsilon=1.0):
    privacy = {"epsilon": epsilon, "delta": 1e-5, "clip_norm": 0.5, "randomness": Randomness(0)}
    return PLANS[name](users=100, **privacy)


def bounds_of(name, audits, epsilon=1.0):
    bound = federated_bound if name in FEDERATED else dp_sgd_bound
    plan = plan_for(name, epsilon)
    return np.array([bound(replace(plan, randomness=Randomness(n)), n) for n in range(audits)])


@pytest.mark.parametrize("audits", AUDITS)
@pytest.mark.parametrize("name", PLANS)
def test_a_correct_mechanism_is_bounded_closely_and_seldom_accused(name, audits):
    bounds = bounds_of(name, audits)
    assert np.median(bounds) > 0.7
    assert np.mean(bounds > 1) <= 0.05


@pytest.mark.parametrize("name", PLANS)
def test_half_the_noise_is_caught(name, monkeypatch):
    gaussian, skellam = Randomness.gaussian, Randomness.skellam
    monkeypatch.setattr(Randomness, "gaussian", lambda *given: gaussian(*given) / 2)
    monkeypatch.setattr(Randomness, "skellam", lambda *given: np.rint(skellam(*given) / 2))
    assert bounds_of(name, 3).min() > 1


@pytest.mark.parametrize("name", FEDERATED)
def test_clipping_off_is_caught(name, monkeypatch):
    monkeypatch.setattr(running_sum, "clip_scales", lambda lengths, clip_norm: 0 * lengths + 1)
    assert federated_bound(plan_for(name), 0) > 10


def test_sampling_more_people_than_planned_is_caught(monkeypatch):
    uniform = Randomness.uniform
    monkeypatch.setattr(Randomness, "uniform", lambda *given: uniform(*given) / 2)
    assert federated_bound(plan_for("sampled"), 0) > 1


@pytest.mark.parametrize("epsilon", [0.01, 8, 400])
@pytest.mark.parametrize("name", ["central", "sampled"])
def test_other_claims_are_not_exceeded(name, epsilon):
    (bound,) = bounds_of(name, 1, epsilon)
    assert (5 if epsilon > 1 else 0) <= bound <= epsilon


def test_no_noise_gives_a_large_bound():
    assert federated_bound(None, 0) > 7


@pytest.mark.parametrize("audits", AUDITS)
@pytest.mark.parametrize(("fields", "answers"), [(1, 2), (12, 5)])
def test_randomised_response_is_bounded_closely_however_thinly_spread(fields, answers, audits):
    def bounds(epsilon):
        releases = [RandomisedResponse(epsilon / fields, answers)] * fields
        return np.array([response_bound(releases, seed) for seed in range(audits)])

    honest = bounds(1)
    assert np.median(honest) > 0.7
    assert np.mean(honest > 1) <= 0.05
    assert bounds(2).min() > 1
