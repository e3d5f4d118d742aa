"""A private run's sums before noise, compared between two files that differ in one person."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fedmental.config.settings import Config
from fedmental.errors import TrainingError
from fedmental.features.examples import Examples
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.training import dp_sgd
from fedmental.training.class_weights import acting_weights
from fedmental.training.federated.cohort import run_rounds, sum_updates
from fedmental.training.federated.local import LocalTrainer
from fedmental.training.state import get_weights, set_weights
from fedmental.training.synthetic import SurveyModel
from strategies import FedAvg, Instructions, PrivacyPlan, Randomness, UpdateSum
from strategies.accounting import SkellamRelease
from strategies.randomness import Vector
from strategies.weights import NDArrays, flatten, unflatten

Planned = PlannedTask | SurveyModel
"""Whatever trains under a privacy plan."""


@dataclass(frozen=True)
class Release:
    """One round or step, given the earlier ones."""

    total: Callable[[Examples, Sequence[int]], Vector]
    """The sum of these users' clipped updates."""
    move: Callable[[Vector, Vector], float]
    """How far apart two sums are, over what the ledger allows for one update replaced by zero."""


def first_and_last_releases(
    task: Planned, config: Config, first: int, cohort: int
) -> list[Release]:
    """The `first` rounds and the last. Between them, a `cohort` of users moves the weights."""
    plan = task.plan
    assert plan is not None
    # The plan of a synthetic survey has a further release, which is not the strategy's.
    last = len(getattr(task.strategy, "budget_shares", None) or ()) or plan.rounds
    numbers = sorted({*range(1, min(first, last) + 1), last})
    users = range(min(cohort, len(task.train)))
    if task.strategy:
        return _rounds(task, task.strategy, config, plan, numbers, users)
    return _steps(task, config, plan, numbers, users)


def _rounds(
    task: Planned,
    strategy: FedAvg,
    config: Config,
    plan: PrivacyPlan,
    numbers: list[int],
    users: range,
) -> list[Release]:
    trainer = LocalTrainer(task.build_model(), config)  # One for all cohorts, as on a node.

    def total(
        weights: NDArrays, asked: Instructions, examples: Examples, cohort: Sequence[int]
    ) -> Vector:
        summed = sum_updates(
            weights,
            replace(asked, users=tuple(cohort)),
            examples=examples,
            trainer=trainer,
            seed=config.seed,
            noise=Randomness(config.seed),
        )
        if summed.failed:
            raise TrainingError(f"A user's training failed: {summed.cause}")
        return summed.total

    releases = []

    def add_release(number: int) -> Release:
        planned = strategy.as_planned(strategy.instructions(number, []), number, [])
        asked = replace(planned, noise_std=0.0, node_variance=0.0)
        arrays = [*strategy.weights, *strategy.broadcast(number)]
        releases.append(Release(partial(total, arrays, asked), partial(move, plan, asked)))
        return releases[-1]

    def likely_sum(number: int) -> UpdateSum:
        """Any earlier release will do. Scaled to a whole cohort's, it is a likely one."""
        part = add_release(number).total(task.train, users)
        return UpdateSum(part * plan.sampler.expected_size / len(users), len(users))

    deque(run_rounds(strategy, numbers[:-1], likely_sum), maxlen=0)
    add_release(numbers[-1])
    return releases


def _steps(
    task: Planned, config: Config, plan: PrivacyPlan, numbers: list[int], users: range
) -> list[Release]:
    def total(weights: NDArrays, step: int, examples: Examples, lot: Sequence[int]) -> Vector:
        set_weights(task.model, weights)
        acting = acting_weights(task.model, private=False)
        return dp_sgd.Lots(task.model, examples, config, plan, acting).total(lot, step)

    releases = []
    weights = get_weights(task.model)
    for step in numbers:
        release = Release(partial(total, weights, step), partial(move, plan, None))
        releases.append(release)
        if step == numbers[-1]:
            break
        # Any earlier release will do, so plain descent stands in for the model's optimiser.
        mean_gradient = release.total(task.train, users) / len(users)
        weights = unflatten(flatten(weights) - mean_gradient, weights)
    return releases


def move(plan: PrivacyPlan, asked: Instructions | None, one: Vector, other: Vector) -> float:
    """Return the distance between two sums, over the sensitivity that the ledger assumes."""
    if asked is None or not asked.scale:
        return float(np.linalg.norm(one - other)) / plan.clip_norm
    assumed = plan.ledger_after(plan.rounds).releases[-1]
    assert isinstance(assumed, SkellamRelease)
    moved = _integers(one, asked) - _integers(other, asked)
    l2 = np.linalg.norm(moved) / assumed.l2_sensitivity
    l1 = np.abs(moved).sum() / assumed.l1_sensitivity
    return float(max(l1, l2))


def _integers(total: Vector, asked: Instructions) -> Vector:
    arrays, _, _ = UpdateSum(total, 0).to_masked_reply(asked, Randomness(0), 0)
    return arrays[0].astype(np.float64)


Who = TypeVar("Who", bound=Hashable)
Cohort = tuple[Examples, Sequence[Any]]
"""Examples, and whose each is."""

# In clip norms. The same person's update differs this little between batches, or runs on a GPU.
_ROUNDING = 1e-3


def affected_first(
    old: Mapping[Who, object], new: Mapping[Who, object], person: Who, size: int
) -> set[Who]:
    """The changed person, some who left, read differently or entered, then the next in line.

    `old` and `new` hold each training person's data, in the order of training.
    """
    most = size // 4  # Room is left for people whom both files train on.
    left = [one for one in old if one != person and old[one] != new.get(one)]
    entered = [one for one in new if one not in old]
    order = list(old)
    start = order.index(person) if person in old else 0
    stayed = [one for one in (*order[start:], *order[:start]) if one in new]
    ranked = dict.fromkeys([person, *left[:most], *entered[:most], *stayed])
    return set(list(ranked)[:size])


def cohort_ratio(
    release: Release, person: Hashable, before: Cohort, after: Cohort, clip_norm: float
) -> float:
    """Return the largest move of a release between two cohorts, over the assumed one."""
    old_examples, old_people = before
    new_examples, new_people = after
    others = [at for at, other in enumerate(old_people) if other != person]
    without = release.total(old_examples, others)
    new = release.total(new_examples, range(len(new_people)))
    ratios = [release.move(new, without)]
    if person in old_people:
        old = release.total(old_examples, range(len(old_people)))
        # A replaced update is one taken away and one added. Local trust assumes just that.
        allowed = 2 if person in new_people else 1
        ratios += [release.move(old, without), release.move(new, old) / allowed]
    if person in new_people:
        new = new - release.total(new_examples, [new_people.index(person)])
    # However short this update happens to be, another could fill the bound by itself.
    others_moved = float(np.linalg.norm(new - without)) / clip_norm
    if others_moved > _ROUNDING:
        ratios.append(1 + others_moved)
    return max(ratios)
