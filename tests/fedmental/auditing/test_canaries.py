from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from fedmental.auditing.canaries import dp_sgd_bound, federated_bound, response_bound
from fedmental.training import cohort
from strategies import Quorum, Randomness, central_plan, distributed_plan, local_plan
from strategies.auditing import epsilon_lower_bound
from strategies.randomised_response import RandomisedResponse

PLANS = {
    "central": partial(central_plan, fraction=1.0, rounds=2),
    "sampled": partial(central_plan, fraction=0.5, rounds=4),
    "local": partial(local_plan, fraction=1.0, rounds=1),
    "distributed": partial(distributed_plan, fraction=0.7, rounds=2, quorum=Quorum(4, 3), size=400),
}


@cache
def plan_for(name, epsilon=1.0):
    privacy = {"epsilon": epsilon, "delta": 1e-5, "clip_norm": 0.5, "randomness": Randomness(0)}
    return PLANS[name](users=100, **privacy)


def test_the_bound_on_paper():
    present = np.arange(400) % 2 == 0
    rate = 0.025 ** (1 / 100)  # Clopper-Pearson's, for 100 hits of 100.
    expected = np.log((rate - 0.01) / (1 - rate))
    assert epsilon_lower_bound(present * 1.0, present, 0.01) == pytest.approx(expected)
    assert epsilon_lower_bound(np.ones(400), present, 0.01) == 0


@pytest.mark.parametrize("name", PLANS)
def test_correct_mechanisms_pass_at_least_90_of_100_audits(name):
    plans = (replace(plan_for(name), randomness=Randomness(seed)) for seed in range(100))
    bounds = [federated_bound(plan, seed, 400) for seed, plan in enumerate(plans)]
    assert sum(bound > 1 for bound in bounds) <= 10


def test_on_a_tight_mechanism_the_bound_comes_close_and_seldom_exceeds():
    bounds = np.array([response_bound([RandomisedResponse(1.0, 2)], seed) for seed in range(100)])
    assert (bounds > 1).sum() <= 10
    assert np.median(bounds) > 0.7


@pytest.mark.parametrize("name", PLANS)
def test_clipping_off_is_caught(name, monkeypatch):
    monkeypatch.setattr(cohort, "clip", lambda rows, clip_norm: rows)
    assert federated_bound(plan_for(name), 0) > 2


@pytest.mark.parametrize("name", PLANS)
def test_a_tenth_of_the_noise_is_caught(name, monkeypatch):
    gaussian, skellam = Randomness.gaussian, Randomness.skellam
    monkeypatch.setattr(Randomness, "gaussian", lambda *given: gaussian(*given) / 10)
    monkeypatch.setattr(Randomness, "skellam", lambda *given: np.rint(skellam(*given) / 10))
    assert federated_bound(plan_for(name), 0) > 1


def test_dp_sgd_passes_and_its_faults_are_caught(monkeypatch):
    plan = plan_for("sampled")
    assert dp_sgd_bound(plan, 0) < 1
    weaker = replace(plan, noise_multipliers=tuple(z / 10 for z in plan.noise_multipliers))
    assert dp_sgd_bound(weaker, 0) > 1
