"""Run a strategy of `flwr.serverapp.strategy` or `flwr.server.strategy` inside our round.

It expects each reply to be one client's weights, so each node must host one client. It sees every
update as it is, and so cannot serve a private or securely aggregated run.
"""

import hashlib
import inspect
import pickle
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import FitIns, FitRes, Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ClientManager, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp.strategy import Strategy

from strategies.fedavg import FedAvg, RoundFailed
from strategies.message_api import EXAMPLES, named_arrays
from strategies.messages import UpdateSum
from strategies.plan import PrivacyPlan
from strategies.sampling import Sampler
from strategies.weights import NDArrays, flatten, unflatten

_PATIENCE_SECONDS = 10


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


class _Nodes:
    """The round's clients as a grid. Flower's strategies would wait for ever for more."""

    def __init__(self, ids: list[int]) -> None:
        self._ids, self._asked, self._since = ids, 0, time.monotonic()

    def get_node_ids(self) -> list[int]:
        self._asked += 1
        if self._asked > _PATIENCE_SECONDS and time.monotonic() > self._since + _PATIENCE_SECONDS:
            raise RoundFailed(f"The strategy waits for more than a round's {len(self._ids)} nodes.")
        return list(self._ids)


class FlowerAdapter(FedAvg):
    """Draws the cohort as FedAvg does, and lets a Flower strategy aggregate.

    `build` makes the strategy from the initial parameters, which some of Flower's need.
    `names` are the keys of the arrays that it gets, which are otherwise numbered.
    """

    def __init__(self, build: Callable[[Parameters], Any], seed: int = 0) -> None:
        super().__init__()
        self.names: list[str] = []
        self._unrestored: list[str] = []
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
        self.names = self.names or [str(at) for at in range(len(weights))]
        self._uses_messages = isinstance(self.strategy, Strategy)
        if self._uses_messages and type(self.strategy).start is not Strategy.start:
            raise ValueError(
                "it overrides `start`, which a run never calls. Move that logic to "
                "`configure_train` and `aggregate_train`"
            )

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Find the nodes, and let the Flower strategy initialise itself."""
        parameters = super().initialize_parameters(client_manager)
        if not self._uses_messages:
            self.strategy.initialize_parameters(client_manager)
        return parameters

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Draw the cohort, and let the strategy choose clients and weights in it."""
        if self._unrestored:
            raise RoundFailed(
                f"{type(self.strategy).__name__}: cannot resume, since its `{self._unrestored[0]}` "
                "was not stored. Keep state in arrays, numbers, lists and dicts, and start anew."
            )
        seen = self.seen.copy()
        ours = {n.cid: (n, ins) for n, ins in super().configure_fit(0, parameters, client_manager)}
        if not ours:
            return []
        number = self.rounds_done + 1
        nodes, seed = [node for node, _ in ours.values()], self._seed + number * 2**32
        if self._uses_messages:
            theirs = self._configure_train(number, nodes, seed)
        else:
            weights = ndarrays_to_parameters(self.weights)
            chosen = self.strategy.configure_fit(number, weights, _Cohort(nodes, seed))
            theirs = {node.cid: ins for node, ins in chosen}
        self._sent = {cid: ins.parameters for cid, ins in theirs.items()}
        self._asked = {cid: count for cid, count in self._asked.items() if cid in theirs}
        for node, hosted in self._hosts:
            seen[hosted] |= self.seen[hosted] & (node.cid in theirs)
        self.seen = seen

        asked = []
        for cid in self._asked:
            node, ins = ours[cid]
            mu = self._proximal_mu(theirs[cid].config)
            asked.append((node, FitIns(self._sent[cid], ins.config | {"proximal_mu": mu})))
        return asked

    def _proximal_mu(self, config: Mapping[str, Any]) -> float:
        """Return a config's mu, which is all that a run's clients take from it."""
        given = {name.replace("-", "_"): value for name, value in config.items()}
        if unread := [name for name in given if name != "proximal_mu" and "round" not in name]:
            raise RoundFailed(
                f"{type(self.strategy).__name__}: sends `{unread[0]}`, which a run's clients would "
                "ignore. Set it with --model.* or --federation.*, or write a client rule."
            )
        return float(given.get("proximal_mu", 0.0))

    def _configure_train(
        self, number: int, nodes: list[ClientProxy], seed: int
    ) -> dict[str, FitIns]:
        """Ask a `flwr.serverapp` strategy. It knows clients by numbers, which outlast a resume."""
        cohort = {node.cid for node in nodes}
        cids = {at: node.cid for at, (node, _) in enumerate(self._hosts) if node.cid in cohort}
        for least in vars(self.strategy).keys() & {"min_train_nodes", "min_available_nodes"}:
            setattr(self.strategy, least, min(getattr(self.strategy, least), len(cids)))
        arrays, before = named_arrays(self.names, self.weights), random.getstate()
        random.seed(seed)  # Flower samples from the global generator.
        try:
            chosen = list(
                self.strategy.configure_train(number, arrays, ConfigRecord(), _Nodes(list(cids)))
            )
        finally:
            random.setstate(before)
        self._messages = {cids[message.metadata.dst_node_id]: message for message in chosen}
        theirs = {}
        for cid, message in self._messages.items():
            record, *others = message.content.array_records.values()
            config: Any = {
                k: v for c in message.content.config_records.values() for k, v in c.items()
            }
            config |= {"more arrays": True} if others else {}
            theirs[cid] = FitIns(ndarrays_to_parameters(self._in_order(record)), config)
        return theirs

    def _aggregate_train(self, number: int, results: list[tuple[ClientProxy, FitRes]]) -> Any:
        """Hand a `flwr.serverapp` strategy the clients' weights and metrics as replies."""
        logs = [UpdateSum.logged_in(result) for _, result in results]
        shared = sorted(set.intersection(*map(set, logs))) if logs else []  # Flower insists.
        replies = []
        for (node, result), logged in zip(results, logs, strict=True):
            asked = self._messages[node.cid]
            metrics: Any = {name: logged[name] / self._asked[node.cid] for name in shared}
            count = MetricRecord(metrics | {EXAMPLES: result.num_examples})
            arrays = named_arrays(self.names, parameters_to_ndarrays(result.parameters))
            content = RecordDict(
                {next(iter(asked.content.array_records)): arrays, "metrics": count}
            )
            replies.append(Message(content, reply_to=asked))
        record, _ = self.strategy.aggregate_train(number, replies)
        return ndarrays_to_parameters(self._in_order(record)) if record else None

    def _in_order(self, record: ArrayRecord) -> NDArrays:
        if set(record) == set(self.names):
            return [record[name].numpy() for name in self.names]
        if list(record) != [str(at) for at in range(len(self.names))]:
            raise RoundFailed(f"{type(self.strategy).__name__}: left out or renamed an array.")
        return record.to_numpy_ndarrays()

    def _next_weights(self, summed: UpdateSum, replies: dict[str, FitRes], number: int) -> NDArrays:
        results = []
        for node, _ in self._hosts:  # In the clients' order, not that of arrival.
            reply = replies.get(node.cid)
            if reply and reply.num_examples:
                sent = parameters_to_ndarrays(self._sent[node.cid])
                update = UpdateSum.from_reply(reply).total / reply.num_examples
                trained = ndarrays_to_parameters(unflatten(flatten(sent) + update, sent))
                results.append((node, replace(reply, parameters=trained)))
        if self._uses_messages:
            parameters = self._aggregate_train(number, results)
        else:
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
            name: _packed(value)
            for name, value in own.items()
            if name not in plain and not inspect.isroutine(value)
        }
        return super().state_dict() | {"plain": plain, "parameters": parameters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore FedAvg's state and the Flower strategy's arrays and numbers."""
        super().load_state_dict(state)
        for name, value in state["plain"].items():
            if isinstance(fresh := getattr(self.strategy, name, None), dict) and value is not None:
                fresh.clear()  # In place, so that a defaultdict or a Counter stays one.
                fresh.update(value)
            else:
                setattr(self.strategy, name, value)
        for name, packed in state["parameters"].items():
            if isinstance(packed, list):
                setattr(self.strategy, name, ndarrays_to_parameters(packed))
            elif isinstance(packed, dict):
                setattr(self.strategy, name, named_arrays(packed, list(packed.values())))
            elif not packed or _packed(getattr(self.strategy, name, None)) != packed:
                self._unrestored.append(name)


def _packed(value: Any) -> Any:
    """Return the arrays in Flower's containers. Of anything else, a hash to tell if it changed."""
    if isinstance(value, Parameters):
        return parameters_to_ndarrays(value)
    if isinstance(value, ArrayRecord):
        return {name: array.numpy() for name, array in value.items()}
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return ""


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict) and not isinstance(value, ArrayRecord):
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
