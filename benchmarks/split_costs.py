"""Each party's parameters, arithmetic and memory in one step, counted from a model's shape.

python -m benchmarks.split_costs [--shape NAME] [--tokens 1024] [--layers 0 1 4 15]

It runs one layer of that shape on the meta device, so it needs no weights and little memory.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu_memory import kept_for_backward
from benchmarks.shapes import shape_of
from lightning_modules.split_client import SplitClient
from lightning_modules.trunk import Trunk

ROWS, ANSWER_TOKENS = 8, 2


def costs(part: torch.nn.Module, forward: Callable[[], torch.Tensor]) -> Any:
    """Return a part's parameters, those that it trains, and a step's FLOPs and bytes."""
    weights = list(part.parameters())
    trained = [weight for weight in weights if weight.requires_grad]
    with FlopCounterMode(display=False) as counter:
        forward().sum().backward()
    # A trained weight also has a gradient and Adam's two moments.
    held = sum(one.nbytes for one in weights) + 3 * sum(one.nbytes for one in trained)
    sizes = [sum(one.numel() for one in some) for some in (weights, trained)]
    return np.array([*sizes, counter.get_total_flops(), held + kept_for_backward(part, forward)])


def parts_of(name: str, tokens: int) -> dict[str, Any]:
    """Return the costs of a client with no layers, a plain embedding, a layer and the LM head."""
    shape = shape_of(name, num_hidden_layers=1)
    with torch.device("meta"):
        whole: Any = transformers.AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16)
        embedding, trunk = whole.get_input_embeddings(), Trunk(whole)
        table = np.array([embedding.weight.numel(), 0, 0, embedding.weight.nbytes])
        client, (layer,) = SplitClient(embedding), trunk.body.layers
        ids = torch.zeros(ROWS, tokens, dtype=torch.long)
        states = torch.empty(*ids.shape, shape.hidden_size, dtype=torch.bfloat16).requires_grad_()
        angles = trunk.body.rotary_emb(states, torch.arange(tokens)[None])
        mask = torch.zeros(1, 1, tokens, tokens, dtype=torch.bfloat16)
        return {
            "client": costs(client, lambda: client(ids)),
            "table": table * (not shape.tie_word_embeddings),
            "layer": costs(
                layer, lambda: layer(states, attention_mask=mask, position_embeddings=angles)
            ),
            "head": costs(trunk.head, lambda: trunk.head(states[:, :ANSWER_TOKENS])),
        }


def main() -> None:
    """Print a row for each party."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="meta-llama/Llama-3.2-3B-Instruct")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--layers", type=int, nargs="+", default=[0, 1, 4, 15])
    given = parser.parse_args()
    part = parts_of(given.shape, given.tokens)
    trunk = shape_of(given.shape).num_hidden_layers * part["layer"] + part["head"]
    rows = {f"Split client, {n} layers": part["client"] + n * part["layer"] for n in given.layers}
    rows |= {"Split server, at 0 layers": trunk, "Federated client": trunk + part["table"]}
    print("| Party | Parameters | Trained | GFLOPs | GB |\n|---|---|---|---|---|")
    for party, (held, trained, flops, memory) in rows.items():
        sizes = f"{held / 1e6:,.0f}M | {trained / 1e6:.2f}M"
        print(f"| {party} | {sizes} | {flops / 1e9:,.1f} | {memory / 1e9:.2f} |")


if __name__ == "__main__":
    main()
