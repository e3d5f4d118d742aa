"""Federated fine-tuning of a two-layer BERT, beside a bare PyTorch loop that takes the same steps.

python -m benchmarks.encoder
"""

from statistics import median
from typing import Any

import torch

from benchmarks.measuring import alone, federate, timed
from fedmental.config.parsing import load_config
from fedmental.config.settings import Config
from fedmental.data.posts.loading import load_corpus
from fedmental.features.examples import Examples
from fedmental.features.posts import make_examples
from fedmental.training.components import build_model
from lightning_modules import EncoderClassifier


class Deterministic(EncoderClassifier):
    """An encoder classifier with no dropout, so that two loops reach the same weights."""

    def __init__(self, encoder: str, num_classes: int, optimizer: Any = "adam") -> None:
        super().__init__(encoder, num_classes, optimizer=optimizer)
        for module in self.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0


def set_up(users: int, cohort: int, optimizer: str, epochs: int) -> tuple[Config, Examples]:
    """Build the config and the synthetic examples for one federated round."""
    options = {"setting": "federated", "model": "benchmarks.encoder.Deterministic"}
    more = {"model.optimizer": optimizer, "data.synthetic_users": users, "stopping.monitor": "none"}
    rounds = {"rounds": 1, "fraction": cohort / users, "local_epochs": epochs, "nodes": 1}
    config = load_config(
        "posts/encoder", options | more | {f"federation.{k}": v for k, v in rounds.items()}
    )
    corpus = load_corpus(config.data)
    return config, make_examples(corpus.users, corpus.classes, config)


def bare_loop(model: Any, examples: Examples, epochs: int) -> list[torch.Tensor]:
    """Run one round of FedAvg in plain PyTorch, and return the weights."""
    weights = list(model.parameters())
    start, total = [w.detach().clone() for w in weights], [torch.zeros_like(w) for w in weights]
    for user in range(len(examples)):
        batch, optimizer = examples[[user]], model.configure_optimizers()
        for _ in range(epochs):
            optimizer.zero_grad()
            model.training_step(batch, 0).backward()
            optimizer.step()
        with torch.no_grad():
            for weight, before, summed in zip(weights, start, total, strict=True):
                summed += weight - before
                weight.copy_(before)
    return [before + summed / len(examples) for before, summed in zip(start, total, strict=True)]


def one_round(cohort: int) -> None:
    """Run one round with this many clients, for its peak memory."""
    federate(*set_up(500, cohort, "sgd", 1))


def main() -> None:
    """Print the time against the bare loop, and the peak memory at two cohort sizes."""
    for optimizer, epochs, users in (("sgd", 1, 100), ("adam", 1, 100), ("adam", 50, 3)):
        config, examples = set_up(users, users, optimizer, epochs)
        ratios = []
        for _ in range(3):
            model = build_model(config, examples.inputs.model_arguments | {"num_classes": 2})
            expected, bare = timed(bare_loop, model, examples, epochs)
            weights, seconds = federate(config, examples)
            torch.testing.assert_close(
                list(map(torch.tensor, weights)), expected, atol=1e-6, rtol=0
            )
            ratios.append(seconds / bare)
        print(
            f"{optimizer}, {epochs} local epochs: {median(ratios):.2f}x the bare loop", flush=True
        )
    few, many = (alone(one_round, cohort)[1] for cohort in (10, 500))
    print(f"Peak memory: {few:,.0f} MB at 10 clients, {many:,.0f} at 500 ({many / few:.2f}x)")


if __name__ == "__main__":
    main()
