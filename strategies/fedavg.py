"""FedAvg (McMahan et al. 2017), and the round that every other strategy shares.

Nodes reply with the sum of their users' updates. The server adds the sums in a fixed order,
noises them if the plan says so, divides, and only then calls `server_step`. A subclass that
overrides `server_step` therefore only post-processes a private release, and keeps the guarantee.
A private run refuses a subclass that overrides anything earlier in the round, and a reply that was
not clipped and noised as its plan asked.

The FedMental paper compares it with FedProx and FedOpt in section 3.4.2.
"""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
)
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result

from strategies.accounting import Ledger
from strategies.client_rules import Rule
from strategies.clipping import plausible_lengths
from strategies.message_api import OnGrid
from strategies.messages import LOSS_UNIT, TRAIN_LOSS, Instructions, RunFacts, UpdateSum
from strategies.plan import PrivacyPlan
from strategies.randomness import Vector
from strategies.robust import Robust
from strategies.roster import find_hosts, known_hosts
from strategies.sampling import Cohort, Sampler
from strategies.secure_sum import Quorum, SecureSum, unmasked_sum
from strategies.weights import NDArrays, flatten, unflatten

AfterRound = Callable[[int, NDArrays], bool]
ClassWeights = Literal["auto", "balanced", "none"] | Sequence[float]

# These choose the cohort, or hold updates before their noise.
_SEALED = (
    "configure_fit",
    "aggregate_fit",
    "release",
    "_add_replies",
    "_next_weights",
    "as_planned",
    "skip_round",
)
_BYTES_A_NUMBER = 4  # As a client on a device of its own would send it: a float32 or an integer.
_OPEN_INSTRUCTIONS = ("proximal_mu", "statistic", "rule", "size", "extras")


class RoundFailed(RuntimeError):
    """A round gave no usable model. The message names the cause."""


