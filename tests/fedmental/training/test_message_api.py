"""LightningClient, our strategies and Flower's, on Flower's Message API."""

import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import strategy as flower

import fedmental
import strategies
from fedmental import InputError, LightningClient, TrainingError
from fedmental.config.parsing import load_config
from fedmental.training.federated.grids import InProcessGrid, server_context
from fedmental.training.lightning_client import local_grid
from strategies import FixedSizeSampler, Randomness, RoundFailed, message_api
from tests.fedmental.runs.test_resume import assert_same_run, with_a_disk_that_fills
from tests.fedmental.training.test_client_rules import BOWLS, descend
from tests.fedmental.training.test_lightning_client import Mean, loader
from tests.support import ROOT

STOCK = "flwr.serverapp.strategy."


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(message_api, "_POLL_SECONDS", 0)


def sites(*means, model=Mean):
    return [LightningClient(model(), loader(one), loader(one), local_epochs=2) for one in means]


def zero():
    return ArrayRecord(Mean().state_dict())


def w_of(result):
    return result.arrays.to_numpy_ndarrays()[0].item()


def around_fit(clients):
    """An app as Flower's tutorials write it, which knows nothing of our instructions."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        client, content = clients[context.node_config["partition-id"]], message.content
        arrays, count, _ = client.fit(content["arrays"].to_numpy_ndarrays(), content["config"])
        records = {"arrays": ArrayRecord(arrays), "m": MetricRecord({"num-examples": count})}
        return Message(RecordDict(records), reply_to=message)

    return local_grid(app, len(clients))


def private(make=strategies.central_plan, **changes):
    options = {"users": 2, "fraction": 1.0, "rounds": 2, "epsilon": 400, "delta": 1e-5}
    return make(**options | changes, clip_norm=0.1, randomness=Randomness(0))


@pytest.mark.parametrize("grid", [local_grid, around_fit])
@pytest.mark.parametrize("mu", [0.0, 0.5])
@pytest.mark.parametrize("whose", ["Flower's", "ours"])
def test_the_proximal_term_is_that_on_paper(whose, mu, grid):
    # From 0 towards x: w = x / 2, and then w - 0.5 * ((w - x) + mu * w). The mean x is 6.
    strategy = strategies.FedProx(mu)
    if whose == "Flower's":
        strategy = flower.FedProx(fraction_evaluate=0, proximal_mu=mu)
    assert w_of(strategy.start(grid(sites(4.0, 8.0)), zero(), 1)) == (0.75 - mu / 4) * 6


@pytest.mark.parametrize("strategy", [flower.FedAvg, strategies.FedAvg])
@pytest.mark.parametrize("arrays", [zero(), ArrayRecord([np.zeros((), np.float32)])])
def test_clients_weigh_by_their_examples_and_follow_the_config(strategy, arrays):
    data = loader(4.0), loader(8.0, 8.0, 8.0, size=3)
    grid = local_grid([LightningClient(Mean(), one, one) for one in data])
    result = strategy().start(grid, arrays, 1, train_config=ConfigRecord({"local-epochs": 2}))
    assert list(result.arrays) == list(arrays)
    assert w_of(result) == (1 * 3 + 3 * 6) / 4
    if strategy is flower.FedAvg:
        loss = ((5.25 - 4) ** 2 + 3 * (5.25 - 8) ** 2) / 2 / 4
        assert result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(loss)


class Mixed(Mean):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
        self.register_buffer("steps", torch.tensor(0))

    def on_train_batch_end(self, *_):
        self.steps += 1000


def test_a_state_dict_is_matched_by_name_and_integers_are_not_noised():
    state = dict(reversed(Mixed().state_dict().items()))
    grid = local_grid(sites(4.0, 8.0, model=Mixed))
    found = flower.FedAvg().start(grid, ArrayRecord(state), 1).arrays.to_torch_state_dict()
    assert (found["w"], found["frozen"].tolist()) == (4.5, [1, 1])
    found = strategies.FedAvg().start(grid, ArrayRecord(state), plan=private()).arrays
    assert found["steps"].numpy() == 0
    assert found["w"].numpy() == pytest.approx(0.2, abs=0.03)
    for wrong, named in ({"w": state["w"]}, "got no steps"), (state | {"v": state["w"]}, "no v"):
        with pytest.raises(InputError, match=named):
            flower.FedAvg().start(grid, ArrayRecord(wrong), 1)


@pytest.mark.parametrize("make", [strategies.central_plan, strategies.local_plan])
@pytest.mark.parametrize("prepared", [False, True])
def test_a_plan_clips_and_noises_however_it_is_given(make, prepared):
    strategy, plan, grid = strategies.FedAvg(), private(make), local_grid(sites(1e6, 1e6))
    if prepared:
        strategy.prepare(zero().to_numpy_ndarrays(), plan)
    result = strategy.start(grid, zero(), plan=None if prepared else plan)
    assert 1e-7 < abs(w_of(result) - 0.2) < 0.07
    assert strategy.ledger.epsilon(1e-5) == pytest.approx(400, rel=0.01)
    assert not result.train_metrics_clientapp
    for arrays, again, cause in (
        (result.arrays, None, "0 rounds left"),
        (result.arrays, plan, "a plan already"),
        (zero(), None, "trained already"),
    ):
        with pytest.raises(ValueError, match=cause):
            strategy.start(grid, arrays, plan=again)


def test_cohorts_follow_the_clients_numbers():
    def trained(order):
        clients = [LightningClient(Mean(), loader(4.0**at), number=at) for at in order]
        one = FixedSizeSampler(3, 0.34, Randomness(0))
        return w_of(strategies.FedAvg().start(local_grid(clients), zero(), 2, plan=one))

    assert trained([0, 1, 2]) == trained([1, 2, 0])


def test_what_would_train_wrongly_is_refused():
    clients = sites(4.0, 8.0)
    with pytest.raises(RoundFailed, match="clipped and noised"):
        strategies.FedAvg().start(around_fit(clients), zero(), plan=private())
    with pytest.raises(RoundFailed, match="client rule"):
        strategies.Scaffold().start(around_fit(clients), zero())
    with pytest.raises(ValueError, match="2 nodes are connected"):
        strategies.FedAvg().start(local_grid(clients), zero(), plan=private(users=1))
    with pytest.raises(ValueError, match="proximal-mu"):
        mu = ConfigRecord({"proximal-mu": 1.0})
        strategies.FedAvg().start(local_grid(clients), zero(), train_config=mu)
    legacy = ClientApp(lambda context: clients[0].to_client())
    with pytest.raises(RoundFailed, match=r"LightningClient\.app"):
        strategies.FedAvg().start(InProcessGrid(legacy, 2), zero())
    with pytest.raises(KeyError):  # Flower's own grids would return no weights, and no error.
        flower.FedAvg().start(local_grid(legacy, 2), zero())


def test_the_same_app_serves_flowers_earlier_server():
    grid, strategy = local_grid(sites(4.0, 8.0)), strategies.FedProx(0.5)
    strategy.prepare(zero().to_numpy_ndarrays(), FixedSizeSampler(2, 1.0, Randomness(0)))
    DefaultWorkflow()(grid, LegacyContext(server_context(grid), ServerConfig(1), strategy))
    assert strategy.weights == [0.625 * 6]


class Largest(flower.FedAvg):
    def __init__(self, **options):
        super().__init__(**options)
        self.visits = defaultdict(int)

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            self.visits[reply.metadata.src_node_id] += 1
        arrays = [reply.content["arrays"] for reply in replies]
        scale = 1 / max(self.visits.values())
        largest = {k: scale * np.max([one[k].numpy() for one in arrays], 0) for k in arrays[0]}
        return ArrayRecord({name: Array(array) for name, array in largest.items()}), None


def stock(name, **init_args):
    return {"class_path": STOCK + name, "init_args": init_args}


def test_flowers_strategies_from_a_config_are_those_on_paper():
    curvature, lowest = BOWLS.T
    first = 0.1 * curvature * lowest
    second = first - 0.1 * (curvature * (first - lowest) + 3 * first)
    distances = np.sort((first[:, None] - first) ** 2)
    adam = 0.1 * np.sqrt(1 - 0.99**2) / (1 - 0.9**2)  # Flower corrects for round + 1.
    for strategy, steps, expected in (
        (STOCK + "FedAvg", 1, first.mean()),
        (STOCK + "FedMedian", 1, np.median(first)),
        (STOCK + "Krum", 1, first[distances[:, 1:3].sum(axis=1).argmin()]),
        (STOCK + "FedAdam", 1, adam * 0.1 * first.mean() / (0.1 * first.mean() + 1e-3)),
        (stock("FedProx", proximal_mu=3), 2, second.mean()),
        (Largest, 1, first.max()),
    ):
        assert descend(strategy, 1, steps) == pytest.approx(expected, abs=1e-6), strategy
    alone = descend(STOCK + "FedAvg", 1, 1, fraction=0.25)  # Flower would wait for a second.
    assert np.abs(first - alone).min() < 1e-6


class Decaying(flower.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        assert list(arrays) == ["x"]
        return super().configure_train(server_round, arrays, ConfigRecord({"lr": 0.1}), grid)


class Looping(flower.FedAvg):
    def start(self, *arguments, **options):
        raise NotImplementedError


class Remembering(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        self.rounds = {*getattr(self, "rounds", ()), server_round}
        return super().aggregate_train(server_round, replies)


def test_a_strategy_is_refused_if_part_of_it_would_be_ignored(tmp_path):
    with pytest.raises(TrainingError, match="sends `lr`"):
        descend(Decaying, 1, 1)
    with pytest.raises(InputError, match="overrides `start`"):
        descend(Looping, 1, 1)
    options = SMALL | {"strategy": STOCK + "FedMedian", "privacy.epsilon": 1}
    with pytest.raises(InputError, match="in the clear"):
        fedmental.run("posts/fedavg", options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


SMALL = {"data.synthetic_users": 30, "features.buckets": 16, "federation.rounds": 3}


@pytest.mark.parametrize(
    "strategy",
    [
        stock("FedAvgM", server_momentum=0.9, fraction_train=0.5),
        pytest.param(stock("FedAdam"), marks=pytest.mark.slow),
        pytest.param(
            {"class_path": Largest, "init_args": {"fraction_train": 0.2}}, marks=pytest.mark.slow
        ),
    ],
)
def test_flowers_strategies_resume_exactly(strategy, tmp_path, monkeypatch):
    options = SMALL | {"strategy": strategy}
    fedmental.run("posts/fedavg", options, out=tmp_path / "whole")
    list(with_a_disk_that_fills(monkeypatch, "posts/fedavg", options, tmp_path / "broken"))
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
def test_state_that_was_not_stored_stops_a_resumed_run(tmp_path, monkeypatch):
    options = SMALL | {"strategy": Remembering}
    with pytest.raises(TrainingError, match="its `rounds` was not stored"):
        list(with_a_disk_that_fills(monkeypatch, "posts/fedavg", options, tmp_path / "run"))


@pytest.mark.filterwarnings("error")
def test_given_arguments_carry_over_to_another_class_and_defaults_do_not():
    def rate(*options):
        return load_config("posts/fedavg", options).strategy.init_args["server_learning_rate"]

    assert rate("--strategy=FedOpt") == strategies.FedOpt().server_learning_rate != rate()
    assert rate("--strategy.server_learning_rate=0.5", "--strategy=FedOpt") == 0.5


_WITHOUT_INTERNALS = """
import sys, flwr

internal = ("flwr.supercore", "flwr.proto", "flwr.compat", "flwr.server.workflow", "flwr.common.")
sys.modules |= {name: None for name in sys.modules if name.startswith(internal)}
sys.modules |= {"fedmental.system.flower": None, "flwr.simulation": None}
import fedmental

options = {"data.synthetic_users": 30, "trainer.epochs": 1, "wandb.mode": "disabled"}
fedmental.run("posts/centralized", options, out="run")
"""


@pytest.mark.slow
def test_a_centralized_run_needs_none_of_flowers_internals(tmp_path):
    offline = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    environment = os.environ | offline | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", _WITHOUT_INTERNALS]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "run" / "result.json").exists()
