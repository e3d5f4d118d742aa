"""Client rules, SCAFFOLD, and Flower's own strategies."""

import lightning
import numpy as np
import pytest
import torch

import fedmental
from benchmarks.measuring import federate
from fedmental import InputError, TrainingError
from fedmental.config.parsing import load_config
from fedmental.features.examples import Examples
from fedmental.features.featurisers import Vectors
from strategies import FixedSizeSampler, Randomness
from tests.fedmental.runs.test_resume import assert_same_run, with_a_disk_that_fills
from tests.support import assert_same_model, saved_weights

STOCK = "flwr.server.strategy."


class Bowl(lightning.LightningModule):
    """A client's inputs are the curvature and the lowest point of its own quadratic loss."""

    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, batch_idx):
        curvature, lowest = batch[0][0]
        return (curvature / 2 * (self.x - lowest) ** 2).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


BOWLS = np.array([[1.0, 0.0], [4.0, 1.0], [0.5, -3.0], [2.0, 5.0]])


def descend(strategy, rounds, steps, **federation):
    options = {"model": Bowl, "strategy": strategy, "stopping.monitor": "none"}
    federation = {"rounds": rounds, "local_epochs": steps, "fraction": 1.0} | federation
    options |= {f"federation.{name}": value for name, value in federation.items()}
    examples = Examples(Vectors(torch.tensor(BOWLS).float()), torch.zeros(4).long(), (1,) * 4)
    return federate(load_config("posts/fedavg", options), examples)[0][0].item()


@pytest.mark.parametrize("loop", ["auto", "trainer"])
@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_scaffold_against_the_papers_algorithm_on_paper(loop, fraction):
    x, shared, own, steps = 0.0, 0.0, np.zeros(4), 3
    for number in (1, 2, 3, 4):
        cohort = FixedSizeSampler(4, fraction, Randomness(0)).cohort(number)
        curvature, lowest = BOWLS[cohort].T
        y = np.full(len(cohort), x)
        for _ in range(steps):
            y -= 0.1 * (curvature * (y - lowest) - own[cohort] + shared)
        new = own[cohort] - shared + (x - y) / (steps * 0.1)
        x, shared = y.mean(), shared + (new - own[cohort]).sum() / 4
        own[cohort] = new
    found = descend("Scaffold", 4, steps, fraction=fraction, client_loop=loop)
    assert found == pytest.approx(x, abs=1e-5)


def test_scaffold_beats_fedavg_on_skewed_clients_with_many_local_steps():
    best = np.average(BOWLS[:, 1], weights=BOWLS[:, 0])
    assert abs(descend("FedAvg", 6, 20) - best) > 0.5  # It has settled by round 5.
    assert abs(descend("Scaffold", 23, 20) - best) < 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "Scaffold"},
        {"strategy": "Scaffold", "privacy.epsilon": 8},
        {"strategy": STOCK + "FedAdam"},
        {"strategy": STOCK + "FedAvgM", "strategy.server_momentum": 0.9},
    ],
)
def test_it_resumes_exactly(options, tmp_path, monkeypatch):
    options = options | {"data.synthetic_users": 30, "features.buckets": 16}
    options |= {"federation.rounds": 3, "federation.local_epochs": 2, "privacy.noise": "seeded"}
    fedmental.run("posts/fedavg", options, out=tmp_path / "whole")
    list(with_a_disk_that_fills(monkeypatch, "posts/fedavg", options, tmp_path / "broken"))
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert not (tmp_path / "broken/checkpoints/clients").exists()


class Counting:
    """Sends how often this client has taken part, times `size`."""

    def __init__(self, size=1.0, length=None):
        self.size, self.length, self.calls = size, length, 0

    def update(self, client):
        self.calls += 1  # Would grow, if one rule served several clients.
        client.state["visits"] = client.state.get("visits", np.zeros(1)) + self.calls
        length = self.length or sum(array.size for array in client.weights)
        return np.full(length, self.size * client.state["visits"][0])


def rule(**init_args):
    own = {"class_path": Counting, "init_args": init_args}
    return {"federation.client_rule": own, "federation.fraction": 1.0}


def test_a_rule_from_outside_keeps_state_for_each_client(small_run):
    folder, _ = small_run("posts/fedavg", rule())
    assert saved_weights(folder)["linear.bias"].tolist() == [1 + 2 + 3] * 2


def test_clipping_and_noise_stay_outside_the_rule(small_run):
    huge, silent = (
        saved_weights(small_run("posts/dp-fedavg", rule(size=size))[0]) for size in (1e6, 0.0)
    )
    moved = torch.cat([(huge[name] - silent[name]).ravel() for name in huge])
    assert moved.norm() == pytest.approx(3, rel=1e-4)
    assert silent["linear.weight"].std() > 0.1


def test_a_rule_of_the_wrong_size_is_named(small_run):
    with pytest.raises(TrainingError, match="Counting sent 3 numbers"):
        small_run("posts/fedavg", rule(length=3))


def test_flowers_median_sees_one_update_a_client():
    curvature, lowest = BOWLS.T
    assert descend(STOCK + "FedMedian", 1, 1, nodes=2) == pytest.approx(
        np.median(0.1 * curvature * lowest)
    )


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"strategy": STOCK + "FedAvg"}, {}),
        (
            {"strategy": STOCK + "FedProx", "strategy.proximal_mu": 0.5},
            {"strategy": "FedProx", "strategy.mu": 0.5},
        ),
    ],
)
def test_flowers_strategies_agree_with_ours(small_run, theirs, ours):
    steps = {"federation.local_epochs": 2}
    assert_same_model(*(small_run("posts/fedavg", one | steps)[0] for one in (theirs, ours)))


@pytest.mark.parametrize("option", ["privacy.epsilon=1", "aggregation.secure=true"])
def test_flowers_strategies_are_refused_where_updates_are_hidden(option, tmp_path):
    with pytest.raises(InputError, match="in the clear"):
        fedmental.run("posts/fedavg", [f"--strategy={STOCK}FedMedian", f"--{option}"], out=tmp_path)