class FedAvg(Strategy):
    """Move the global weights by the mean of the users' updates.

    Args:
        server_learning_rate: Scales that step; 1 is plain averaging.
    """

    proximal_mu = 0.0
    budget_shares: Sequence[float] | None = None
    """Set by a strategy that takes a fixed number of rounds: each one's share of epsilon²."""
    given_rule: Rule | None = None
    """A client rule from outside, for a strategy that has none of its own."""

    weights: NDArrays
    rounds_done: int

    needs_people = False
    """Whether each client must be one person, so that a site can only host them."""
    uses_model_optimizer = True
    """Whether clients train with the model's own loss and optimiser."""
    takes_class_weights = False
    """Whether the strategy weighs the classes itself, by the `class_weights` that a run sets."""
    class_weights: ClassWeights
    robust: Robust | None = None
    """Combines the nodes' updates in place of their mean. A private run refuses it."""

    _stored_arrays: ClassVar[Mapping[str, str]] = {}
    """A subclass's arrays that a resumed run needs: each one's key, and its attribute."""

    def __init__(self, server_learning_rate: float = 1.0) -> None:
        if not server_learning_rate > 0:
            raise ValueError("server_learning_rate must be above 0")
        self.server_learning_rate = server_learning_rate

    def plan_rounds(self, users: int, noise: float, most_rounds: int) -> None:
        """Let a strategy set `budget_shares` from public facts. FedAvg sets none.

        `noise` is what a mean over the users would get if the whole budget went on it.
        """

    def server_step(self, mean_update: Vector) -> Vector:
        """Return what to add to the flattened global weights, given the mean update."""
        return self.server_learning_rate * mean_update

    def client_rule(self, number: int) -> Rule | None:
        """Return what clients compute in this round. With None, they train as usual."""
        return self.given_rule

    def broadcast(self, number: int) -> NDArrays:
        """Return the arrays that the client rule gets beside the weights."""
        return []

    @property
    def share_sampled(self) -> float:
        """The share of all clients who take part in a round, on average."""
        return self._sampler.expected_size / self._sampler.users

    @property
    def needs_a_node_per_client(self) -> bool:
        """Whether each reply must be one client's update, and not a sum over a node's clients."""
        return self.robust is not None

    def cohort(self, number: int) -> Cohort:
        """Return this round's users. Under secure Poisson sampling, each call draws anew."""
        return self._sampler.cohort(number)

    def can_skip(self, number: int) -> bool:
        """Return whether training can do without this round."""
        return not self.budget_shares

    def can_spare(self, nodes: Sequence[str]) -> bool:
        """Return whether the round under way, if unmasked, could end without these nodes."""
        lost = sum(self._asked.get(node, 0) for node in nodes)
        is_anyone_left = len(nodes) < len(self._asked)
        return is_anyone_left and lost <= self._max_failed_share * sum(self._asked.values())

    def skip_round(self) -> None:
        """Count the next round as a zero update, because its sum was paid for and lost."""
        number = self.rounds_done + 1
        if self.plan:
            self.ledger = self.plan.ledger_after(number)
        self.weights = stepped_weights(self, np.zeros(self.update_size(number)))
        self.rounds_done = number

    def update_size(self, number: int) -> int:
        """Return how many numbers a client sends in this round."""
        return sum(array.size for array in self.weights)

    def longest_update(self, weights: int) -> int:
        """Return the most numbers that a user sends, for a model of this many weights."""
        return weights

    def prepare(
        self,
        weights: NDArrays,
        participation: Sampler | PrivacyPlan,
        *,
        weigh_by_examples: bool = False,
        max_failed_share: float = 0.0,
        after_round: AfterRound | None = None,
        secure_sum: SecureSum | None = None,
    ) -> None:
        """Set the first weights, and the sampler or privacy plan. Call before Flower starts.

        `after_round(round, weights)` returns whether to go on.

        A `secure_sum`, or a plan that has one, needs Flower's SecAgg+ workflow and mod.
        """
        if not all(np.issubdtype(array.dtype, np.floating) for array in weights):
            raise ValueError("only trainable, floating-point weights travel")
        before = set(vars(self))
        self.plan: PrivacyPlan | None = None
        if isinstance(participation, PrivacyPlan):
            if weigh_by_examples:
                raise ValueError("users must weigh equally in a private run")
            check_sealed(self)
            if self.robust:
                raise ValueError("a private run takes the plain mean of the updates")
            self.plan, participation = participation, participation.sampler
        self.secure_sum = getattr(self.plan, "secure_sum", secure_sum)
        self.weights = weights
        self.ledger = Ledger()
        self.rounds_done = 0
        self.client_updates = 0
        self.failed_updates = 0
        self.bytes_up = 0
        self.bytes_down = 0
        self.seen = np.zeros(participation.users, dtype=bool)
        self.finished = False
        self.logged: dict[str, float] = {}
        """The means of what the last round's clients logged."""
        self.run_facts: RunFacts = {}
        """Fields of `Instructions` that only the caller knows, such as `rounds`."""
        self._sampler = participation
        self._weigh_by_examples = weigh_by_examples
        # If one user could make a whole node drop out, they would move the sum past its bound.
        self._max_failed_share = 0.0 if self.plan else max_failed_share
        self.after_round = after_round
        self.roster: dict[str, int] = {}
        """If known, each node's id and number of users, in order. Nodes are then not asked."""
        self._hosts: list[tuple[ClientProxy, range]] = []
        self._asked: dict[str, int] = {}
        self._protection: dict[str, Scalar] = {}
        self._prepared: set[str] = vars(self).keys() - before | getattr(self, "_prepared", set())

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int | None = None,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        *,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        plan: Sampler | PrivacyPlan | None = None,
    ) -> Result:
        """Train in a ServerApp, as the `start` of a `flwr.serverapp` strategy does.

        Each node is one user. With no `plan`, given here or to `prepare`, all take part.
        `num_rounds` is by default what is left of a privacy plan, or else 3.
        """
        driver = OnGrid(self, grid, initial_arrays, plan)
        left = self.plan.rounds - self.rounds_done if self.plan else None
        if left is not None and (num_rounds or 1) > left:
            raise ValueError(f"the privacy plan has {left} rounds left. Ask for no more")
        rounds = (left or 3) if num_rounds is None else num_rounds
        return driver.start(grid, initial_arrays, rounds, timeout, train_config, None, evaluate_fn)

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs: weights, ledger, counts and the plan's state."""
        return {
            "weights": [array.copy() for array in self.weights],
            "ledger": self.ledger.state_dict(),
            "rounds_done": self.rounds_done,
            "client_updates": self.client_updates,
            "failed_updates": self.failed_updates,
            "bytes": [self.bytes_up, self.bytes_down],
            "seen": self.seen.copy(),
            "plan": self.plan and self.plan.state_dict(),
            **{key: getattr(self, name).copy() for key, name in self._stored_arrays.items()},
            "attributes": copy.deepcopy(self._own_attributes()),
        }

    def _own_attributes(self) -> dict[str, Any]:
        """Return the numbers and arrays that a user's subclass keeps, such as its momentum."""

        def is_plain(value: Any) -> bool:
            if isinstance(value, list | dict):
                return all(map(is_plain, value.values() if isinstance(value, dict) else value))
            return isinstance(value, np.ndarray | np.number | int | float)

        if type(self).__module__.startswith("strategies."):
            return {}
        added = vars(self).keys() - self._prepared - {*self._stored_arrays.values(), "_prepared"}
        return {name: getattr(self, name) for name in added if is_plain(getattr(self, name))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from a `state_dict`. Call it after `prepare` with the same settings."""
        self.weights = [array.copy() for array in state["weights"]]
        self.ledger.load_state_dict(state["ledger"])
        self.rounds_done = state["rounds_done"]
        self.client_updates = state["client_updates"]
        self.failed_updates = state["failed_updates"]
        self.seen = state["seen"].copy()
        self.bytes_up, self.bytes_down = state["bytes"]
        vars(self).update(copy.deepcopy(state.get("attributes", {})))
        for key, name in self._stored_arrays.items():
            setattr(self, name, state[key].copy())
        if self.plan:
            self.plan = self.plan.restored(state["plan"])
            self._sampler = self.plan.sampler
            self.secure_sum = getattr(self.plan, "secure_sum", None)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Find which node hosts which users, and return the first weights."""
        try:
            if self.roster:
                self._hosts = known_hosts(client_manager, self.roster)
            else:
                self._hosts = find_hosts(client_manager, self._sampler.users)
        except ValueError as error:
            raise RoundFailed(f"Training could not start: {error}") from error
        return ndarrays_to_parameters(self.weights)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Draw the next cohort, and send each node the weights and its instructions."""
        if self.finished or (self.plan and self.rounds_done == self.plan.rounds):
            return []
        number = self.rounds_done + 1
        cohort = self._sampler.cohort(number)
        self.seen[cohort] = True
        shares = [
            (node, cohort[(cohort >= hosted.start) & (cohort < hosted.stop)].tolist())
            for node, hosted in self._hosts
        ]
        # Flower skips a round with no messages, but an empty round must still get its noise.
        # Under secure aggregation, every node has masks and noise to add.
        if not self.secure_sum:
            shares = [(node, users) for node, users in shares if users] or shares[:1]
        self._asked = {node.cid: len(users) for node, users in shares}
        places = {n.cid: {"first_user": own.start, "hosted": len(own)} for n, own in self._hosts}
        parameters = ndarrays_to_parameters([*self.weights, *self.broadcast(number)])
        asked = []
        for node, users in shares:
            instructions = self.as_planned(self.instructions(number, users), number, users)
            self._protection = instructions.protection
            asked.append((node, FitIns(parameters, instructions.to_config() | places[node.cid])))
        return asked

    def as_planned(self, own: Instructions, number: int, users: Sequence[int]) -> Instructions:
        """Return a subclass's instructions with the plan's users, clip norm and noise.

        In a private run, a subclass chooses only what users compute.
        """
        if not self.plan:
            return own
        planned = FedAvg.instructions(self, number, users)
        return replace(planned, **{name: getattr(own, name) for name in _OPEN_INSTRUCTIONS})

    def instructions(self, number: int, users: Sequence[int]) -> Instructions:
        """Return the instructions for a node that hosts these of the round's users."""
        asked = Instructions(
            number,
            tuple(users),
            self._weigh_by_examples,
            self.proximal_mu,
            clip_norm=self.plan.clip_norm if self.plan else None,
            noise_std=self.plan.user_noise_std(number) if self.plan else 0.0,
            node_variance=self.plan.node_noise_variance(number) if self.plan else 0.0,
            **self.run_facts,
        )
        rule = self.client_rule(number)
        if rule:
            extras = len(self.broadcast(number))
            asked = replace(
                asked, rule=rule.to_text(), size=self.update_size(number), extras=extras
            )
        if self.secure_sum:
            return replace(asked, scale=self.secure_sum.scale, limit=self.secure_sum.quorum.limit)
        return asked

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters, dict[str, Scalar]]:
        """Add the nodes' replies, release their mean, and step the global weights.

        Raises RoundFailed if too many clients failed, one did not follow the privacy plan, or the
        weights are no longer finite.
        """
        number = self.rounds_done + 1
        replies = {node.cid: reply for node, reply in results}
        if not all(self._protection.items() <= one.metrics.items() for one in replies.values()):
            raise _unprotected(number, "does not say that it was")
        asked, absent = sum(self._asked.values()), 0
        if self.secure_sum:
            summed = _unmasked(list(replies.values()), self.secure_sum, number)
            if self.run_facts.get("masks_loss"):
                loss = {TRAIN_LOSS: summed.total[-1] * LOSS_UNIT} if summed.total[-1] else {}
                summed = replace(summed, total=summed.total[:-1], logged=loss)
            absent = sum(count for cid, count in self._asked.items() if cid not in replies)
        else:
            summed = self._add_replies(replies, failures)
        if not replies or summed.failed > self._max_failed_share * asked:
            raise RoundFailed(
                f"Round {number}: {summed.failed} of {asked} clients failed, more than the allowed "
                f"share of {self._max_failed_share:g}. First cause: {summed.cause}"
            )
        size_up = self.update_size(number)
        size_down = sum(array.size for array in (*self.weights, *self.broadcast(number)))
        weights = self._next_weights(summed, replies, number)
        if not all(np.isfinite(array).all() for array in weights):
            raise RoundFailed(
                f"Round {number}: the model's weights are no longer finite. Lower a learning rate."
            )
        self.weights, self.rounds_done = weights, number
        trained = asked - summed.failed - absent
        # Rounded, so that how users are grouped into nodes leaves no trace.
        self.logged = {
            name: float(f"{total / max(trained, 1):.5g}") for name, total in summed.logged.items()
        }
        self.client_updates += trained
        self.bytes_up += trained * size_up * _BYTES_A_NUMBER
        self.bytes_down += asked * size_down * _BYTES_A_NUMBER
        self.failed_updates += summed.failed + absent
        if self.after_round:
            self.finished = not self.after_round(number, weights)
        return ndarrays_to_parameters(weights), {}

    def _next_weights(self, summed: UpdateSum, replies: dict[str, FitRes], number: int) -> NDArrays:
        return stepped_weights(self, self.release(summed, number))

    def release(self, summed: UpdateSum, number: int) -> Vector:
        """Return the round's mean update. A private run noises it, and enters it in the ledger."""
        if not self.plan:
            return summed.total / max(summed.weight, 1)
        self.ledger = self.plan.ledger_after(number)
        noise = self.plan.server_noise(len(summed.total), number)
        return (summed.total + noise) / self._sampler.expected_size

    def _noise_in_mean(self, number: int) -> float:
        return self.plan.noise_in_mean(number) if self.plan else 0.0

    def _add_replies(
        self, replies: dict[str, FitRes], failures: list[tuple[ClientProxy, FitRes] | BaseException]
    ) -> UpdateSum:
        """Add unmasked replies in the users' order. A bad one counts as its users' failure."""
        size = self.update_size(self.rounds_done + 1)
        total = np.zeros(size)
        weight = failed = 0
        logged: Counter[str] = Counter()
        apart: list[UpdateSum] = []
        causes = [_cause(failure) for failure in failures]
        for cid, asked in self._asked.items():  # In the users' order, not that of arrival.
            if cid not in replies:
                failed += asked
                continue
            try:
                reply = UpdateSum.from_reply(replies[cid])
                if reply.total.shape != (size,) or not np.isfinite(reply.total).all():
                    raise ValueError("of the wrong size, or not finite")
            except (ValueError, TypeError, EOFError) as error:
                reply = UpdateSum(np.zeros(size), 0, asked, f"a node's reply is malformed: {error}")
            if self.plan and not reply.failed:
                _check_length(reply.total, asked, self.plan, self.rounds_done + 1)
            total += reply.total
            weight += reply.weight
            failed += reply.failed
            causes.append(reply.cause)
            logged.update(reply.logged)
            if self.robust and reply.weight and not self.plan:
                apart.append(reply)
        if self.robust and apart:
            means = np.array([one.total / one.weight for one in apart])
            total = weight * self.robust(means, np.array([one.weight for one in apart], float))
        cause = next(filter(None, causes), "a node did not reply")
        return UpdateSum(total, weight, failed, cause, logged)

    # Nodes hold training users only, and `after_round` is where a caller validates.

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        return []

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        return None, {}

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        return None


