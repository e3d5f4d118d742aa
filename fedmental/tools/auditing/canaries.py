"""Send canary users through the code that clips and noises, and try to tell who was there.

Each canary pushes far past the clip norm along a coordinate of its own. Clipping draws nothing at
random, so each round clips one block of canaries and repeats their sum. Noise is independent
across coordinates, so every coordinate of every copy is a trial of its own.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from fedmental.training.federated.cohort import sum_updates
from strategies import (
    DistributedPlan,
    FedAvg,
    FixedSizeSampler,
    Instructions,
    PrivacyPlan,
    Randomness,
    UpdateSum,
    auditing,
)
from strategies.accounting import Release, gaussian_epsilon
from strategies.plan import most_exposed
from strategies.randomised_response import RandomisedResponse
from strategies.randomness import Purpose, Vector
from strategies.sampling import PoissonSampler, Schedule

CANARIES = 40_000
_BLOCK = 20
_CLIP_NORMS = 30
_RESPONSE_ERROR = 0.05  # The standard error that randomised response's canaries are counted for.
_MOST_RESPONSES = 10**6

ASSUMPTIONS = {
    "gaussian": "the noise is Gaussian, as planned (Gaussian DP)",
    "sampled-gaussian": "each round adds fresh Gaussian noise to a secret Poisson sample",
    "randomised-response": "each answer is randomised independently of the others",
    "threshold": None,
}

Observe = Callable[[int, auditing.Coins, int], Vector]
"""A round, who of a block is present, and a number of copies -> what the attacker sees."""


class _Rows:
    """Stands in for the trainer."""

    def __init__(self, rows: Vector) -> None:
        self._rows = rows

    def updates(self, start: Any, examples: Any, users: Sequence[int], *_: Any) -> Iterator[Any]:
        yield torch.from_numpy(self._rows[list(users)])


def method_of(plan: PrivacyPlan | None) -> str:
    """Which of `ASSUMPTIONS` a plan's bound rests on."""
    if plan is None:
        return "threshold"
    sampled = isinstance(plan.sampler, PoissonSampler) and plan.sampler.rate < 1
    return "sampled-gaussian" if sampled else "gaussian"


def federated_bound(plan: PrivacyPlan | None, seed: int, count: int = CANARIES) -> float:
    """Return the lower bound on epsilon that canary clients show in federated rounds."""
    strategy = FedAvg()
    strategy.prepare([np.zeros(1)], plan or FixedSizeSampler(_BLOCK, 1.0, Randomness(seed)))
    return _bound(partial(_federated_round, strategy, seed), plan, seed, count)


def dp_sgd_bound(plan: PrivacyPlan, seed: int, count: int = CANARIES) -> float:
    """Return the lower bound on epsilon that canary gradients show under DP-SGD."""
    silent = replace(plan, noise_multipliers=(0.0,) * plan.rounds)

    def observe(step: int, present: auditing.Coins, copies: int) -> Vector:
        gradients = np.diag(present * -_CLIP_NORMS * plan.clip_norm)
        clipped = _optimiser_step(silent, step, gradients)
        noise = _optimiser_step(plan, step, np.zeros((1, _BLOCK * copies)))
        return np.tile(clipped, copies) + noise

    return _bound(observe, plan, seed, count)


