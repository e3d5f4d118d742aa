"""The strategies against scripted nodes, with no model and no application."""

import itertools
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters

from strategies import (
    FedAvg,
    FedOpt,
    FedProx,
    FixedSizeSampler,
    Instructions,
    Quorum,
    Randomness,
    RoundFailed,
    Scaffold,
    UpdateSum,
    central_plan,
    distributed_plan,
    local_plan,
)

PRIVACY = {"epsilon": 2.0, "delta": 1e-5, "clip_norm": 0.5, "randomness": Randomness(0)}


def node(first, count):
    properties = SimpleNamespace(properties={"first_user": first, "user_count": count})
    return SimpleNamespace(cid=str(first), get_properties=lambda *_, **__: properties)


def start(strategy, participation=None, size=1, hosted=(1,), **options):
    firsts = itertools.accumulate(hosted, initial=0)
    nodes = [node(first, count) for first, count in zip(firsts, hosted, strict=False)]
    participation = participation or FixedSizeSampler(sum(hosted), 1.0, Randomness(0))
    strategy.prepare([np.zeros(size, np.float32)], participation, **options)
    strategy.initialize_parameters(SimpleNamespace(all=lambda: {n.cid: n for n in nodes[::-1]}))
    return strategy


def asked(strategy):
    messages = strategy.configure_fit(0, ndarrays_to_parameters(strategy.weights), None)
    return [(host, Instructions.from_config(message.config)) for host, message in messages]


def play_round(strategy, answer, order=list):
    """`answer(instructions)` gives an UpdateSum, or an exception for a node that crashes."""
    results, failures = [], []
    for host, instructions in asked(strategy):
        if isinstance(reply := answer(instructions), Exception):
            failures.append(reply)
        else:
            arrays, weight, metrics = reply.to_reply(instructions)
            status = Status(Code.OK, "")
            results.append((host, FitRes(status, ndarrays_to_parameters(arrays), weight, metrics)))
    strategy.aggregate_fit(0, order(results), failures)
    return strategy.weights[0]


def constant(value, size=1):
    return lambda told: UpdateSum(np.full(size, value * len(told.users), float), len(told.users))


# Updates 1, -2, 0.5 with beta1 = beta2 = 0.5 and tau = 2 give m = 0.5, -0.75, -0.125, and these v.
@pytest.mark.parametrize(
    ("optimizer", "second_moments"),
    [("adam", [2.5, 3.25, 1.75]), ("yogi", [3.5, 5.5, 5.375]), ("adagrad", [5, 9, 9.25])],
)
def test_fedopt_matches_three_rounds_on_paper(optimizer, second_moments):
    strategy = start(FedOpt(optimizer, server_learning_rate=0.1, beta1=0.5, beta2=0.5, tau=2))
    weights = [play_round(strategy, constant(update))[0] for update in (1, -2, 0.5)]
    steps = 0.1 * np.array([0.5, -0.75, -0.125]) / (np.sqrt(second_moments) + 2)
    np.testing.assert_allclose(weights, np.cumsum(steps), rtol=1e-6)
    assert strategy.weights[0].dtype == np.float32


def test_fedavg_divides_by_the_weight_that_nodes_report():
    strategy = start(FedAvg(server_learning_rate=0.5), hosted=(1, 1))
    sums = {0: UpdateSum(np.array([3.0]), 3), 1: UpdateSum(np.array([9.0]), 1)}
    assert play_round(strategy, lambda told: sums[told.users[0]]) == [1.5]


def test_each_node_hears_only_of_its_own_users():
    told = [instructions for _, instructions in asked(start(FedProx(mu=0.3), hosted=(2, 3)))]
    assert [one.users for one in told] == [(0, 1), (2, 3, 4)]
    assert {one.proximal_mu for one in told} == {0.3}


def test_reply_order_cannot_change_the_sum():
    values = [1e16, 1.0, -1e16, 1.0]  # Their floating-point sum depends on the order.
    outcomes = {
        play_round(
            start(FedAvg(), hosted=(1, 1, 1, 1)),
            lambda told: UpdateSum(np.array([values[told.users[0]]]), 1),
            order=lambda results, order=order: [results[at] for at in order],
        )[0]
        for order in itertools.permutations(range(4))
    }
    assert len(outcomes) == 1


