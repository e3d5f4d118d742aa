"""Our strategies on Flower's Message API, which is how `FedAvg.start` runs in a ServerApp.

A node gets what Flower's own strategies send, and the round's `Instructions` in a record beside
it. One that follows them replies with its update. Any other replies with its weights, which serves
a round that has no privacy plan and no client rule.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Scalar, Status, ndarrays_to_parameters
from flwr.server import SimpleClientManager
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from strategies.messages import FIRST_USER, Instructions, UpdateSum
from strategies.plan import PrivacyPlan
from strategies.randomness import Randomness
from strategies.sampling import FixedSizeSampler, Sampler
from strategies.weights import NDArrays, flatten

EXAMPLES = "num-examples"
INSTRUCTIONS, PROPERTIES = "instructions", "properties"
_UPDATE, _FACTS = "update", "facts"
_WAIT_SECONDS = 60
_POLL_SECONDS = 0.2


def named_arrays(names: Iterable[str], arrays: NDArrays) -> ArrayRecord:
    """Return the arrays as a record with these keys."""
    pairs = zip(names, arrays, strict=True)
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in pairs})


def floats_in(arrays: NDArrays) -> NDArrays:
    """Return the arrays that our strategies move. Integers, such as BatchNorm's count, stay."""
    return [array for array in arrays if np.issubdtype(array.dtype, np.floating)]


def update_content(arrays: NDArrays, weight: int, facts: Mapping[str, Scalar]) -> RecordDict:
    """Return what `UpdateSum.to_reply` gave as the content of a reply."""
    count = MetricRecord({EXAMPLES: weight})
    return RecordDict({_UPDATE: ArrayRecord(arrays), _FACTS: ConfigRecord({**facts}), "n": count})


