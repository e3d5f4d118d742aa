import numpy as np
import pytest
from dp_accounting import NeighboringRelation, dp_event
from dp_accounting.pld import PLDAccountant
from hypothesis import given
from hypothesis import strategies as st

from strategies import Ledger, Randomness, Release, central_plan, local_plan

DELTA = 1e-5


def plan(trust, epsilon, fraction=0.7, rounds=100, users=350, **options):
    make = {"central": central_plan, "local": local_plan}[trust]
    options = {"clip_norm": 1.0, "randomness": Randomness(0)} | options
    return make(
        users=users, fraction=fraction, rounds=rounds, epsilon=epsilon, delta=DELTA, **options
    )


def recomputed(releases, interval=1e-3):
    """Epsilon by Google's dp-accounting, from the ledger as `result.json` holds it."""
    accountant = PLDAccountant(value_discretization_interval=interval)
    for release in releases:
        event = dp_event.GaussianDpEvent(release["noise_multiplier"])
        if release["sampling_rate"] < 1:
            event = dp_event.PoissonSampledDpEvent(release["sampling_rate"], event)
        accountant.compose(event, release["count"])
    return accountant.get_epsilon(DELTA)


@pytest.mark.parametrize(
    "epsilon", [0.1, 1, 10, 100, *(pytest.param(one, marks=pytest.mark.slow) for one in (5, 50))]
)
@pytest.mark.parametrize(
    ("trust", "fraction"),
    [("central", 0.1), ("central", 0.7), ("central", 1.0), ("local", 0.1), ("local", 0.7)],
)
def test_ledger_recomputes_within_its_target(trust, fraction, epsilon):
    ledger = plan(trust, epsilon, fraction).ledger_after(100)
    independent = recomputed(ledger.state_dict()["releases"], min(epsilon, 10) * 1e-4)
    assert 0.99 * epsilon < ledger.epsilon(DELTA) <= epsilon
    assert 0.8 * epsilon < independent <= epsilon


@pytest.mark.parametrize("decay", [0.5, -0.5])
def test_round_dependent_noise_is_accounted(decay):
    private = plan("local", 5, rounds=20, noise_decay=decay)
    assert private.user_noise_std(16) / private.user_noise_std(1) == pytest.approx(16**-decay)
    assert 4.95 < recomputed(private.ledger_after(20).state_dict()["releases"]) <= 5


@pytest.mark.parametrize(("epsilon", "multiplier"), [(1, 37.31), (50, 1.498), (100, 0.947)])
def test_unsampled_noise_is_the_exact_gaussians(epsilon, multiplier):
    assert plan("central", epsilon, 1.0).noise_multipliers[0] == pytest.approx(multiplier, rel=2e-3)


@given(
    users=st.integers(1, 30),
    rounds=st.integers(1, 12),
    fraction=st.floats(0.05, 1),
    decay=st.sampled_from([0, 0.5, -1]),
    seed=st.integers(0, 99),
)
def test_local_ledger_covers_every_user_after_every_round(users, rounds, fraction, decay, seed):
    private = plan(
        "local",
        4,
        fraction,
        rounds,
        users,
        noise_decay=decay,
        clip_norm=3.0,
        randomness=Randomness(seed),
    )
    exposure = np.zeros(users)
    for number in range(1, rounds + 1):
        exposure[private.sampler.cohort(number)] += (2 * 3.0 / private.user_noise_std(number)) ** 2
        releases = private.ledger_after(number).releases
        charged = sum(release.count / release.noise_multiplier**2 for release in releases)
        assert charged == pytest.approx(exposure.max())
        assert {(release.sampling_rate, release.neighbours) for release in releases} == {
            (1, "replace")
        }


def test_spent_epsilon_grows_from_zero():
    private = plan("central", 2, 0.2, rounds=10)
    spent = [private.ledger_after(number).epsilon(DELTA) for number in range(11)]
    assert spent[0] == 0
    assert np.all(np.diff(spent) > 0)


def test_a_plan_refuses_rounds_it_did_not_pay_for():
    with pytest.raises(ValueError, match="outside the 3"):
        plan("central", 1, rounds=3).server_noise(5, 4)


def test_almost_no_noise_gives_a_huge_epsilon():
    # Far out, epsilon is mu² / 2 + mu times the normal quantile at delta.
    assert Ledger([Release("replace", 1e-3)]).epsilon(DELTA) == pytest.approx(504_264, rel=1e-4)


@pytest.mark.parametrize(("fraction", "epsilon"), [(1.0, 1), (0.7, 1), (0.1, 1), (0.1, 8)])
def test_epsilon_for_a_replaced_person_against_dp_accounting(fraction, epsilon):
    ledger = plan("central", epsilon, fraction, rounds=20).ledger_after(20)
    (release,) = ledger.releases
    accountant = PLDAccountant(NeighboringRelation.REPLACE_ONE, value_discretization_interval=1e-3)
    noise = dp_event.GaussianDpEvent(release.noise_multiplier)
    accountant.compose(dp_event.PoissonSampledDpEvent(fraction, noise), 20)
    independent = accountant.get_epsilon(DELTA)
    assert release.neighbours == "zero-out"
    assert independent * 0.999 <= ledger.epsilon_replace(DELTA) < 1.2 * independent


def test_a_local_epsilon_is_already_for_a_replaced_person():
    ledger = plan("local", 3).ledger_after(100)
    assert ledger.epsilon_replace(DELTA) == ledger.epsilon(DELTA)


def test_ledger_state_round_trips():
    ledger, copy = plan("local", 1, rounds=5, noise_decay=1).ledger_after(5), Ledger()
    copy.load_state_dict(ledger.state_dict())
    assert copy == ledger
    assert len(copy.releases) == 5