def stepped_weights(strategy: FedAvg, mean_update: Vector) -> NDArrays:
    """Return the global weights after the strategy's `server_step` on this mean update."""
    step = strategy.server_step(mean_update)
    return unflatten(flatten(strategy.weights) + step, strategy.weights)


def check_sealed(strategy: FedAvg) -> None:
    """Refuse a strategy that could see an update before its noise, or choose who takes part."""
    for name in _SEALED:
        if getattr(getattr(strategy, name), "__func__", None) is not getattr(FedAvg, name):
            raise ValueError(
                f"it overrides `{name}`, where it could undo the privacy guarantee. Move that "
                "logic to `server_step`, which gets the mean update after its noise"
            )


def _check_length(total: Vector, users: int, plan: PrivacyPlan, number: int) -> None:
    """Refuse a node's sum that its users' clipped and noised updates could not add up to."""
    noise_std = plan.user_noise_std(number) * users**0.5
    least, most = plausible_lengths(len(total), users * plan.clip_norm, noise_std)
    if not least <= np.linalg.norm(total) <= most:
        raise _unprotected(number, "is too long or too short to have been")


def _unprotected(number: int, fault: str) -> RoundFailed:
    return RoundFailed(
        f"Round {number}: a client's reply {fault} clipped and noised as the privacy plan asked, "
        "so no epsilon would hold. Nothing was released. Use fedmental.LightningClient, or follow "
        "the round's `Instructions` and reply with `UpdateSum.to_reply(instructions)`."
    )