class OnGrid(Strategy):
    """Lets Flower's `Strategy.start` drive one of our strategies, with a node for each user."""

    def __init__(
        self, strategy: Any, grid: Grid, arrays: ArrayRecord, plan: Sampler | PrivacyPlan | None
    ) -> None:
        self._strategy = strategy
        self._arrays = {name: array.numpy() for name, array in arrays.items()}
        self._moved = [name for name, array in self._arrays.items() if floats_in([array])]
        weights = [self._arrays[name] for name in self._moved]
        if not hasattr(strategy, "rounds_done"):
            plan = plan or FixedSizeSampler(len(_connected(grid, 1)), 1.0, Randomness(0))
            strategy.prepare(weights, plan, weigh_by_examples=not isinstance(plan, PrivacyPlan))
        elif plan:
            raise ValueError("the strategy has a plan already. Leave out `plan`, or make a new one")
        elif strategy.rounds_done and not np.array_equal(
            flatten(weights), flatten(strategy.weights)
        ):
            raise ValueError("the strategy has trained already. Give it the arrays that it left")
        if strategy.secure_sum:
            raise ValueError("secure aggregation needs `fedmental.run`, or FedMental's own app")
        strategy.weights = weights
        nodes = _connected(grid, len(strategy.seen))
        if strategy.share_sampled < 1:  # Only then does it matter who is who.
            nodes = _by_number(grid, nodes)
        strategy.roster = dict.fromkeys(map(str, nodes), 1)
        proxies: Any = {cid: SimpleNamespace(cid=cid) for cid in strategy.roster}
        self._manager = SimpleClientManager()
        self._manager.clients = proxies
        strategy.initialize_parameters(self._manager)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Draw the cohort, and give each of its nodes the weights and its instructions."""
        strategy = self._strategy
        ours = {"round", *(one.name for one in fields(Instructions))}
        if taken := [name for name in config if name.replace("-", "_") in ours]:
            raise ValueError(f"the strategy sets `{taken[0]}` itself. Take it out of train_config")
        users, nodes = len(strategy.seen), len(list(grid.get_node_ids()))
        if max(nodes, len(strategy.roster)) > users:
            raise ValueError(
                f"{nodes} nodes are connected, and the plan has {users} users. Give `start` a "
                f"plan for all of them, such as FixedSizeSampler({nodes}, 1.0, Randomness(0))"
            )
        number = strategy.rounds_done + 1
        asked = strategy.configure_fit(
            number, ndarrays_to_parameters(strategy.weights), self._manager
        )
        self._asked = {int(node.cid): Instructions.from_config(ins.config) for node, ins in asked}
        messages = []
        for node, ins in asked:
            usual = {**config, "server-round": number, "proximal-mu": ins.config["proximal_mu"]}
            records = {"config": ConfigRecord(usual), INSTRUCTIONS: ConfigRecord(ins.config)}
            content = RecordDict({"arrays": arrays, **records})
            messages.append(Message(content, int(node.cid), "train", group_id=str(number)))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Step the strategy. It raises RoundFailed where Flower's own would skip the round."""
        strategy = self._strategy
        if not self._asked:
            return None, None
        results, failures = [], []
        for reply in replies:
            try:
                node = self._manager.clients[str(reply.metadata.src_node_id)]
                results.append((node, self._as_update(reply)))
            except ValueError as error:
                failures.append(error)
        strategy.aggregate_fit(strategy.rounds_done + 1, results, failures)
        self._arrays |= zip(self._moved, strategy.weights, strict=True)
        arrays = named_arrays(self._arrays, list(self._arrays.values()))
        return arrays, MetricRecord(strategy.logged) if strategy.logged else None

    def _as_update(self, reply: Message) -> FitRes:
        if reply.has_error():
            is_legacy = "fitins.parameters" in str(reply.error.reason)
            remedy = "the ClientApp has a client_fn. Build it with fedmental.LightningClient.app"
            raise ValueError(remedy if is_legacy else reply.error.reason)
        content, asked = reply.content, self._asked[reply.metadata.src_node_id]
        logged: Any = {k: v for own in content.metric_records.values() for k, v in own.items()}
        if len(content.array_records) != 1 or EXAMPLES not in logged:
            raise ValueError(f"a reply needs one ArrayRecord, and the metric `{EXAMPLES}`")
        (record,), weight = content.array_records.values(), int(logged.pop(EXAMPLES))
        facts: Any
        if _UPDATE in content and _FACTS in content:
            arrays, facts = record.to_numpy_ndarrays(), dict(content.config_records[_FACTS])
        elif asked.client_rule:
            raise ValueError("the strategy has a client rule, which the node did not run")
        else:
            trained = {name: array.numpy() for name, array in record.items()}
            if list(trained) == [str(at) for at in range(len(self._arrays))]:
                trained = dict(zip(self._arrays, trained.values(), strict=True))
            if any(np.shape(trained.get(k, [])) != self._arrays[k].shape for k in self._moved):
                raise ValueError("a reply's arrays differ in name or shape from those sent")
            update = flatten([trained[k] for k in self._moved]) - flatten(self._strategy.weights)
            weight = weight if asked.weigh_by_examples else 1
            numbers = {name: one for name, one in logged.items() if not isinstance(one, list)}
            arrays, _, facts = UpdateSum(weight * update, weight, logged=numbers).to_reply()
        return FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), weight, facts)

    def summary(self) -> None:
        return None

    # Nodes are asked for no scores, which a privacy plan would not cover.

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None


def _connected(grid: Grid, least: int) -> list[int]:
    """Return the grid's nodes, once there are this many and no more are arriving."""
    deadline, before = time.monotonic() + _WAIT_SECONDS, sorted(grid.get_node_ids())
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if (nodes := sorted(grid.get_node_ids())) == before and len(nodes) >= least:
            return nodes
        before = nodes
    raise ValueError(f"{len(before)} nodes are connected, and the plan needs {least}, one a user")


def _by_number(grid: Grid, nodes: list[int]) -> list[int]:
    """Order the nodes by their clients' `number`, since Flower draws new ids for each run."""
    replies = grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes])
    said: Any = {one.metadata.src_node_id: one.content for one in replies if one.has_content()}
    return sorted(nodes, key=lambda node: said.get(node, {}).get(PROPERTIES, {}).get(FIRST_USER, 0))
