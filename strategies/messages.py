"""What a strategy and a node say to each other in a round, in Flower's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypedDict

import numpy as np
from flwr.common import FitRes, Scalar, parameters_to_ndarrays

from strategies.client_rules import Rule
from strategies.randomness import Purpose, Randomness, Vector
from strategies.secure_sum import to_integers
from strategies.statistics import SendStatistic
from strategies.weights import NDArrays

# A node's answer to `get_properties`: it hosts this many users, numbered on from the first.
FIRST_USER, USER_COUNT = "first_user", "user_count"

TRAIN_LOSS = "train_loss"
_LOGGED = "logged/"
_MOST_DRAWN_APART = 10**6
LOSS_UNIT = 64.0  # A masked loss is sent in these, so that it fits the room of an update.
# Every message has these fields of `Instructions`. The others travel only when they are set.
_REQUIRED = (
    "weigh_by_examples",
    "proximal_mu",
    "noise_std",
    "statistic",
    "scale",
    "limit",
    "node_variance",
    "first_user",
    "hosted",
)


class RunFacts(TypedDict, total=False):
    """The fields of `Instructions` that a strategy's caller sets, since only it knows them."""

    rounds: int
    validated: str
    run: str
    masks_loss: bool
    class_weights: str


@dataclass(frozen=True)
class Instructions:
    """What the server asks of one node in one round.

    `users` holds only this node's part of the cohort. A `clip_norm` makes the round private.

    With a `rule`, users send `size` numbers that it computes, in place of a training update. The
    last `extras` arrays of the message are for the rule, and are not weights. With a `scale`, the
    node replies in integers up to `limit`, and adds Skellam noise of `node_variance`. The server
    takes the node to have `hosted` users, numbered on from `first_user`.

    For a client's scheduler, `rounds` is how many are planned and `validated` the scores so far,
    as JSON. `run` names the run whose state a rule keeps. `class_weights` is a JSON list.
    """

    round_number: int
    users: tuple[int, ...]
    weigh_by_examples: bool = False
    proximal_mu: float = 0.0
    clip_norm: float | None = None
    noise_std: float = 0.0
    statistic: str = ""
    scale: float = 0.0
    limit: int = 0
    node_variance: float = 0.0
    first_user: int = 0
    hosted: int = 0
    rule: str = ""
    size: int = 0
    extras: int = 0
    rounds: int = 0
    validated: str = ""
    run: str = ""
    masks_loss: bool = False
    class_weights: str = ""

    @property
    def client_rule(self) -> Rule | None:
        """The rule that users run, if any. A `statistic` is short for its rule."""
        if self.statistic:
            return Rule.of(SendStatistic, name=self.statistic)
        return Rule.from_text(self.rule) if self.rule else None

    @property
    def protection(self) -> dict[str, Scalar]:
        """The clipping and noise of a private round, which a reply must say that it applied."""
        if self.clip_norm is None:
            return {}
        return {name: getattr(self, name) for name in ("clip_norm", "noise_std", "node_variance")}

    def noised(self, total: Vector, noise: Randomness) -> Vector:
        """Return the sum of these users' clipped updates, with their noise under local trust.

        Only their sum leaves the node, and n users' Gaussians add up to one, √n times as wide.
        Where it costs little, a seeded run draws each user's, so that no grouping changes it.
        """
        if not (self.noise_std and self.users):
            return total
        is_apart = noise.seed is not None and len(total) <= _MOST_DRAWN_APART
        groups = [[user] for user in self.users] if is_apart else [list(self.users)]
        for users in groups:
            draws = noise.gaussian(len(total), Purpose.USER_NOISE, self.round_number, min(users))
            draws *= self.noise_std * len(users) ** 0.5
            draws += total
            total = draws
        return total

    def to_config(self) -> dict[str, Scalar]:
        """Return the instructions as a Flower config."""
        own = vars(self)
        users = np.array(self.users, dtype="<i8").tobytes()
        config: dict[str, Scalar] = {"round": self.round_number, "users": users}
        config |= {name: own[name] for name in _PLAIN_FIELDS if name in _REQUIRED or own[name]}
        return config if self.clip_norm is None else config | {"clip_norm": self.clip_norm}

    @classmethod
    def from_config(cls, config: dict[str, Scalar]) -> "Instructions":
        """Read the instructions that `to_config` wrote."""
        users = config["users"]
        if not isinstance(users, bytes):
            raise TypeError("the round's users must be packed as bytes")
        sent = [name for name in _PLAIN_FIELDS if name in _REQUIRED or name in config]
        return cls(
            round_number=int(config["round"]),
            users=tuple(np.frombuffer(users, dtype="<i8").tolist()),
            clip_norm=float(config["clip_norm"]) if "clip_norm" in config else None,
            **{name: _PLAIN_FIELDS[name](config[name]) for name in sent},
        )


_PLAIN_FIELDS: dict[str, Any] = {
    one.name: one.type for one in fields(Instructions) if isinstance(one.default, Scalar)
}
"""The fields that travel as they are, and the type that each is read as."""


@dataclass(frozen=True)
class UpdateSum:
    """The weighted sum of a cohort's updates, their total weight, and those that failed.

    `logged` adds up what clients logged while training. In a private run it is empty.
    """

    total: Vector
    weight: int
    failed: int = 0
    cause: str = ""
    logged: Mapping[str, float] = field(default_factory=dict)

    def to_reply(
        self, followed: Instructions | None = None
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Return the sum as a Flower client's `fit` returns it.

        A private round needs `followed`: the instructions by which it was clipped and noised.
        """
        metrics: dict[str, Scalar] = {_LOGGED + name: one for name, one in self.logged.items()}
        metrics |= followed.protection if followed else {}
        if self.failed:
            metrics |= {"failed": self.failed, "cause": self.cause}
        return [self.total], self.weight, metrics

    def to_masked_reply(
        self, asked: Instructions, noise: Randomness, node: int
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Return the sum as noised integers, ready for SecAgg+ to mask.

        SecAgg+ masks arrays only, so counts go in the array and not beside it.
        """
        total = self.total
        if asked.masks_loss:
            room = (asked.limit - 1) / asked.scale
            loss = np.nan_to_num(self.logged.get(TRAIN_LOSS, 0.0) / LOSS_UNIT)
            total = np.append(total, np.clip(loss, -room, room))
        integers = to_integers(
            total,
            self.weight if asked.clip_norm is None else 0,
            self.failed,
            scale=asked.scale,
            limit=asked.limit,
            noise=noise.skellam(len(total), asked.node_variance, asked.round_number, node),
        )
        return [integers], 1, asked.protection

    @classmethod
    def from_reply(cls, reply: FitRes) -> "UpdateSum":
        """Read the sum in a node's reply."""
        (total,) = parameters_to_ndarrays(reply.parameters)
        failed, cause = reply.metrics.get("failed", 0), reply.metrics.get("cause", "")
        total = np.asarray(total, np.float64)
        return cls(total, reply.num_examples, int(failed), str(cause), cls.logged_in(reply))

    @staticmethod
    def logged_in(reply: FitRes) -> dict[str, float]:
        """Read the sums of what a node's clients logged."""
        return {
            name.removeprefix(_LOGGED): float(value)
            for name, value in reply.metrics.items()
            if name.startswith(_LOGGED)
        }
