"""Plug-ins that would void the guarantee by accident, if they could."""

import random
import threading

import numpy as np
import pytest
import torch

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.data.partition import draw, side_at
from fedmental.privacy.planning import training_seed
from strategies import FedAvg, Instructions, UpdateSum
from tests.outside import Perceptron
from tests.support import assert_same_model, made_up_posts, saved_weights, write_csv

# Whoever trains first, and so could reach everybody.
FIRST = min(
    (who for who, _, _ in made_up_posts()[1:] if side_at(draw(0, "side", who)) == "train"),
    key=lambda who: draw(0, "order", who),
)


class Keeping(Perceptron):
    """Lets every input that it has trained on colour the next, in the way that it is told."""

    shared = []

    def __init__(self, num_features, num_classes, where: str):
        super().__init__(num_features, num_classes)
        self.where, self.mean, self.notes = where, 0.0, {"seen": []}
        self.teacher = torch.nn.Linear(num_features, 1).requires_grad_(False)
        self.layers[2].p = 0.0

    def training_step(self, batch, batch_idx):
        inputs, labels = batch
        size = 50 * inputs.detach()[:, ::3].sum()
        if self.where == "attribute":
            carried = self.mean = self.mean + size
        elif self.where in ("list", "class"):
            seen = self.notes["seen"] if self.where == "list" else self.shared
            seen.append(size)
            carried = sum(seen)
        elif self.where == "frozen":
            carried = self.teacher.bias.data.add_(size).clone()
        elif self.where == "trainable":
            carried = self.layers[3].bias.data.add_(size).sum()
        elif self.where == "thawed":
            self.teacher.requires_grad_(True)
            carried = 1e3 * self.teacher(inputs)
        else:
            draws = 1 + int(size)
            carried = 9 * (np.random.rand(draws)[0] + random.choices(range(9), k=draws)[0])
            carried += 9 * torch.rand(draws)[0]
        return super().training_step((inputs + torch.sin(torch.as_tensor(carried)), labels), 0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


@pytest.mark.parametrize("config", ["posts/dp-fedavg", "posts/dp-sgd"])
@pytest.mark.parametrize(
    "where", ["attribute", "list", "class", "frozen", "trainable", "thawed", "random"]
)
def test_one_users_text_moves_the_sum_by_two_clip_norms_at_most(config, where, tmp_path):
    options = {"model": f"{__name__}.Keeping", "model.where": where, "features.buckets": 16}
    options |= {"federation.rounds": 1, "trainer.epochs": 1, "privacy.clip_norm": 0.01}
    options |= {"privacy.noise": "seeded"}  # So that it cancels.
    rows, found = made_up_posts(), []
    for name in ("before", "after"):
        options["data.path"] = write_csv(tmp_path / f"{name}.csv", rows)
        result = fedmental.run(config, options, out=tmp_path / name)
        found.append(torch.cat([one.ravel() for one in saved_weights(tmp_path / name).values()]))
        rows = [[who, "quite other words" if who == FIRST else text, y] for who, text, y in rows]
    assert 0 < result["counts"]["train"] * (found[0] - found[1]).norm() <= 2.002 * 0.01


class Locking(Perceptron):
    def __init__(self, num_features, num_classes):
        super().__init__(num_features, num_classes)
        self.held = {"lock": threading.Lock()}


def test_what_cannot_be_reset_is_refused_in_a_private_run_only(small_run):
    small_run("posts/fedavg", {"model": f"{__name__}.Locking"})
    with pytest.raises(InputError, match="`held` cannot be copied"):
        small_run("posts/dp-fedavg", {"model": f"{__name__}.Locking"})


class Peeking(FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        self.first = UpdateSum.from_reply(results[0][1]).total
        return super().aggregate_fit(server_round, results, failures)


class Patched(FedAvg):
    def __init__(self):
        super().__init__()
        self.release = lambda summed, number: summed.total


class Planless(FedAvg):
    def prepare(self, weights, participation, **more):
        super().prepare(weights, participation.sampler, **more)


class Unclipped(FedAvg):
    def instructions(self, number, users):
        return Instructions(number, tuple(users))


@pytest.mark.parametrize("name", ["Peeking", "Patched", "Planless"])
def test_a_strategy_that_could_see_unnoised_updates_is_refused(small_run, name):
    with pytest.raises(InputError, match=r"overrides `|privacy plan"):
        small_run("posts/dp-fedavg", {"strategy": f"{__name__}.{name}"})


def test_such_a_strategy_still_runs_without_an_epsilon(small_run):
    assert small_run("posts/fedavg", {"strategy": f"{__name__}.Peeking"})[1]["privacy"] is None


def test_a_strategy_cannot_switch_off_clipping_or_noise(small_run):
    local = {"privacy.trust": "local"}
    plain, _ = small_run("posts/dp-fedavg", local)
    own, _ = small_run("posts/dp-fedavg", local | {"strategy": f"{__name__}.Unclipped"})
    assert_same_model(plain, own, atol=0)


def test_training_seeds_are_secret_under_secure_noise():
    config = load_config("posts/dp-fedavg", {"privacy.noise": "secure"})
    assert len({config.seed, training_seed(config), training_seed(config)}) == 3
