import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from flwr.common import Code, FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow
from lightning import LightningModule
from torch.utils.data import DataLoader, SubsetRandomSampler

import strategies
from fedmental import InputError, LightningClient
from fedmental.training.federated.grids import run_in_process
from lightning_modules import LoraLanguageModel, SplitLanguageModel
from tests.support import survey_prompts

pytestmark = pytest.mark.filterwarnings("ignore:.*(LeafSpec|workers|val_dataloader)")


class Mean(LightningModule):
    """The loss is (w - x)² / 2, so a step moves w half of the way to the batch's mean."""

    def __init__(self, momentum=0.0):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(()))
        self.momentum = momentum

    def training_step(self, batch, batch_idx):
        return ((self.w - batch) ** 2 / 2).mean()

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", ((self.w - batch) ** 2 / 2).mean())

    def configure_optimizers(self):
        return torch.optim.SGD([self.w], 0.5, self.momentum)


class ManualMean(Mean):
    def __init__(self, wrapped):
        super().__init__()
        self.automatic_optimization = False
        self.wrapped = wrapped

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers(use_pl_optimizer=self.wrapped)
        optimizer.zero_grad()
        loss = super().training_step(batch, batch_idx)
        self.manual_backward(loss)
        optimizer.step()
        return loss.detach()


def loader(*values, size=1):
    return DataLoader(torch.tensor(values), size)


def start(value):
    return [np.array(value, np.float32)]


@pytest.mark.parametrize("model", [Mean(), ManualMean(True), ManualMean(False)])
@pytest.mark.parametrize(("mu", "expected"), [(0, 4.0), (0.5, 3.5)])
def test_two_steps_are_those_on_paper(model, mu, expected):
    # From 1 towards 5: w = 3, and then 3 - 0.5 * ((3 - 5) + mu * (3 - 1)). The losses are 8 and 2.
    client = LightningClient(model, loader(5.0), local_epochs=2)
    assert client.fit(start(1), {"proximal_mu": mu}) == ([expected], 1, {"train_loss": 5.0})


def test_accumulated_batches_are_pulled_once_a_step():
    client = LightningClient(Mean(), loader(5.0, 5.0), accumulate_grad_batches=2)
    found = client.fit(start(1), {"proximal_mu": 0.5, "local_epochs": 2})
    assert found == ([3.5], 2, {"train_loss": 5.0})


def test_every_round_has_a_fresh_optimiser():
    client = LightningClient(Mean(momentum=0.9), loader(4.0))
    assert [client.fit(start(0), {})[0] for _ in range(2)] == [[2.0], [2.0]]


def test_flowers_fedavg_weighs_clients_by_their_examples():
    some = DataLoader(torch.tensor([8.0] * 9), 4, sampler=SubsetRandomSampler([0, 1, 2]))
    asked = FitIns(ndarrays_to_parameters(start(0)), {})
    replies = [LightningClient(Mean(), one).to_client().fit(asked) for one in (loader(4.0), some)]
    assert all(reply.status.code == Code.OK for reply in replies)
    mean, _ = FedAvg().aggregate_fit(1, [(None, reply) for reply in replies], [])
    assert parameters_to_ndarrays(mean) == [(1 * 2 + 3 * 4) / 4]


def test_evaluate_is_the_mean_over_examples():
    client = LightningClient(Mean(), loader(0.0), loader(1.0, 3.0, 5.0, size=2))
    loss, count, metrics = client.evaluate(start(1), {})
    assert (loss, count) == (pytest.approx((0 + 2 + 8) / 3), 3)
    assert metrics == {"val_loss": loss}


def test_names_shapes_and_types_survive_and_frozen_weights_stay():
    model = Mean()
    model.norm = torch.nn.BatchNorm1d(2)
    model.norm.bias.requires_grad_(False)
    model.short = torch.nn.Parameter(torch.ones(1, 3, dtype=torch.bfloat16))
    model.tied = model.short
    before = {name: (one.shape, one.dtype) for name, one in model.state_dict().items()}
    client = LightningClient(model, loader(0.0))
    assert set(before) - set(client.names) == {"norm.bias", "tied"}
    sent = client.get_parameters({})
    client.set_parameters([array.astype(np.float64) + 2.9999999 for array in sent])
    assert {name: (one.shape, one.dtype) for name, one in model.state_dict().items()} == before
    assert model.norm.num_batches_tracked == 3
    for first, second in zip(sent, client.get_parameters({}), strict=True):
        assert first.dtype == second.dtype
        np.testing.assert_allclose(second, first + 3)


