"""FedProx's term also pulls a weight that has no gradient in a step, in every client loop."""

import numpy as np
import pytest
import torch
from lightning import LightningModule
from torch.utils.data import DataLoader

from fedmental import LightningClient
from fedmental.config.parsing import load_config
from fedmental.training.federated.local import LocalTrainer, Round
from strategies import Instructions

pytestmark = pytest.mark.filterwarnings("ignore:.*(LeafSpec|workers|val_dataloader)")

MU, RATE, EPOCHS = 0.7, 0.3, 2
START = [np.array([1.0], np.float32), np.array([-2.0], np.float32)]
BATCHES = [(torch.tensor([5.0]), torch.tensor([0])), (torch.tensor([3.0]), torch.tensor([1]))]


class OneWeightABatch(LightningModule):
    """A batch's label picks the weight in its loss, so the other one's gradient is None."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.tensor(array) for array in START)

    def training_step(self, batch, batch_idx):
        target, label = batch
        return ((self.weights[int(label)] - target) ** 2 / 2).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE)


class SteppedByHand(OneWeightABatch):
    """Steps an optimiser for each weight, through Lightning's wrapper or not."""

    def __init__(self, wrapped):
        super().__init__()
        self.automatic_optimization = False
        self.wrapped = wrapped

    def training_step(self, batch, batch_idx):
        self.zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        for optimizer in self.optimizers(use_pl_optimizer=self.wrapped):
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD([weight], RATE) for weight in self.weights]


MODELS = [OneWeightABatch, lambda: SteppedByHand(True), lambda: SteppedByHand(False)]


class OneClient:
    groups = [[0]]

    def local_batches(self, user, seed):
        return BATCHES


def by_autograd():
    start = torch.tensor(np.concatenate(START), dtype=torch.float64)
    weights = start.clone().requires_grad_()
    for target, label in BATCHES * EPOCHS:
        loss = ((weights[label] - target) ** 2 / 2).sum()
        loss = loss + MU / 2 * (weights - start).square().sum()
        weights = weights - RATE * torch.autograd.grad(loss, weights)[0]
    return weights.detach().numpy()


@pytest.mark.parametrize("loop", ["auto", "trainer"])
@pytest.mark.parametrize("make", MODELS)
def test_a_simulated_client_follows_autograd(loop, make):
    options = {"federation.client_loop": loop, "federation.local_epochs": EPOCHS}
    trainer = LocalTrainer(make(), load_config("posts/fedavg", options))
    asked = Instructions(1, (0,), proximal_mu=MU)
    round_ = Round([torch.tensor(array) for array in START], asked, seed_of=int)
    (update,) = trainer.updates(round_, OneClient(), [0])
    np.testing.assert_allclose(np.concatenate(START) + update[0].numpy(), by_autograd(), atol=1e-6)


@pytest.mark.parametrize("make", MODELS)
def test_a_lightning_client_follows_autograd(make):
    loader = DataLoader(BATCHES, batch_size=None)
    client = LightningClient(make(), loader, local_epochs=EPOCHS)
    weights, _, _ = client.fit(START, {"proximal_mu": MU})
    np.testing.assert_allclose(np.concatenate(weights), by_autograd(), atol=1e-6)
