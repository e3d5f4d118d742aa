"""The Flower client: a node that hosts a block of users."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import Scalar
from lightning import LightningModule

from fedmental.config.parsing import parse_config
from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.prepared import prepare
from fedmental.privacy.planning import noise_source, training_seed
from fedmental.training.federated.cohort import sum_updates
from fedmental.training.federated.local import LocalTrainer
from fedmental.training.federated.rule_client import ClientStates
from strategies import Instructions, UpdateSum
from strategies.messages import FIRST_USER, USER_COUNT
from strategies.weights import NDArrays

log = logging.getLogger(__name__)


class Worker:
    """What the simulated nodes of one process share: the training users and one model."""

    def __init__(self, config: Config, examples: Examples, model: LightningModule) -> None:
        self.users = len(examples)
        self.noise = noise_source(config)
        self._examples = examples
        self._site_sizes: Sequence[int] = getattr(examples, "site_sizes", ())
        self.clients = len(self._site_sizes) or self.users
        self._trainer = LocalTrainer(model, config)
        self._seed = training_seed(config)

    def hosted_by(self, node: int, nodes: int) -> range:
        """Return a node's users: its site's people, or else an even share of everybody."""
        if self._site_sizes:
            first = sum(self._site_sizes[:node])
            return range(first, first + self._site_sizes[node])
        return range(node * self.users // nodes, (node + 1) * self.users // nodes)

    def sum_updates(self, arrays: NDArrays, asked: Instructions) -> UpdateSum:
        """Train the users that the round asks for, and return the sum of their updates."""
        return sum_updates(
            arrays,
            asked,
            examples=self._examples,
            trainer=self._trainer,
            seed=self._seed,
            noise=self.noise,
            states=ClientStates(Path(asked.run)) if asked.run else None,
        )


@lru_cache(maxsize=1)
def load_worker(task_class: Any, config_text: str, draw_text: str = "null") -> Worker:
    """Build a worker in another process, which reads the data itself.

    No user's true data goes in a message. `draw_text` has the run's private answers, as JSON.
    """
    config = parse_config(config_text)
    task = task_class(config, prepare(config, json.loads(draw_text)))
    return Worker(task.config, task.train, task.model)


class UsersClient(NumPyClient):
    """A Flower client that trains the users whom its node hosts."""

    def __init__(self, worker: Worker, hosted: range) -> None:
        self._worker, self._hosted = worker, hosted

    def get_properties(self, config: dict[str, Scalar]) -> dict[str, Scalar]:
        """Tell the server which users this node hosts."""
        return {FIRST_USER: self._hosted.start, USER_COUNT: len(self._hosted)}

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Reply with the sum of the users' updates, as integers under secure aggregation."""
        instructions = Instructions.from_config(config)
        if not all(user in self._hosted for user in instructions.users):
            raise ValueError("asked to train a user whom this node does not host")
        summed = self._worker.sum_updates(parameters, instructions)
        if not instructions.scale:
            return summed.to_reply(instructions)
        if summed.failed:
            log.error("%d users failed on this node. First cause: %s", summed.failed, summed.cause)
        return summed.to_masked_reply(instructions, self._worker.noise, self._hosted.start)


def make_client_app(worker_for: Callable[[Context], Worker]) -> ClientApp:
    """Return the ClientApp that every simulated node runs."""
    # Imported here, so that a `Worker` does without Flower's internals.
    from fedmental.training.federated.secure_aggregation import masking_mod

    def client_fn(context: Context) -> Client:
        worker = worker_for(context)
        node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
        return UsersClient(worker, worker.hosted_by(node, nodes)).to_client()

    return ClientApp(client_fn=client_fn, mods=[masking_mod])