def response_bound(
    releases: Sequence[RandomisedResponse], seed: int, count: int = CANARIES
) -> float:
    """Half the canaries give a field's first answer, and half its second.

    Many fields share the budget thinly, so they get more than `count` canaries.
    """
    spread = sum(math.sqrt(release.answers) for release in releases)
    tables = np.zeros((len(releases), 2, 2), dtype=np.int64)
    for field, release in enumerate(releases):
        wanted = math.ceil(spread * math.sqrt(release.answers) / _RESPONSE_ERROR**2)
        each = max(count // 2, min(wanted, _MOST_RESPONSES))
        draws = Randomness(seed).uniform(2 * each, Purpose.AUDIT, field + 1).reshape(2, each)
        for true in (0, 1):
            told = release.respond(np.full(each, true), draws[true])
            tables[field, true] = np.bincount(told, minlength=2)[:2]
    return auditing.odds_lower_bound(tables)


def _bound(observe: Observe, plan: PrivacyPlan | None, seed: int, count: int) -> float:
    order = np.argsort(Randomness(seed).uniform(_BLOCK, Purpose.AUDIT, 0))
    present = order < _BLOCK // 2
    if plan and method_of(plan) == "sampled-gaussian":
        return _sampled_bound(observe, plan, present, count)
    copies = math.ceil(count / _BLOCK)
    scores = np.zeros(_BLOCK * copies)
    for number, multiplier in _exposing_rounds(plan).items():
        scores += observe(number, present, copies) / multiplier**2
    if not (plan and plan.delta):  # No Gaussian noise achieves a delta of 0.
        return auditing.epsilon_lower_bound(scores, np.tile(present, copies), 0.0)
    return gaussian_epsilon(auditing.mu_lower_bound(scores, np.tile(present, copies)), plan.delta)


def _exposing_rounds(plan: PrivacyPlan | None) -> dict[int, float]:
    """The rounds and noise multipliers of the user whom the plan exposes most."""
    if plan is None:
        return {1: 1.0}
    if isinstance(plan.sampler, Schedule):
        return most_exposed(plan.sampler, plan.noise_multipliers)
    return dict(enumerate(plan.noise_multipliers, 1))


def _sampled_bound(
    observe: Observe, plan: PrivacyPlan, present: auditing.Coins, count: int
) -> float:
    """A sampled run is no Gaussian. So measure its noise and its rate apart, and compose them."""
    rounds_with = defaultdict(list)
    for number, multiplier in _exposing_rounds(plan).items():
        rounds_with[multiplier].append(number)
    risk = auditing.RISK / (len(rounds_with) + 1)

    assert isinstance(plan.sampler, PoissonSampler)
    sampler = replace(plan.sampler, users=count)
    sampled = sum(len(sampler.cohort(number)) for number in range(1, plan.rounds + 1))
    rate = float(auditing.least_rate(sampled, count * plan.rounds, risk))

    measured = []
    for multiplier, rounds in rounds_with.items():
        # A trial adds up rounds until a canary is about as loud as the noise.
        length = min(len(rounds), max(1, int(multiplier**2)))
        stretches = len(rounds) // length
        copies = math.ceil(count / _BLOCK / stretches)
        scores = np.zeros((stretches, _BLOCK * copies))
        for at, number in enumerate(rounds[: stretches * length]):
            scores[at // length] += observe(number, present, copies)
        mu = auditing.mu_lower_bound(scores.ravel(), np.tile(present, stretches * copies), risk)
        if mu and rate:
            measured.append(Release("zero-out", math.sqrt(length) / mu, rate, len(rounds)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Opacus's advice on orders is not for the user.
        return auditing.sampled_epsilon(measured, plan.delta)


def _federated_round(
    strategy: FedAvg, seed: int, number: int, present: auditing.Coins, copies: int
) -> Vector:
    plan = strategy.plan
    noise = plan.randomness if plan else Randomness(seed)
    length = _CLIP_NORMS * (plan.clip_norm if plan else 1.0)
    asked = strategy.instructions(number, range(_BLOCK))

    def send(rows: Vector, instructions: Instructions) -> UpdateSum:
        canaries: Any = SimpleNamespace(sizes=(1,) * _BLOCK)
        trainer: Any = _Rows(rows)
        weights = [np.zeros(rows.shape[1])]
        return sum_updates(
            weights, instructions, examples=canaries, trainer=trainer, seed=seed, noise=noise
        )

    if plan and plan.trust == "local":
        # Neighbours replace a user's data, and the server sees each user with their own noise.
        pushes = np.diag(np.where(present, length, -length))
        clipped = send(pushes, replace(asked, noise_std=0.0))
        alone = send(np.zeros((1, _BLOCK * copies)), strategy.instructions(number, [0]))
        return np.tile(clipped.total, copies) + alone.total

    clipped = send(np.diag(length * present), asked)
    summed = replace(clipped, total=np.tile(clipped.total, copies))
    if not isinstance(plan, DistributedPlan):
        return strategy.release(summed, number)
    # The other nodes may drop out, or tell the server their noise.
    empty = UpdateSum(np.zeros_like(summed.total), 0)
    seen = np.zeros_like(summed.total)
    for node in range(plan.honest_nodes):
        arrays, _, _ = (empty if node else summed).to_masked_reply(asked, noise, node)
        seen += arrays[0][: len(seen)]
    return seen


def _optimiser_step(plan: PrivacyPlan, step: int, gradients: Vector) -> Vector:
    """Where DP-SGD moves zero weights, given a gradient for each user."""
    from fedmental.training.dp_sgd import PlannedOptimizer  # Opacus is slow.

    weight: Any = torch.nn.Parameter(torch.zeros(gradients.shape[1]))
    optimizer = PlannedOptimizer(torch.optim.SGD([weight], lr=1.0), plan)
    weight.grad_sample = torch.from_numpy(gradients).float()
    optimizer.planned_step = step
    optimizer.step()
    return weight.detach().double().numpy()
