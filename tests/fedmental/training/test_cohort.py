import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmental.config.parsing import load_config
from fedmental.features.examples import Examples
from fedmental.features.featurisers import Vectors
from fedmental.training.components import build_model
from fedmental.training.federated.nodes import UsersClient, Worker
from fedmental.training.federated.running_sum import RunningSum
from fedmental.training.state import get_weights
from strategies import Instructions, Randomness

LOOPS = ["auto", "trainer"]


def set_up(options=None, inputs=None):
    if inputs is None:
        inputs = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
    users = len(inputs)
    examples = Examples(Vectors(inputs), torch.arange(users) % 2, tuple(range(1, users + 1)))
    config = load_config("posts/fedavg", options or {})
    weights = get_weights(build_model(config, examples.inputs.model_arguments | {"num_classes": 2}))
    return Worker(
        config, examples, build_model(config, examples.inputs.model_arguments | {"num_classes": 2})
    ), weights


def total(worker, weights, *users, **options):
    return worker.sum_updates(weights, Instructions(1, users, **options)).total


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("mu", [0.0, 0.7])
def test_local_steps_with_the_proximal_term_on_paper(loop, mu):
    options = {
        "federation.client_loop": loop,
        "federation.local_epochs": 3,
        "model.learning_rate": 0.5,
    }
    worker, _ = set_up(options, torch.tensor([[2.0]]))
    start = np.array([[0.3, -0.1], [0.2, 0.4]])  # A row a class: its weight, then its bias.
    now, features = start.copy(), np.array([2.0, 1.0])
    for _ in range(3):
        odds = np.exp(now @ features)
        now -= 0.5 * (np.outer(odds / odds.sum() - [1, 0], features) + mu * (now - start))
    weights = [start[:, :1].astype("f4"), start[:, 1].astype("f4")]
    moved = total(worker, weights, 0, proximal_mu=mu)
    np.testing.assert_allclose(moved, (now - start).T.ravel(), atol=1e-6)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("model", ["Perceptron", "Remembering"])
def test_each_user_trains_alone_whoever_came_before(loop, model):
    options = {"model": f"tests.outside.{model}", "federation.client_loop": loop}
    options["federation.local_epochs"] = 2
    alone = sum(total(*set_up(options), user) for user in range(3))
    assert np.abs(alone).max() > 0.01
    np.testing.assert_allclose(total(*set_up(options), 2, 0, 1), alone, atol=1e-12)


@pytest.mark.parametrize("model", ["Perceptron", "Scheduled"])
def test_auto_gives_the_trainers_weights(model, caplog):
    options = {"model": f"tests.outside.{model}", "federation.local_epochs": 3}
    with caplog.at_level("INFO", "fedmental"):
        auto, trainer = (
            total(*set_up(options | {"federation.client_loop": loop}), 0, 1, proximal_mu=0.1)
            for loop in LOOPS
        )
    np.testing.assert_allclose(auto, trainer, atol=1e-7)
    assert ("gets a Lightning Trainer" in caplog.text) == (model == "Scheduled")


def test_weighing_by_examples():
    worker, weights = set_up()
    summed = worker.sum_updates(weights, Instructions(1, (0, 4), weigh_by_examples=True))
    assert summed.weight == 1 + 5
    np.testing.assert_allclose(
        summed.total, total(worker, weights, 0) + 5 * total(worker, weights, 4)
    )


@pytest.fixture(scope="module")
def extreme_users():
    scales = torch.tensor([0, 1e-3, 1, 1e4, 1e30, float("inf"), float("nan")])
    return set_up(inputs=scales[:, None] * torch.ones(7, 3))


@given(users=st.lists(st.integers(0, 6), min_size=1, unique=True), bound=st.floats(0.01, 10))
def test_one_user_moves_a_private_sum_by_at_most_the_bound(extreme_users, users, bound):
    with_them, without = (
        total(*extreme_users, *some, clip_norm=bound) for some in (users, users[1:])
    )
    assert np.linalg.norm(with_them - without) <= bound * (1 + 1e-9)


def test_a_private_reply_holds_nothing_but_the_sum(extreme_users):
    worker, weights = extreme_users
    told = Instructions(1, tuple(range(7)), clip_norm=1.0)
    _, count, metrics = UsersClient(worker, range(7)).fit(weights, told.to_config())
    assert (count, metrics) == (7, {"clip_norm": 1.0, "noise_std": 0.0, "node_variance": 0.0})
    assert worker.sum_updates(weights, replace(told, clip_norm=None)).failed == 2


@pytest.mark.parametrize("noise", ["seeded", "secure"])
def test_each_user_adds_their_own_declared_noise(noise):
    worker, weights = set_up({"privacy.epsilon": 1, "privacy.noise": noise}, torch.zeros(4, 50_000))
    first, again = (total(worker, weights, 0, 1, 2, 3, clip_norm=1e-3, noise_std=3.0) for _ in "12")
    assert first.std() == pytest.approx(3.0 * 4**0.5, rel=0.015)
    assert np.array_equal(first, again) == (noise == "seeded")


def test_a_node_trains_only_its_own_users():
    worker, weights = set_up()
    with pytest.raises(ValueError, match="does not host"):
        UsersClient(worker, range(3)).fit(weights, Instructions(1, (3,)).to_config())


def test_memory_is_flat_in_cohort_size():
    worker, weights = set_up(inputs=torch.ones(200, 50_000))
    peaks = []
    for size in (40, 200):
        tracemalloc.start()
        total(worker, weights, *range(size), clip_norm=1e-3, noise_std=1.0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@given(
    rows=st.integers(1, 3),
    size=st.sampled_from([1, 70, 70_000]),
    scale=st.sampled_from([1e-20, 1e-3, 1.0, 1e30]),
)
def test_clipping_piece_by_piece_equals_clipping_whole_rows(rows, size, scale):
    updates = scale * torch.randn(rows, size, generator=torch.Generator().manual_seed(size))
    summed = RunningSum(size)
    summed.add_clipped(updates, 0.5)
    whole = updates.double().numpy()
    expected = whole * np.minimum(1, 0.5 / np.linalg.norm(whole, axis=1, keepdims=True))
    np.testing.assert_allclose(summed.vector(), expected.sum(axis=0), 1e-9, 1e-12 * min(scale, 1))


@pytest.mark.parametrize(("seed", "size", "draws"), [(None, 10, 1), (0, 10, 3), (0, 2 * 10**6, 1)])
def test_a_node_draws_its_users_noise_at_once_unless_that_saves_little(seed, size, draws):
    class Counting(Randomness):
        def gaussian(self, *arguments):
            drawn.append(arguments)
            return super().gaussian(*arguments)

    drawn = []
    noised = Instructions(1, (2, 5, 9), noise_std=2.0).noised(np.ones(size), Counting(seed))
    assert len(drawn) == draws
    assert size == 10 or (noised.mean(), noised.var()) == pytest.approx((1, 12), rel=0.01)
