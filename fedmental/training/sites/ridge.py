"""Logistic regression on one site's people, pulled towards a joint model as far as that helps.

Each candidate is `lean` times the joint model plus a ridge-penalised fit of what that leaves. They
are averaged by their cross-validated likelihoods, which is steadier at a small site than taking the
best one.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from fedmental.scoring.decision import Array

_LEANS = (0.0, 0.5, 1.0)
_RIDGES = (0.15, 0.8, 4.0)
_BIAS_RIDGE = 0.1  # Keeps a site with one class from being sure of it.
_FOLDS = 4
_LEAST_SHARE = 0.02
_LARGEST_SCALE = 8.0


@dataclass(frozen=True)
class Problem:
    """`allowed` marks each sample's classes, and `people` whose it is. `features` may be sparse."""

    features: Any
    labels: Array
    allowed: Array
    people: Array

    def only(self, rows: Array) -> "Problem":
        return Problem(
            self.features[rows], self.labels[rows], self.allowed[rows], self.people[rows]
        )

    def log_probabilities(self, logits: Array) -> Array:
        return log_softmax(np.where(self.allowed, logits, -1e4), axis=1)

    def logits(self, weights: Array) -> Array:
        """`weights` has a row a class, with the bias last."""
        return self.features @ weights[:, :-1].T.astype(self.features.dtype) + weights[:, -1]

    def loss(self, logits: Array) -> float:
        return -float(self.log_probabilities(logits)[range(len(logits)), self.labels].sum())


def fit_site(problem: Problem, joint: Array | None) -> tuple[Array, float]:
    """The site's weights, and how far they lean on the `joint` ones, from 0 to 1."""
    prior = np.zeros((problem.allowed.shape[1], problem.features.shape[1] + 1))
    scale = 0.0
    if joint is not None:
        scale = _best_scale(joint, problem)
        prior = scale * joint
    candidates = list(product(_LEANS if joint is not None else _LEANS[:1], _RIDGES))
    losses = np.zeros(len(candidates))
    for fold in range(_FOLDS):
        is_held_out = problem.people % _FOLDS == fold
        if is_held_out.all() or not is_held_out.any():
            continue
        fitted = problem.only(~is_held_out)
        held_out = problem.only(is_held_out)
        for at, (lean, ridge) in enumerate(candidates):
            losses[at] += held_out.loss(held_out.logits(_solve(fitted, lean * prior, ridge)))
    shares = softmax(-losses)
    shares = np.where(shares >= _LEAST_SHARE, shares, 0)
    shares /= shares.sum()
    weights = np.zeros_like(prior)
    for share, (lean, ridge) in zip(shares, candidates, strict=True):
        if share:
            weights += share * _solve(problem, lean * prior, ridge)
    return weights, min(scale, 1.0) * float(shares @ [lean for lean, _ in candidates])


def _best_scale(joint: Array, problem: Problem) -> float:
    """Noise and early stopping leave a joint model's logits on no particular scale."""
    logits = problem.logits(joint)
    logits -= logits.mean(axis=0)
    counts = np.bincount(problem.labels, minlength=len(joint))

    def loss(scale: float) -> float:
        return problem.loss(scale * logits + np.log(counts + 0.5)) + np.log(scale) ** 2 / 2

    return float(minimize_scalar(loss, bounds=(1 / _LARGEST_SCALE, _LARGEST_SCALE)).x)


def _solve(problem: Problem, prior: Array, ridge: float) -> Array:
    penalties = np.full(prior.shape, ridge)
    penalties[:, -1] = _BIAS_RIDGE
    rows = np.arange(len(problem.labels))
    # The bias bears on every sample, so unscaled it would slow the search down.
    steps = np.ones(prior.shape)
    steps[:, -1] = 0.2

    def objective(flat: Array) -> tuple[float, Array]:
        change = flat.reshape(prior.shape) * steps
        logs = problem.log_probabilities(problem.logits(prior + change))
        residuals = np.exp(logs)
        residuals[rows, problem.labels] -= 1
        by_feature = (problem.features.T @ residuals.astype(problem.features.dtype)).T
        gradient = np.column_stack([by_feature, residuals.sum(axis=0)]) + penalties * change
        value = -logs[rows, problem.labels].sum() + (penalties * change**2).sum() / 2
        return float(value), (gradient * steps).ravel()

    options = {"ftol": 1e-5, "maxiter": 200}
    found = minimize(objective, np.zeros(prior.size), jac=True, method="L-BFGS-B", options=options)
    return prior + found.x.reshape(prior.shape) * steps