def _unmasked(replies: list[FitRes], secure_sum: SecureSum, number: int) -> UpdateSum:
    """Read the nodes' total from SecAgg+'s result. Raises RoundFailed if it is unusable."""
    quorum = secure_sum.quorum
    if len(replies) < quorum.survivors:
        raise RoundFailed(too_few_nodes(number, len(replies), quorum))
    if any(reply.parameters != replies[0].parameters for reply in replies):
        raise RoundFailed(f"Round {number}: the replies were not masked. Run it under SecAgg+.")
    mean = UpdateSum.from_reply(replies[0]).total  # SecAgg+ puts the same in every reply.
    integers, weight, failed, overflows = unmasked_sum(mean, len(replies))
    if overflows:
        raise RoundFailed(
            f"Round {number}: a node's sum is too large for secure aggregation. Lower a learning "
            "rate, or raise the bound."
        )
    return UpdateSum(integers / secure_sum.scale, weight, failed, "see the nodes' logs")


def too_few_nodes(number: int, left: int, quorum: Quorum) -> str:
    """Return the error message for a secure round that lost its quorum."""
    return (
        f"Round {number}: {left} of {quorum.nodes} nodes are left, and secure aggregation needs "
        f"{quorum.survivors}. Nothing was released."
    )


def _cause(failure: tuple[ClientProxy, FitRes] | BaseException) -> str:
    if isinstance(failure, tuple):
        return failure[1].status.message
    # Flower wraps a node's error in an exception.
    return str(getattr(failure.args[0], "reason", failure) if failure.args else repr(failure))