def crashing(users):
    return lambda told: OSError("disk full") if told.users[0] in users else constant(1)(told)


def test_a_few_failures_are_left_out_and_too_many_stop_the_run():
    strategy = start(FedAvg(), hosted=(1,) * 10, max_failed_share=0.1)
    assert play_round(strategy, crashing({3})) == [1]
    assert (strategy.client_updates, strategy.failed_updates) == (9, 1)
    with pytest.raises(RoundFailed, match=r"Round 2: 2 of 10 clients failed.*disk full"):
        play_round(strategy, crashing({3, 4}))


def test_a_private_round_tolerates_no_failure():
    plan = central_plan(users=10, fraction=1, rounds=2, **PRIVACY)
    strategy = start(FedAvg(), plan, hosted=(1,) * 10, max_failed_share=0.5)
    with pytest.raises(RoundFailed, match="1 of 10"):
        play_round(strategy, lambda told: OSError() if told.users == (3,) else constant(0)(told))


def test_a_non_finite_model_stops_the_run():
    with pytest.raises(RoundFailed, match="no longer finite"):
        play_round(start(FedAvg()), constant(1e300))


def test_central_noise_is_as_declared_even_in_an_empty_round():
    plan = central_plan(users=4, fraction=0.01, rounds=5, **PRIVACY)
    assert len(plan.sampler.cohort(1)) == 0
    strategy = start(FedAvg(), plan, size=100_000, hosted=(2, 2))
    weights = play_round(strategy, constant(0, 100_000))
    (release,) = strategy.ledger.releases
    assert weights.std() == pytest.approx(release.noise_multiplier * 0.5 / 0.04, rel=0.01)
    assert (release.count, release.sampling_rate) == (1, 0.01)


def test_the_private_denominator_ignores_what_nodes_claim():
    plan = central_plan(users=10, fraction=0.5, rounds=1, **PRIVACY)
    silent, moved = (
        play_round(start(FedAvg(), plan, hosted=(10,)), lambda _, reply=reply: reply)
        for reply in (UpdateSum(np.zeros(1), 1), UpdateSum(np.full(1, 0.5), 999))
    )
    assert moved - silent == pytest.approx(0.5 / 5, rel=1e-5)


def test_noise_goes_in_before_the_server_optimiser():
    plan = central_plan(users=1, fraction=1, rounds=1, **PRIVACY)
    strategy = start(FedOpt("adagrad", 0.1, beta1=0, tau=1e-9), plan, size=1000)
    np.testing.assert_allclose(np.abs(play_round(strategy, constant(0, 1000))), 0.1, rtol=1e-3)


def test_under_local_trust_users_add_the_noise_and_the_server_none():
    strategy = start(FedAvg(), local_plan(users=1, fraction=1, rounds=1, **PRIVACY))
    ((_, told),) = asked(strategy)
    assert play_round(strategy, constant(0.25)) == [0.25]
    assert told.clip_norm == 0.5
    assert told.noise_std == pytest.approx(2 * 0.5 * strategy.ledger.releases[0].noise_multiplier)


def test_unsafe_set_ups_are_refused():
    plan = central_plan(users=1, fraction=1, rounds=1, **PRIVACY)
    with pytest.raises(ValueError, match="weigh equally"):
        start(FedAvg(), plan, weigh_by_examples=True)
    with pytest.raises(ValueError, match="floating-point"):
        FedAvg().prepare([np.zeros(1, np.int64)], plan)
    with pytest.raises(RoundFailed, match="exactly once"):
        start(FedAvg(), plan, hosted=(1, 1))


def test_no_round_starts_after_the_caller_says_stop():
    strategy = start(FedAvg(), after_round=lambda number, weights: number < 2)
    play_round(strategy, constant(1))
    play_round(strategy, constant(1))
    assert asked(strategy) == []


