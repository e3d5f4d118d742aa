"""The sections of a config that protect training data."""

from dataclasses import dataclass
from typing import Literal

from fedmental.config.sections import require, require_positive

MAX_EPSILON = 400

MECHANISMS = ("randomised-response", "synthetic", "dp-sgd")
DEFAULT_MECHANISM = "randomised-response"


@dataclass(frozen=True)
class PrivacySettings:
    """Differential privacy for each user or respondent. It is on when epsilon is set.

    Args:
        epsilon: The budget for the whole run.
        delta: The chance that the bound fails; keep it well below one over the number of users.
        trust: Who adds the noise: the server, once (`central`); each user (`local`); or each
            node a share, under secure aggregation (`distributed`).
        clip_norm: The bound on one user's update, or under DP-SGD their gradient.
        noise: `secure` noise is secret. `seeded` noise repeats and protects nobody, so its epsilon
            is only simulated.
        noise_decay: Under `local` trust, round t's noise is the first round's times t**-decay.
        mechanism: For surveys. Respondents change their own answers (`randomised-response`); each
            survey's site trains on `synthetic` respondents from a private model of it; or, for a
            tabular or linear model, each person's update is clipped and noised (`dp-sgd`). It
            also takes the class path of your own `fedmental.Mechanism`.
    """

    epsilon: float | None = None
    delta: float = 1e-5
    trust: Literal["central", "local", "distributed"] = "central"
    clip_norm: float = 1.0
    noise: Literal["secure", "seeded"] = "secure"
    noise_decay: float = 0.0
    mechanism: str = DEFAULT_MECHANISM

    def __post_init__(self) -> None:
        require_positive(self, "privacy", "clip_norm")
        require(
            self.mechanism in MECHANISMS or "." in self.mechanism,
            "privacy.mechanism",
            self.mechanism,
            f"{', '.join(MECHANISMS)}, or a class path",
        )
        require(
            self.epsilon is None or 0.01 <= self.epsilon <= MAX_EPSILON,
            "privacy.epsilon",
            self.epsilon,
            f"between 0.01 and {MAX_EPSILON}, or null for no privacy",
        )
        require(1e-12 <= self.delta < 1, "privacy.delta", self.delta, "in [1e-12, 1)")
        require(abs(self.noise_decay) <= 2, "privacy.noise_decay", self.noise_decay, "in [-2, 2]")
        require(
            self.epsilon is not None or self.trust == "central",
            "privacy.epsilon",
            "not set",
            "given with --privacy.trust, which does nothing without it",
        )
        require(
            self.noise_decay == 0 or self.trust == "local",
            "privacy.noise_decay",
            self.noise_decay,
            "0 unless --privacy.trust is local",
        )

    @property
    def is_secret(self) -> bool:
        """Whether there is noise, and it and the sampling come from the system's generator."""
        return self.epsilon is not None and self.noise == "secure"

    @property
    def is_simulated(self) -> bool:
        """Whether there is noise, and whoever knows the seed can subtract it."""
        return self.epsilon is not None and self.noise == "seeded"


@dataclass(frozen=True)
class AggregationSettings:
    """Secure aggregation, which shows the server only the sum over nodes.

    Args:
        secure: Use it without an epsilon. `distributed` trust always does.
        dropout_share: The share of nodes that a round may lose. Past it, nothing is released.
        colluding_nodes: How many nodes may tell the server their noise, under `distributed` trust.
            Each node sees the model and knows its own noise, so a guarantee against any one other
            site needs at least 1.
        bound: Without an epsilon, the room for each coordinate of a user's update.
        robust: Without an epsilon, combine the clients' updates by their `median` or
            `trimmed-mean`, against one with broken data.
    """

    secure: bool = False
    dropout_share: float = 0.1
    colluding_nodes: int = 1
    bound: float = 8.0
    robust: Literal["none", "median", "trimmed-mean"] = "none"

    def __post_init__(self) -> None:
        require_positive(self, "aggregation", "bound")
        share, colluding = self.dropout_share, self.colluding_nodes
        require(0 <= share < 0.5, "aggregation.dropout_share", share, "in [0, 0.5)")
        require(colluding >= 0, "aggregation.colluding_nodes", colluding, "0 or more")
