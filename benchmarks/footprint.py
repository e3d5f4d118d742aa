"""What one training step costs a split client, the split server and a federated client.

python -m benchmarks.footprint survey.csv [--section.option VALUE]...

Each runs in a process of its own. Memory is the process's peak, imports included.
"""

import sys
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measuring import alone
from fedmental.config.parsing import load_config
from fedmental.data.surveys.loading import load_surveys
from fedmental.features.prepared import split_surveys
from fedmental.features.surveys import survey_featuriser
from fedmental.training.state import trainable
from lightning_modules import LoraLanguageModel
from lightning_modules.adapters import adam
from lightning_modules.boundary import Boundary, Message, pack, unpack
from lightning_modules.checkpoints import load_embedding, load_language_model
from lightning_modules.split_client import SplitClient
from lightning_modules.split_server import SplitServer
from lightning_modules.trunk import Trunk


def _measured(model: torch.nn.Module, step: Any) -> list[Any]:
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    adam(model.parameters(), 1e-3).step()
    held, trained = (
        sum(w.numel() for w in some) for some in (model.parameters(), trainable(model))
    )
    return [f"{held / 1e6:.1f}M", f"{trained / 1e6:.2f}M", f"{counter.get_total_flops() / 1e9:.1f}"]


def split_client(name: str, batch: Any) -> tuple[list[Any], bytes]:
    """Measure a split client's step. Returns its table cells and the message that it sent."""
    client, sent = SplitClient(load_embedding(name, "float32")), []

    def echo(request: str, message: Message) -> Message:
        sent.append(pack(message))
        return {"gradient": message["activations"], "loss": torch.zeros(())}

    cells = _measured(
        client, lambda: client.backpropagate(Boundary(echo), batch[0], batch[1], "server")
    )
    once = sum(weight.nbytes for weight in trainable(client)) / 1e6
    return [*cells, f"{len(sent[0]) / 1e6:.1f} MB a step, and {once:.1f} MB a round"], sent[0]


def split_server(name: str, message: bytes) -> list[Any]:
    """Measure the split server's step on a client's message."""
    trunk, replies = Trunk(load_language_model(name, "float32")), []
    server = SplitServer(trunk, lambda: None)
    cells = _measured(
        trunk,
        lambda: replies.append(pack(server.answer("learn", unpack(message, torch.device("cpu"))))),
    )
    return [*cells, f"{len(replies[0]) / 1e6:.1f} MB a step"]


def federated_client(name: str, batch: Any) -> list[Any]:
    """Measure the step of a federated client, which holds the whole model."""
    model = LoraLanguageModel(name)
    cells = _measured(model, lambda: model.training_step(batch, 0).backward())
    return [*cells, f"{sum(w.nbytes for w in trainable(model)) / 1e6:.1f} MB a round"]


def main(path: str, *options: str) -> None:
    """Print a row for each party."""
    config = load_config("surveys/split", [f"--data.path={path}", *options])
    samples = split_surveys(load_surveys(config.data), config).train[: config.trainer.batch_size]
    batch, name = (
        survey_featuriser([], [], config)(samples)[range(len(samples))],
        config.prompts.model,
    )
    (client, message), client_peak = alone(split_client, name, batch)
    rows = {
        "Split client": (client, client_peak),
        "Split server": alone(split_server, name, message),
        "Federated client": alone(federated_client, name, batch),
    }
    print(f"A batch of {tuple(batch[1].shape)} tokens")
    print("| Party | Parameters | Trained | GFLOPs | Sends | Peak MB |")
    for party, (cells, peak) in rows.items():
        print(f"| {party} | {' | '.join(cells)} | {peak:,.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
