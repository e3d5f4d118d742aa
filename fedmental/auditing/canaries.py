"""Send canary users through the code that clips and noises, and try to tell who was there.

Each canary pushes far past the clip norm along a coordinate of its own. Noise is independent
across coordinates, so one simulated run holds thousands of independent trials.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmental.training.cohort import sum_updates
from strategies import DistributedPlan, FedAvg, FixedSizeSampler, PrivacyPlan, Randomness
from strategies.auditing import epsilon_lower_bound
from strategies.plan import most_exposed
from strategies.randomised_response import RandomisedResponse
from strategies.randomness import Purpose, Vector
from strategies.sampling import Schedule

CANARIES = 2000
_CLIP_NORMS = 30

Coins = NDArray[np.bool_]


class _Canaries:
    """Stands in for the trainer."""

    def __init__(self, size: int, pushes: Vector) -> None:
        self._size, self._pushes = size, pushes

    def updates(self, start: Any, examples: Any, users: Sequence[int], *_: Any) -> Iterator[Vector]:
        for user in users:
            update = np.zeros((1, self._size))
            update[0, user % self._size] = self._pushes[user]
            yield update


def _coins(count: int, seed: int) -> Coins:
    return Randomness(seed).uniform(count, Purpose.AUDIT, 0) < 0.5


def federated_bound(plan: PrivacyPlan | None, seed: int, count: int = CANARIES) -> float:
    present, strategy = _coins(count, seed), FedAvg()
    plan = plan and _for_canaries(plan, count)
    length = _CLIP_NORMS * (plan.clip_norm if plan else 1.0)
    # Under local trust, neighbours replace a user's data, and the server sees each user apart.
    local = plan is not None and plan.trust == "local"
    size, pushes = (1, np.where(present, length, -length)) if local else (count, length * present)
    weights, noise = [np.zeros(size)], plan.randomness if plan else Randomness(seed)
    sampler = plan.sampler if plan else FixedSizeSampler(count, 1.0, noise)
    strategy.prepare(weights, plan or sampler)
    node: Any = partial(sum_updates, weights, examples=None, trainer=_Canaries(size, pushes))  # type: ignore[arg-type]
    node = partial(node, seed=seed, noise=noise)

    scores = np.zeros(count)
    for number, multiplier in enumerate(plan.noise_multipliers if plan else [1.0], 1):
        if not (cohort := sampler.cohort(number).tolist()):
            continue
        asked = partial(strategy.instructions, number)
        if local:
            seen = np.concatenate([node(asked([user])).total for user in cohort])
        elif isinstance(plan, DistributedPlan):
            shares = [asked(cohort[at :: plan.honest_nodes]) for at in range(plan.honest_nodes)]
            replies = [node(one).to_masked_reply(one, noise, at) for at, one in enumerate(shares)]
            seen = np.sum([arrays[0][:count] for arrays, _, _ in replies], axis=0)
        else:
            seen = strategy.release(node(asked(cohort)), number)
        scores += seen / multiplier**2
    return epsilon_lower_bound(scores, present, plan.delta if plan else 0.0)


def dp_sgd_bound(plan: PrivacyPlan, seed: int, count: int = CANARIES) -> float:
    from fedmental.training.dp_sgd import PlannedOptimizer

    present, plan = _coins(count, seed), _for_canaries(plan, count)
    weight: Any = torch.nn.Parameter(torch.zeros(count))
    gradients = torch.diag(torch.from_numpy(present) * -_CLIP_NORMS * plan.clip_norm)
    optimizer = PlannedOptimizer(torch.optim.SGD([weight], lr=1.0), plan)
    for step in range(1, plan.rounds + 1):
        lot = gradients[plan.sampler.cohort(step)]
        weight.grad_sample = lot if len(lot) else torch.zeros(1, count)
        optimizer.planned_step = step
        optimizer.step()
        optimizer.zero_grad()
    return epsilon_lower_bound(weight.detach().double().numpy(), present, plan.delta)


def response_bound(
    releases: Sequence[RandomisedResponse], seed: int, count: int = CANARIES
) -> float:
    """Each canary gives every field's first answer, or every field's second."""
    second, scores = _coins(count, seed), np.zeros(count)
    for field, release in enumerate(releases, 1):
        draws = Randomness(seed).uniform(count, Purpose.AUDIT, field)
        told = release.respond(second.astype(np.int64), draws)
        scores += (told == 1).astype(float) - (told == 0)
    return epsilon_lower_bound(scores, second, 0.0)


def _for_canaries(plan: PrivacyPlan, count: int) -> PrivacyPlan:
    """Sampled as users are, or each with the schedule of the most exposed user."""
    if not isinstance(plan.sampler, Schedule):
        return replace(plan, sampler=replace(plan.sampler, users=count))
    takes_part = np.zeros((plan.rounds, count), dtype=bool)
    takes_part[[number - 1 for number in most_exposed(plan.sampler, plan.noise_multipliers)]] = True
    return replace(plan, sampler=Schedule(takes_part))
