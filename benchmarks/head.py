"""Updates a second on a 384 -> 2 head, beside stock Flower with Lightning and pfl-research.

pip install --no-deps pfl multiprocess dill prv-accountant   # pfl pins an older dp-accounting
python -m benchmarks.head
"""

import itertools
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from benchmarks.measuring import federate
from benchmarks.peers import pfl_research, stock_flower
from fedmental.config.parsing import load_config
from fedmental.features.examples import Examples
from fedmental.features.featurisers import Vectors
from lightning_modules import LinearClassifier

USERS, PEER_USERS = 4000, 500
RATE = 0.05


def main() -> None:
    """Print each tool's updates a second, after checking that all reach the same weights."""
    torch.manual_seed(0)
    inputs, labels = torch.randn(USERS, 384) / 384**0.5, torch.randint(2, (USERS,))
    batches = [(inputs[[user]], labels[[user]]) for user in range(PEER_USERS)]
    print("| Optimiser | Local epochs | FedMental | Flower + Lightning | pfl-research |")
    for epochs, optimizer in itertools.product((1, 50), ("sgd", "adam")):
        options = {"model.optimizer": optimizer, "model.learning_rate": RATE}
        options |= {"federation.local_epochs": epochs, "federation.fraction": 1.0}
        options |= {
            "stopping.monitor": "none",
            "features.kind": "embeddings",
            "features.encoder": "-",
        }
        found = []
        for users, rounds in ((PEER_USERS, 1), (USERS, 100 // epochs)):
            config = load_config("posts/fedavg", options | {"federation.rounds": rounds})
            examples = Examples(Vectors(inputs[:users]), labels[:users], (1,) * users)
            found.append(federate(config, examples))
        ours = USERS * rounds / found[1][1]
        cells = [optimizer, str(epochs), f"{ours:,.0f}"]
        for peer in (stock_flower, pfl_research):
            build = partial(LinearClassifier, 384, 2, RATE, cast(Any, optimizer))
            weights, seconds = peer(build, batches, epochs)
            for their, our in zip(weights, found[0][0], strict=True):
                np.testing.assert_allclose(their, our, atol=1e-3 * np.abs(our).max())
            cells.append(f"{PEER_USERS / seconds:,.1f} ({ours * seconds / PEER_USERS:,.0f}x)")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