def test_a_restored_strategy_carries_on_as_the_original():
    plan = central_plan(users=6, fraction=0.5, rounds=4, **PRIVACY)
    original, restored = (start(FedOpt("yogi", 0.1), plan, 3, (6,)) for _ in range(2))
    play_round(original, constant(0.1, 3))
    play_round(original, constant(0.2, 3))
    restored.load_state_dict(original.state_dict())
    for strategy in (original, restored):
        play_round(strategy, constant(-0.1, 3))
    np.testing.assert_equal(restored.state_dict(), original.state_dict())
    assert restored.ledger.releases[0].count == 3


@pytest.mark.parametrize("bad", [np.array([np.nan]), np.ones(2)])
def test_a_malformed_or_non_finite_reply_is_a_failure(bad):
    def answer(told):
        return UpdateSum(bad, 1) if told.users == (0,) else constant(2)(told)

    assert play_round(start(FedAvg(), hosted=(1, 9), max_failed_share=0.1), answer) == 2
    with pytest.raises(RoundFailed, match="wrong size, or not finite"):
        play_round(start(FedAvg(), hosted=(1, 9)), answer)


DISTRIBUTED = partial(distributed_plan, quorum=Quorum(3, 3), size=100)


def refused(strategy, plan, fit, cause):
    """`fit(instructions, size)` is each of three clients' own reply."""
    start(strategy, plan(users=3, fraction=1, rounds=1, **PRIVACY), 50, (1, 1, 1))
    results = []
    for host, told in asked(strategy):
        arrays, weight, metrics = fit(told, strategy.update_size(1))
        status = Status(Code.OK, "")
        results.append((host, FitRes(status, ndarrays_to_parameters(arrays), weight, metrics)))
    with pytest.raises(RoundFailed, match=cause):
        strategy.aggregate_fit(0, results, [])
    assert not (strategy.ledger.releases or strategy.weights[0].any())


@pytest.mark.parametrize("plan", [central_plan, local_plan, DISTRIBUTED])
@pytest.mark.parametrize("strategy", [FedAvg, partial(FedProx, 0.1), FedOpt, Scaffold])
def test_a_private_plan_refuses_a_plain_client_however_small_its_reply(strategy, plan):
    refused(strategy(), plan, lambda _, size: ([np.full(size, 1e-3)], 37, {}), "does not say")


@pytest.mark.parametrize(
    ("plan", "value", "change", "cause"),
    [
        (central_plan, 0.071, {}, "too long"),  # Just over the clip norm.
        (local_plan, 1000, {}, "too long"),
        (local_plan, 0.07, {}, "too short"),  # Clipped, with no noise.
        (central_plan, 0, {"clip_norm": 5.0}, "does not say"),
        (local_plan, 2, {"noise_std": 0.0}, "does not say"),
    ],
)
def test_a_private_plan_checks_what_a_client_says_that_it_did(plan, value, change, cause):
    def fit(told, size):
        return UpdateSum(np.full(size, float(value)), 1).to_reply(replace(told, **change))

    refused(FedAvg(), plan, fit, cause)


def test_a_distributed_plan_refuses_shares_that_came_unmasked():
    def fit(told, size):
        return UpdateSum(np.zeros(size), 1).to_masked_reply(told, Randomness(0), told.first_user)

    refused(FedAvg(), DISTRIBUTED, fit, "not masked")


@pytest.mark.parametrize("size", [1, 3, 5000])
@pytest.mark.parametrize("plan", [central_plan, local_plan])
def test_honest_clients_at_the_clip_norm_are_never_refused(plan, size):
    random = np.random.default_rng(0)

    def honest(told):
        users = len(told.users)
        noise = random.normal(0, told.noise_std, (users, size)).sum(axis=0)
        return UpdateSum(users * np.full(size, 0.5 / size**0.5, np.float32) + noise, users)

    strategy = start(FedAvg(), plan(users=6, fraction=1, rounds=50, **PRIVACY), size, (1, 5))
    for _ in range(50):
        play_round(strategy, honest)
    assert strategy.ledger.epsilon(1e-5) == pytest.approx(2, rel=0.01)
