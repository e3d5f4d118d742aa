import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from strategies import auditing
from strategies.accounting import Release


def test_the_bound_with_no_assumption_on_paper():
    present = np.arange(400) % 2 == 0
    rate = 0.025 ** (1 / 100)  # Clopper-Pearson's, for 100 hits of 100.
    expected = np.log((rate - 0.01) / (1 - rate))
    assert auditing.epsilon_lower_bound(present * 1.0, present, 0.01) == pytest.approx(expected)
    assert auditing.epsilon_lower_bound(np.ones(400), present, 0.01) == 0


def test_mu_on_paper():
    present = np.arange(400) % 2 == 0
    expected = 2 * norm.ppf(0.025 ** (1 / 180))  # 180 hits of 180, on each side.
    assert auditing.mu_lower_bound(present * 1.0, present) == pytest.approx(expected)
    assert auditing.mu_lower_bound(np.ones(400), present) == 0


@pytest.mark.parametrize("mu", [0, 0.3, 2])
def test_mu_is_seldom_overstated(mu):
    present = np.arange(4000) % 2 == 0
    noises = np.random.default_rng(0).standard_normal((100, 4000))
    bounds = np.array([auditing.mu_lower_bound(noise + mu * present, present) for noise in noises])
    assert (bounds > mu).sum() <= 5
    assert np.median(bounds) > mu - 0.2


@given(st.floats(0.01, 100), st.floats(-100, 100))
def test_mu_does_not_depend_on_the_scores_units(scale, shift):
    present = np.arange(400) % 2 == 0
    scores = np.random.default_rng(0).standard_normal(400) + present
    expected = auditing.mu_lower_bound(scores, present)
    assert auditing.mu_lower_bound(scale * scores + shift, present) == expected > 0


@pytest.mark.parametrize(("multiplier", "rate", "count"), [(1.0, 0.01, 100), (20, 0.7, 60)])
def test_sampled_epsilon_is_just_under_another_librarys(multiplier, rate, count):
    dp = pytest.importorskip("dp_accounting")
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(multiplier)), count)
    exact = accountant.get_epsilon(1e-5)
    found = auditing.sampled_epsilon([Release("zero-out", multiplier, rate, count)], 1e-5)
    assert exact - 0.04 < found <= exact


def test_the_odds_bound_on_paper():
    tables = np.array([[[7500, 2500], [2500, 7500]]] * 2)
    error = np.sqrt(4 / 7500 + 4 / 2500) / 2
    expected = 2 * np.log(3) - 2.576 * error
    assert auditing.odds_lower_bound(tables) == pytest.approx(expected, abs=1e-3)
