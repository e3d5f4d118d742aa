"""A federated round of an encoder with random weights, beside a bare loop, Flower and pfl-research.

python -m benchmarks.encoder [--device cuda] [--shape google-bert/bert-base-uncased] [--tokens 512]

It also gives the hours that each paper-posts study would take at the rate that it measures.
benchmarks/head.py says how to install pfl-research.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import transformers
from lightning.fabric.utilities import move_data_to_device

from benchmarks.measuring import alone, federate, settings_of, timed
from benchmarks.peers import pfl_research, stock_flower
from benchmarks.shapes import shape_of
from fedmental.config.parsing import load_config
from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.tokens import TokenChunks
from fedmental.training.components import build_model

_PAPERS_USERS = {"suicide risk": 1131, "depression": 3967}
_PRIVATE = {"privacy.epsilon": 50, "privacy.trust": "local", "privacy.clip_norm": 1.0}
_NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


@dataclass(frozen=True)
class Bench:
    """A saved encoder with no dropout, so that all loops reach the same weights."""

    folder: str
    tokens: int
    device: str

    def set_up(self, users: int, epochs: int, options: dict[str, Any]) -> tuple[Config, Examples]:
        """Build the config and the random tokens of one round, in which everybody trains."""
        own = {"rounds": 1, "fraction": 1.0, "local_epochs": epochs, "nodes": 1}
        options = options | {f"federation.{name}": value for name, value in own.items()}
        options |= {"federation.weighting": "equal", "stopping.monitor": "none"}
        options |= {"features.encoder": self.folder, "trainer.device": self.device}
        ids = torch.randint(5, 1000, (users, self.tokens), generator=torch.manual_seed(0))
        inputs = TokenChunks(self.folder, [[row] for row in ids], 0)
        examples = Examples(inputs, torch.arange(users) % 2, (1,) * users)
        return load_config("paper/fedavg", options | {"model.dropout": 0.0}), examples

    def ours(self, users: int, epochs: int, options: dict[str, Any]) -> tuple[list[Any], float]:
        """Return the weights after one of our rounds, and its seconds."""
        return federate(*self.set_up(users, epochs, options))

    def theirs(self, peer: Any, users: int, epochs: int, options: dict[str, Any]) -> Any:
        """Return the same from another loop."""
        config, examples = self.set_up(users, epochs, options)
        build = partial(build_model, config, {"encoder": self.folder, "num_classes": 2})
        return peer(build, [examples[[user]] for user in range(users)], epochs, self.device)


def bare_loop(
    build: Any, batches: list[Any], epochs: int, device: str, bound: float = float("inf")
) -> tuple[list[Any], float]:
    """Train, clip and add in plain PyTorch. Returns the weights after FedAvg, and the seconds."""
    model = build().to(device)
    weights = list(model.parameters())
    start, total = [w.detach().clone() for w in weights], [torch.zeros_like(w) for w in weights]

    def run() -> None:
        for batch in move_data_to_device(batches, torch.device(device)):
            optimizer = model.configure_optimizers()
            for _ in range(epochs):
                optimizer.zero_grad()
                model.training_step(batch, 0).backward()
                optimizer.step()
            with torch.no_grad():
                torch._foreach_sub_(weights, start)
                length = float(torch.stack(torch._foreach_norm(weights)).norm())
                torch._foreach_add_(total, weights, alpha=min(bound / length, 1))
                torch._foreach_copy_(weights, start)

    _, seconds = timed(run)
    means = torch._foreach_add(start, total, alpha=1 / len(batches))
    return [mean.cpu().numpy() for mean in means], seconds


def one_more(run: Callable[[int], tuple[Any, float]], users: int, tries: int = 2) -> float:
    """Return the seconds that one more client adds to a round."""
    few, many = (min(run(count)[1] for _ in range(tries)) for count in (2, 2 + users))
    return (many - few) / users


def study_hours(study: str, users: int, step: float, shape: Any, tokens: int) -> float:
    """Estimate a study's hours if no run stops early, with each model scaled by its arithmetic."""

    def arithmetic(own: Any, length: int) -> int:
        return own.num_hidden_layers * own.hidden_size**2 * length

    seconds = 0.0
    for config in settings_of(study):
        features, plan = config.features, config.federation
        if features.kind == "tokens":
            work = arithmetic(shape_of(str(features.encoder)), features.chunk_tokens)
            passes: float = config.trainer.epochs
            if config.setting == "federated":
                passes = plan.rounds * plan.fraction * plan.local_epochs
            seconds += users * passes * step * work / arithmetic(shape, tokens)
    return seconds / 3600


def main() -> None:
    """Print the times beside other loops, the peak memory, and the studies' hours."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--shape", default="small", help="a name in benchmarks/shapes.py")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--users", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=5, help="beside the other libraries")
    given = parser.parse_args()
    shape, users, epochs = shape_of(given.shape, **_NO_DROPOUT), given.users, given.epochs
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModel.from_config(shape).save_pretrained(folder)
        bench = Bench(folder, given.tokens, given.device)
        for optimizer in ("sgd", "adam"):
            own = {"model.optimizer": optimizer}
            clipping = partial(bare_loop, bound=1.0)
            bare = one_more(partial(bench.theirs, clipping, epochs=1, options=own), users)
            ours = one_more(partial(bench.ours, epochs=1, options=own | _PRIVATE), users)
            print(f"A private client, one step of {optimizer}: {ours / bare:.2f}x the bare loop")

        weights, seconds = bench.ours(users, epochs, {})
        peers = [bare_loop, stock_flower, *[pfl_research] * bool(find_spec("pfl"))]
        for peer in peers:
            found, theirs = bench.theirs(peer, users, epochs, {})
            # Adam makes whole steps of a zero gradient's rounding, so a few weights differ.
            gaps = np.concatenate([(a - b).ravel() for a, b in zip(found, weights, strict=True)])
            assert np.mean(np.abs(gaps) > 1e-6) < 1e-3, peer.__name__
            print(f"{peer.__name__}, {epochs} steps a client: {theirs / seconds:.2f}x our time")

        few, many = (alone(bench.ours, count, 1, _PRIVATE)[1] for count in (4, 4 * users))
        print(f"Peak host memory: {few:,.0f} MB at 4 clients, {many:,.0f} at {4 * users}")
    step = seconds / users / epochs
    print(f"A step takes {1000 * step:,.1f} ms. If no run stops early:")
    for name in ("federated", "private", "stability"):
        study = f"studies/paper-posts-{name}"
        for corpus, size in _PAPERS_USERS.items():
            hours = study_hours(study, size, step, shape, given.tokens)
            print(f"{study}, on {corpus}: {hours:,.0f} hours")


if __name__ == "__main__":
    main()
