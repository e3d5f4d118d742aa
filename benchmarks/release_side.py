"""One side of `benchmarks.against_release`: it measures whichever version is on the path.

It runs under both versions, so it imports only names that both have. `benchmarks.measuring` and
`benchmarks.encoder` are then that version's own.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

import fedmental
from benchmarks.measuring import federate
from fedmental.cache import sharing
from fedmental.config.parsing import load_config

Measured = tuple[float, list[np.ndarray]]


def posts(options: dict[str, Any], users: int, epochs: int, rounds: int) -> Measured:
    """Run `posts/fedavg`, and return its updates a second and its weights."""
    options = options | {
        "data.synthetic_users": users * 10 // 7,
        "federation.local_epochs": epochs,
        "federation.rounds": rounds,
        "stopping.patience": None,
    }
    with tempfile.TemporaryDirectory() as folder:
        cost = fedmental.run("posts/fedavg", options, out=folder)["cost"]
        weights = load_file(f"{folder}/model.safetensors")
        rate = cost["client_updates"] / cost["train_seconds"]
        return rate, [weights[name].copy() for name in sorted(weights)]


def head(options: dict[str, Any], users: int, epochs: int, rounds: int) -> Measured:
    """Federate a linear head on random vectors, and return its updates a second and weights."""
    from fedmental.features.embeddings import Embeddings
    from fedmental.features.posts import Examples

    options = options | {
        "features.kind": "embeddings",
        "features.encoder": "-",
        "federation.fraction": 1.0,
        "federation.local_epochs": epochs,
        "federation.rounds": rounds,
        "model.learning_rate": 0.01,
    }
    torch.manual_seed(0)
    inputs = Embeddings(torch.randn(users, 384) / 384**0.5)
    examples = Examples(inputs, torch.randint(2, (users,)), (1,) * users)
    weights, seconds = federate(load_config("posts/fedavg", options), examples)
    return users * rounds / seconds, weights


def encoder(options: dict[str, Any], users: int, epochs: int, rounds: int) -> Measured:
    """Federate a small encoder, and return its updates a second and its weights."""
    from fedmental.data.posts.loading import load_corpus
    from fedmental.features.posts import make_examples

    options = options | {
        "setting": "federated",
        "model": "benchmarks.encoder.Deterministic",
        "data.synthetic_users": users,
        "federation.fraction": 1.0,
        "federation.local_epochs": epochs,
        "federation.nodes": 1,
        "federation.rounds": rounds,
    }
    config = load_config("posts/encoder", options)
    corpus = load_corpus(config.data)
    weights, seconds = federate(config, make_examples(corpus.users, corpus.classes, config))
    return len(corpus.users) * rounds / seconds, weights


def main() -> None:
    """Answer each line of standard input, a request, with a line that holds the rate."""
    answers = sys.stdout
    sys.stdout = sys.stderr
    print(json.dumps(str(Path(fedmental.__file__).parents[1])), file=answers, flush=True)
    with sharing():
        for line in sys.stdin:
            request = json.loads(line)
            measure = {"posts": posts, "head": head, "encoder": encoder}[request["part"]]
            rate, weights = measure(request["options"], **request["size"])
            np.savez(request["weights"], *weights)
            print(json.dumps(rate), file=answers, flush=True)


if __name__ == "__main__":
    main()
