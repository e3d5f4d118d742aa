"""Classes as a researcher would write them, outside FedMental's packages."""

import math
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from lightning import LightningModule
from torch.nn import functional

from fedmental import Mechanism, NoisedUpdates
from strategies import FedAvg


class Perceptron(LightningModule):
    def __init__(self, num_features, num_classes, hidden: int = 8, rate: float = 0.05):
        super().__init__()
        self.rate = rate
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(num_features, hidden),
            torch.nn.Tanh(),
            torch.nn.Dropout(0.2),
            torch.nn.Linear(hidden, num_classes),
        )

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss)
        return {"loss": loss}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.rate)


class Stalling(Perceptron):
    """Says that it has begun a step, and never ends it."""

    def training_step(self, batch, batch_idx):
        Path(os.environ["STEP_BEGUN"]).touch()
        time.sleep(3600)


class Remembering(Perceptron):
    """Keeps statistics of its training inputs in buffers, and uses them."""

    def __init__(self, num_features, num_classes):
        super().__init__(num_features, num_classes)
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("total", torch.zeros(num_features))

    def forward(self, inputs):
        if self.training:
            self.seen += len(inputs)
            self.total = self.total + inputs.sum(dim=0)
        return self.layers(inputs - self.total / 10)


class NotingItsNode(Perceptron):
    def training_step(self, batch, batch_idx):
        import ray

        Path(os.environ["NOTE_PLACES"], ray.get_runtime_context().get_node_id()).touch()
        return super().training_step(batch, batch_idx)


class Scheduled(Perceptron):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.1)]


class Manual(Perceptron):
    def __init__(self, num_features, num_classes):
        super().__init__(num_features, num_classes)
        self.automatic_optimization = False


class Fragile(Perceptron):
    """Fails for users of class 1, in the way that it is told."""

    def __init__(self, num_features, num_classes, how: str = "raise"):
        super().__init__(num_features, num_classes)
        self.how = how

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)["loss"]
        if not batch[1].any():
            return loss
        if self.how == "raise":
            raise KeyError("cannot train on label 1")
        return loss * float(self.how)


class SignStep(FedAvg):
    def __init__(self, size: float = 0.1):
        super().__init__()
        self.size = size

    def server_step(self, mean_update):
        return self.size * np.sign(mean_update)


class UniformAnswers(Mechanism):
    """Keeps each answer, or swaps it for one drawn uniformly."""

    def perturb(self, answers, choices, random):
        odds = math.expm1(self.epsilon / len(answers))
        return {
            column: answer
            if random.random() < odds / (odds + len(choices[column]))
            else choices[column][random.integers(len(choices[column]))]
            for column, answer in answers.items()
        }

    def describe(self):
        return ["Each answer may be swapped for one drawn uniformly.", *super().describe()]


class AlwaysTheFirst(Mechanism):
    def perturb(self, answers, choices, random):
        return {column: own[0] for column, own in choices.items()}


class OffTheList(Mechanism):
    def perturb(self, answers, choices, random):
        return dict.fromkeys(answers, "something else")


class HalfBudget(NoisedUpdates):
    def plan(self, users, strategy, size, counting):
        halved = replace(self.config.privacy, epsilon=self.epsilon / 2)
        half = NoisedUpdates(replace(self.config, privacy=halved))
        return half.plan(users, strategy, size, counting)
