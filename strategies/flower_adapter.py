"""Run one of Flower's own strategies, or any other `flwr` Strategy, inside our round.

It expects each reply to be one client's weights, so each node must host one client. It sees every
update as it is, and so cannot serve a private or securely aggregated run.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.common import (
    FitIns,
    FitRes,
    NDArrays,
    Parameters,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from strategies.fedavg import FedAvg, RoundFailed
from strategies.messages import UpdateSum
from strategies.plan import PrivacyPlan
from strategies.sampling import Sampler
from strategies.weights import flatten, unflatten


class _Cohort(SimpleClientManager):
    """The round's clients. Flower's own manager would wait a day for more."""

    def __init__(self, nodes: list[ClientProxy], seed: int) -> None:
        super().__init__()
        self.clients = {node.cid: node for node in nodes}
        self._random = random.Random(seed)

    def sample(
        self, num_clients: int, min_num_clients: int | None = None, criterion: Any = None
    ) -> list[ClientProxy]:
        nodes = [one for one in self.clients.values() if not criterion or criterion.select(one)]
        return self._random.sample(nodes, min(num_clients, len(nodes)))


class FlowerAdapter(FedAvg):
    """Draws the cohort as FedAvg does, and lets a Flower strategy aggregate.

    `build` makes the strategy from the initial parameters, which some of Flower's need.
    """

    def __init__(self, build: Callable[[Parameters], Strategy], seed: int = 0) -> None:
        super().__init__()
        self._build = build
        self._seed = seed

    @property
    def needs_a_node_per_client(self) -> bool:
        """True, since Flower's strategies take each reply for one client's."""
        return True

    def prepare(self, weights: NDArrays, participation: Sampler | PrivacyPlan, **more: Any) -> None:
        """Build the Flower strategy. Refuses a private or securely aggregated run."""
        if isinstance(participation, PrivacyPlan) or more.get("secure_sum"):
            raise ValueError(
                "it sees each client's update in the clear, so it cannot run with an epsilon or "
                "secure aggregation. Subclass strategies.FedAvg and override `server_step`"
            )
        super().prepare(weights, participation, **more)
        self.strategy = self._build(ndarrays_to_parameters(weights))

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Find the nodes, and let the Flower strategy initialise itself."""
        parameters = super().initialize_parameters(client_manager)
        self.strategy.initialize_parameters(client_manager)
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Draw the cohort, and let the strategy choose clients and weights in it."""
        seen = self.seen.copy()
        ours = {n.cid: (n, ins) for n, ins in super().configure_fit(0, parameters, client_manager)}
        if not ours:
            return []
        number = self.rounds_done + 1
        cohort = _Cohort([node for node, _ in ours.values()], self._seed + number * 2**32)
        chosen = self.strategy.configure_fit(number, ndarrays_to_parameters(self.weights), cohort)
        theirs = {node.cid: ins for node, ins in chosen}
        self._sent = {cid: ins.parameters for cid, ins in theirs.items()}
        self._asked = {cid: count for cid, count in self._asked.items() if cid in theirs}
        for node, hosted in self._hosts:
            seen[hosted] |= self.seen[hosted] & (node.cid in theirs)
        self.seen = seen

        asked = []
        for cid in self._asked:
            node, ins = ours[cid]
            mu = float(theirs[cid].config.get("proximal_mu", 0.0))
            asked.append((node, FitIns(self._sent[cid], ins.config | {"proximal_mu": mu})))
        return asked

    def _next_weights(self, summed: UpdateSum, replies: dict[str, FitRes], number: int) -> NDArrays:
        results = []
        for node, _ in self._hosts:  # In the clients' order, not that of arrival.
            reply = replies.get(node.cid)
            if reply and reply.num_examples:
                sent = parameters_to_ndarrays(self._sent[node.cid])
                update = UpdateSum.from_reply(reply).total / reply.num_examples
                trained = ndarrays_to_parameters(unflatten(flatten(sent) + update, sent))
                results.append((node, replace(reply, parameters=trained)))
        parameters, _ = self.strategy.aggregate_fit(number, results, [])
        if parameters is None:
            raise RoundFailed(f"Round {number}: {type(self.strategy).__name__} gave no weights.")
        return unflatten(flatten(parameters_to_ndarrays(parameters)), self.weights)

    def state_dict(self) -> dict[str, Any]:
        """Return FedAvg's state and the Flower strategy's arrays and numbers.

        Flower's strategies have no `state_dict` of their own.
        """
        own = vars(self.strategy)
        plain = {name: _stored(value) for name, value in own.items() if _is_plain(value)}
        parameters = {
            name: parameters_to_ndarrays(value)
            for name, value in own.items()
            if isinstance(value, Parameters)
        }
        return super().state_dict() | {"plain": plain, "parameters": parameters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore FedAvg's state and the Flower strategy's arrays and numbers."""
        super().load_state_dict(state)
        vars(self.strategy).update(state["plain"])
        for name, arrays in state["parameters"].items():
            setattr(self.strategy, name, ndarrays_to_parameters(arrays))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str | int) and _is_plain(one) for key, one in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, np.ndarray | np.number | int | float | str)


def _stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stored(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_stored(one) for one in value]
    return value.item() if isinstance(value, np.number) else value