def test_what_cannot_work_is_refused():
    client = LightningClient(Mean(), loader(0.0))
    with pytest.raises(InputError, match="got 2 arrays"):
        client.fit(start(0) * 2, {})
    with pytest.raises(InputError, match="w has the shape"):
        client.fit(start([0]), {})
    with pytest.raises(InputError, match="val_loader"):
        client.evaluate(start(0), {})


@pytest.mark.parametrize("model_class", [LoraLanguageModel, SplitLanguageModel])
def test_a_language_model_sends_only_what_it_trains(model_class, tiny_llama):
    batches = DataLoader([survey_prompts(tiny_llama)[[0, 1]]] * 3, None, collate_fn=tuple)
    client = LightningClient(model_class(tiny_llama, learning_rate=0.01), batches, batches)
    assert all("lora_" in name or name.startswith("client.head") for name in client.names)
    first = client.get_parameters({})
    free, count, _ = client.fit(first, {})
    pulled, _, _ = client.fit(first, {"proximal_mu": 1000})
    assert count == 6
    assert client.evaluate(free, {})[0] < client.evaluate(first, {})[0]
    for part in {name.split(".")[0] for name in client.names}:
        own = [at for at, name in enumerate(client.names) if name.startswith(part)]
        moved = [sum(np.abs(one[at] - first[at]).sum() for at in own) for one in (pulled, free)]
        assert moved[0] < moved[1] / 2


def federate(strategy, participation, means, rounds):
    """Run Flower's own server loop over clients whose data have these means."""

    def client_fn(context):
        own = loader(means[context.node_config["partition-id"]])
        return LightningClient(Mean(), own, local_epochs=2).to_client()

    def serve(grid, context):
        DefaultWorkflow()(grid, LegacyContext(context, ServerConfig(rounds), strategy))

    strategy.prepare(LightningClient(Mean(), None).get_parameters(), participation)
    run_in_process(serve, ClientApp(client_fn), len(means))
    return float(strategy.weights[0])


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (strategies.FedAvg(), 0.75 * 6),
        # The second step's gradient is (w - x) + mu * w, at w = x / 2.
        (strategies.FedProx(0.5), 0.625 * 6),
    ],
)
def test_our_strategies_train_lightning_clients(strategy, expected):
    everybody = strategies.FixedSizeSampler(2, 1.0, strategies.Randomness(0))
    assert federate(strategy, everybody, [4.0, 8.0], 1) == pytest.approx(expected)


@pytest.mark.parametrize("make", [strategies.central_plan, strategies.local_plan])
@pytest.mark.parametrize("strategy", [strategies.FedAvg, strategies.FedOpt])
def test_a_private_plan_clips_each_client_and_ends_with_a_ledger(make, strategy):
    options = {"users": 2, "fraction": 1.0, "rounds": 2, "epsilon": 400, "delta": 1e-5}
    plan = make(**options, clip_norm=0.1, randomness=strategies.Randomness(None))
    moved = federate(private := strategy(), plan, [1e6, 1e6], 3)
    assert private.rounds_done == 2
    assert private.ledger.epsilon(1e-5) == pytest.approx(400, rel=0.01)
    assert private.logged == {}
    assert moved > 0
    if strategy is strategies.FedAvg:
        assert moved == pytest.approx(0.2, abs=0.07)
        assert moved != pytest.approx(0.2, abs=1e-7)


def test_under_local_trust_a_client_adds_the_noise_and_tells_no_size():
    asked = strategies.Instructions(1, (0,), clip_norm=1.0, noise_std=50.0).to_config()
    client = LightningClient(Mean(), loader(3.0, 4.0, 5.0))
    replies = [client.fit([np.zeros((), np.float32)], asked) for _ in range(12)]
    applied = {"clip_norm": 1.0, "noise_std": 50.0, "node_variance": 0.0}
    assert all(reply[1:] == (1, applied) for reply in replies)
    assert 10 < np.std([arrays[0] for arrays, _, _ in replies]) < 120
