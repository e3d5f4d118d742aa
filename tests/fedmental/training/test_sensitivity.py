"""One user changes, from the file's text onwards. No release may move further than it declares."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from fedmental.config.parsing import load_config
from fedmental.features.posts import make_examples
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.training.federated.cohort import sum_updates
from fedmental.training.federated.local import LocalTrainer
from strategies import Randomness
from strategies.weights import flatten, unflatten

RECIPES = {
    "logistic": ("posts/dp", {"features.encoder": None, "strategy": "strategies.CentredLogistic"}),
    "means": ("posts/dp-closed-form", {"features.encoder": None}),
    "ridge": ("posts/dp-closed-form", {"features.encoder": None, "strategy.estimator": "ridge"}),
    "gradients": ("posts/dp-fedavg", {"model.learning_rate": 1e3, "federation.rounds": 2}),
}
HISTORIES = [("",), ("i " * 50_000,), ("you " * 50_000,), ("die",) * 500]
BROKEN_FEATURES = [1e30, -1e30, float("nan"), float("inf")]


def neighbours(task, config):
    first, *others = task.split.train
    for label in task.data.records.classes:
        for posts in HISTORIES:
            changed = replace(first, posts=posts, label=label)
            yield make_examples([changed, *others], task.data.records.classes, config)
    for value in BROKEN_FEATURES:
        rows = task.train.inputs.take(range(len(task.train))).clone()
        rows[0] = value
        yield replace(task.train, inputs=Rows(rows))


class Rows:
    def __init__(self, rows):
        self.take = lambda users: rows[torch.tensor(users, dtype=torch.int64)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("trust", ["central", "local", "distributed"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_release_stays_within_its_declared_sensitivity(recipe, trust):
    name, options = RECIPES[recipe]
    config = load_config(name, options | {"privacy.trust": trust, "data.synthetic_users": 20})
    task = PlannedTask(config)
    strategy, everyone = task.strategy, range(len(task.train))
    node = {"trainer": LocalTrainer(task.build_model(), config), "seed": 0, "noise": Randomness(0)}
    others = cache(lambda: list(neighbours(task, config)))

    def summed(examples, users, number):
        asked = replace(strategy.instructions(number, users), noise_std=0.0, node_variance=0.0)
        arrays = [*strategy.weights, *strategy.broadcast(number)]
        return asked, sum_updates(arrays, asked, examples=examples, **node)

    def before_noise(*arguments):
        asked, total = summed(*arguments)
        return total.to_masked_reply(asked, node["noise"], 0)[0][0] if asked.scale else total.total

    for number in (1, 2):
        release = task.plan.ledger_after(number).releases[-1]
        declared = {"central": 1, "local": 2}.get(trust) or release.l2_sensitivity
        base = before_noise(task.train, everyone if trust == "local" else everyone[1:], number)
        changes = [before_noise(examples, everyone, number) - base for examples in others()]
        largest = max(map(np.linalg.norm, changes))
        assert 0.45 * declared < largest <= declared * (1 + 1e-6)  # Float32's rounding.
        if trust == "distributed":
            assert max(np.abs(change).sum() for change in changes) <= release.l1_sensitivity
            assert len(base) - 3 <= task.plan.size
        step = strategy.server_step(summed(task.train, everyone, number)[1].total / len(everyone))
        strategy.weights = unflatten(flatten(strategy.weights) + step, strategy.weights)
        strategy.rounds_done = number
