"""Turn `--privacy.*` and `--aggregation.*` into the plan that training follows."""

import logging
import math
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from fedmental.config.privacy import PrivacySettings
from fedmental.config.settings import Config
from fedmental.errors import InputError
from strategies import (
    FedAvg,
    Ledger,
    PrivacyPlan,
    Quorum,
    Randomness,
    Release,
    SecureSum,
    central_plan,
    distributed_plan,
    local_plan,
)
from strategies.plan import count_multiplier

log = logging.getLogger(__name__)

_COUNT_SHARE = 0.05  # Of epsilon². At epsilon 1, each count is then off by about 17 people.
_MOST_COUNT_NOISE = 0.07  # As a share of all users. With more, a count could not show a rare class.

Counting = Literal["never", "if useful", "always"]
"""Whether the plan pays for a noisy count of the classes."""


def noise_source(config: Config) -> Randomness:
    """The source of a run's noise: the system's secure generator, or else its seed."""
    return Randomness(None if config.privacy.is_secret else config.seed)


def training_seed(config: Config) -> int:
    """What users' own seeds, for dropout and the like, are derived from."""
    return secrets.randbits(128) if config.privacy.is_secret else config.seed


def node_count(config: Config, users: int) -> int:
    """The number of Flower nodes that host the users."""
    return min(config.federation.nodes or users, users)


def plan_rounds(config: Config, strategy: FedAvg, users: int, is_noised: bool) -> None:
    """Tell the strategy what is public, in case it chooses its own number of rounds."""
    if type(strategy).plan_rounds is FedAvg.plan_rounds:
        return
    noise = whole_budget_noise(config.privacy, users) if is_noised else 0.0
    strategy.plan_rounds(users, noise, config.federation.rounds)


def whole_budget_noise(privacy: PrivacySettings, users: int) -> float:
    """The noise in one mean over all users, each of length 1, that took all of epsilon."""
    multiplier = whole_release(privacy).noise_multiplier
    return 2 * multiplier / users**0.5 if privacy.trust == "local" else multiplier / users


def planned_rounds(config: Config, strategy: FedAvg) -> int:
    """The number of rounds that the budget is spread over."""
    rounds = len(strategy.budget_shares or ()) or config.federation.rounds
    if rounds > config.federation.rounds:
        raise InputError(
            f"{config.strategy.class_path}: takes {rounds} rounds. Raise --federation.rounds."
        )
    return rounds


def privacy_plan(
    config: Config, users: int, strategy: FedAvg | None, size: int, counting: Counting = "never"
) -> PrivacyPlan | None:
    """Work out the sampling and noise that meet the config's epsilon.

    `size` is the number of trainable weights. A centralized run has no strategy.
    """
    privacy = config.privacy
    if privacy.epsilon is None:
        return None
    if privacy.delta * users >= 1:
        log.warning(
            "Delta %g is not below 1 / %d training users, so it allows publishing some of them.",
            *(privacy.delta, users),
        )
    if strategy:
        fraction, rounds = config.federation.fraction, planned_rounds(config, strategy)
    else:
        fraction = min(1.0, config.trainer.batch_size / users)
        rounds = config.trainer.epochs * round(1 / fraction)
    if counting == "always" and privacy.trust != "central":
        raise InputError(
            "--trainer.class_weights is balanced, which needs a server that is trusted to count "
            "the classes. Give the weights as a list, or use posts/dp, which releases the shares."
        )
    counts_classes = counting == "always" or (
        counting == "if useful" and _can_count(privacy, users)
    )
    make: Any = partial(central_plan, count_share=_COUNT_SHARE if counts_classes else 0.0)
    if privacy.trust == "local":
        make = partial(local_plan, noise_decay=privacy.noise_decay)
    elif strategy and privacy.trust == "distributed":
        make = partial(
            distributed_plan,
            quorum=_quorum(config, users),
            size=strategy.longest_update(size),
            colluding_nodes=config.aggregation.colluding_nodes,
        )
    try:
        return make(
            users=users,
            fraction=fraction,
            rounds=rounds,
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            clip_norm=privacy.clip_norm,
            randomness=noise_source(config),
            budget_shares=strategy and strategy.budget_shares,
        )
    except ValueError as error:
        raise InputError(f"{error}. Change --privacy.* or --aggregation.*.") from error


def _can_count(privacy: PrivacySettings, users: int) -> bool:
    if privacy.trust != "central" or privacy.epsilon is None:
        return False
    try:
        noise = count_multiplier(privacy.epsilon, privacy.delta, _COUNT_SHARE)
    except ValueError:  # The plan itself reports a budget that cannot be met.
        return False
    return noise < _MOST_COUNT_NOISE * users


def unnoised_secure_sum(config: Config, sizes: Sequence[int]) -> SecureSum:
    """Size the secure sum of a run that masks updates and adds no noise."""
    weight = sum(sizes) if config.federation.weighting == "examples" else len(sizes)
    try:
        return SecureSum.sized_for(_quorum(config, len(sizes)), weight, config.aggregation.bound)
    except ValueError as error:
        raise InputError(f"{error}. Lower --federation.nodes, or weigh users equally.") from error


def _quorum(config: Config, users: int) -> Quorum:
    nodes = node_count(config, users)
    try:
        return Quorum(nodes, nodes - math.floor(round(nodes * config.aggregation.dropout_share, 9)))
    except ValueError as error:
        raise InputError(f"--federation.nodes gives {nodes}, but {error}.") from error


def whole_release(privacy: PrivacySettings) -> Release:
    """The one Gaussian release that spends the whole budget, as a survey model's do together."""
    try:
        return Release("zero-out", count_multiplier(privacy.epsilon or 0.0, privacy.delta, 1.0))
    except ValueError as error:
        raise InputError(f"{error}. Change --privacy.*.") from error


def replaced_without_sampling(privacy: PrivacySettings) -> float:
    """The epsilon for one person's data replaced, where every release reads everybody.

    Gaussian releases then add up to one, whatever the rounds and the people.
    """
    return Ledger([whole_release(privacy)]).epsilon_replace(privacy.delta)
