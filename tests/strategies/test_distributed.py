import math

import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from strategies import Ledger, Quorum, Randomness, SecureSum, distributed_plan
from strategies.accounting import SkellamRelease
from strategies.randomised_response import RandomisedResponse


def plan_for(**changes):
    sizes = {"users": 350, "fraction": 1.0, "rounds": 2, "quorum": Quorum(10, 9), "size": 50}
    privacy = {"epsilon": 1.0, "delta": 1e-5, "clip_norm": 1.0, "randomness": Randomness(0)}
    return distributed_plan(**(sizes | privacy | changes))


@given(st.floats(4, 400), st.integers(1, 3), st.sampled_from([1.5, 2, 3, 8]))
def test_the_bound_covers_the_exact_divergence(variance, shift, order):
    points, noise = np.arange(-120, 121), stats.skellam(variance / 2, variance / 2)
    # The ratio of Bessel functions stays exact far into the tails, where the mass underflows.
    logs = [np.log(special.ive(np.abs(points - by), variance)) for by in (shift, 0)]
    assert np.exp(logs[1][120]) == pytest.approx(noise.pmf(0))
    exact = special.logsumexp(order * logs[0] + (1 - order) * logs[1]) / (order - 1)
    bound = SkellamRelease(variance, shift, shift, 0).renyi(np.array([order]))[0]
    assert exact <= bound <= 4 * exact


@pytest.mark.parametrize("epsilon", [0.1, 1, 10, 100])
@pytest.mark.parametrize(("fraction", "rounds"), [(1.0, 2), (0.7, 100)])
def test_ledgers_recompute_as_the_gaussians_that_they_approach(epsilon, fraction, rounds):
    plan = plan_for(epsilon=epsilon, fraction=fraction, rounds=rounds)
    ledger, reloaded = plan.ledger_after(rounds), Ledger()
    reloaded.load_state_dict(ledger.state_dict())
    assert 0.99 * epsilon < reloaded.epsilon(1e-5) <= epsilon
    accountant = dp_accounting.rdp.RdpAccountant([*range(2, 64), 96, 128, 192, 256])
    for one in ledger.releases:
        assert one.variance == pytest.approx(9 * plan.node_noise_variance(1))
        multiplier = math.sqrt(one.variance) / one.l2_sensitivity
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier), one.count)
    assert 0.98 * epsilon < accountant.get_epsilon(1e-5) <= epsilon


def test_colluders_raise_each_nodes_noise():
    shares = [
        plan.node_noise_variance(1) / plan.sensitivity**2
        for plan in (plan_for(), plan_for(colluding_nodes=6))
    ]
    assert shares[1] / shares[0] == pytest.approx(9 / 3, rel=0.01)
    with pytest.raises(ValueError, match="no honest node"):
        plan_for(colluding_nodes=9)


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("variance", [3.0, 2.0**36])
def test_noise_is_whole_and_has_the_declared_variance(seed, variance):
    draws = Randomness(seed).skellam(200_000, variance, 1, 0)
    assert np.array_equal(draws, np.rint(draws))
    assert draws.var() == pytest.approx(variance, rel=0.025)
    assert stats.kurtosis(draws) == pytest.approx(1 / variance, abs=0.12)


@given(st.integers(3, 100), st.integers(10, 20_000), st.sampled_from([0.1, 1, 50]))
def test_no_sum_can_wrap_round(nodes, users, epsilon):
    plan = plan_for(users=users, quorum=Quorum(nodes, nodes), epsilon=epsilon)
    limit = plan.secure_sum.quorum.limit
    assert users * plan.secure_sum.scale + 19 * plan.node_noise_variance(1) ** 0.5 < limit
    assert 2 * limit * nodes < 2**32


def test_settings_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        plan_for(users=100_000, quorum=Quorum(100, 90), size=10**6)
    with pytest.raises(ValueError, match="overflow"):
        SecureSum.sized_for(Quorum(100, 90), 10**6, 8.0)


@pytest.mark.parametrize(("epsilon", "answers"), [(0.2, 2), (1.0, 3), (3.0, 7)])
def test_randomised_response_has_its_declared_odds(epsilon, answers):
    uniforms = (np.arange(100_000) + 0.5) / 100_000
    told = RandomisedResponse(epsilon, answers).respond(np.ones(len(uniforms), int), uniforms)
    counts = np.bincount(told, minlength=answers)
    odds = [1 if answer == 1 else math.exp(epsilon) for answer in range(answers)]
    assert counts[1] / counts == pytest.approx(odds, rel=1e-3)
