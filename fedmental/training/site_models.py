"""Train one site's own model on its own people. It stays there, so it spends no epsilon.

Each candidate is `shrinkage` times the joint model plus a ridge-penalised fit of what that leaves.
They are averaged by their cross-validated likelihoods, which is steadier at a small site than
taking the best one.
"""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from fedmental.config.alone import as_pooled
from fedmental.config.settings import Config, StoppingSettings
from fedmental.features.examples import Examples
from fedmental.features.survey_columns import Columns
from fedmental.metrics.decision import Array
from fedmental.training.fit import Fit
from fedmental.training.monitor import Monitor, Row
from fedmental.training.state import get_weights, set_weights
from fedmental.training.task import Task
from lightning_modules import CentredClassifier, LinearClassifier
from strategies import PrivacyPlan


@dataclass(frozen=True)
class Choices:
    """The candidates' shrinkages and ridges, each with the loss that it starts behind by.

    With `fits_scale`, the joint model is first scaled to fit the site.
    """

    shrinkages: dict[float, float]
    ridges: dict[float, float]
    fits_scale: bool = True


_SHRINKAGES = {0.0: 0.0, 0.5: 0.0, 1.0: 0.0}
_USUAL_RIDGE = 3.0
_ANY_FEATURES = Choices(_SHRINKAGES, {0.15: 0.0, 0.8: 0.0, 4.0: 0.0})
# At a small site cross-validation is too noisy to find the strong ridge that suits answers.
_ANSWERS = Choices(_SHRINKAGES, {0.2: 5.0, 0.8: 2.5, _USUAL_RIDGE: 0.0, 8.0: 0.0})
_AFTER_NOISE = Choices(
    {0.0: 3.0, 1.0: 0.0, 2.0: 2.0}, {0.2: 5.0, 0.8: 2.5, _USUAL_RIDGE: 0.0}, False
)
_ANSWER_PART, _BLANK_PART = 0.5, 0.3
# How a noised model is read. These were chosen on NHANES's training people.
_EVEN_SIGNAL = 450  # With even classes, the score is as large as its noise at 1 / this.
_JOINT_RIDGE, _LARGEST_JOINT_RIDGE = 3.0, 30.0
_ACROSS_QUESTIONS = 0.7  # A small site's correlations between questions are shrunk by this.
_SAMPLING_ERROR = 0.3
_BIAS_RIDGE = 0.1  # Keeps a site with one class from being sure of it.
_FOLDS = 4
_LEAST_SHARE = 0.02
_LARGEST_SCALE = 8.0


@dataclass(frozen=True)
class Problem:
    """One site's samples, for a multinomial logistic regression.

    `allowed` marks each sample's classes, and `people` whose it is. `features` may be sparse.
    """

    features: Any
    labels: Array
    allowed: Array
    people: Array

    def only(self, rows: Array) -> "Problem":
        """Return the problem with only these samples."""
        return Problem(
            self.features[rows], self.labels[rows], self.allowed[rows], self.people[rows]
        )

    def log_probabilities(self, logits: Array) -> Array:
        """Return the log-softmax over each sample's allowed classes."""
        return log_softmax(np.where(self.allowed, logits, -1e4), axis=1)

    def logits(self, weights: Array) -> Array:
        """Return the samples' logits. `weights` has a row a class, with the bias last."""
        return self.features @ weights[:, :-1].T.astype(self.features.dtype) + weights[:, -1]

    def loss(self, logits: Array) -> float:
        """Return the summed cross-entropy of the true labels."""
        return -float(self.log_probabilities(logits)[range(len(logits)), self.labels].sum())


def fit_site(
    problem: Problem, joint: Array | None, choices: Choices = _ANY_FEATURES
) -> tuple[Array, float]:
    """Return the site's weights, and their shrinkage towards the `joint` ones, from 0 to 1."""
    prior = np.zeros((problem.allowed.shape[1], problem.features.shape[1] + 1))
    scale = 0.0
    if joint is not None:
        scale = _best_scale(joint, problem) if choices.fits_scale else 1.0
        prior = scale * joint
    candidates = list(product(choices.shrinkages if joint is not None else [0.0], choices.ridges))
    losses = np.array(
        [choices.shrinkages[one] + choices.ridges[ridge] for one, ridge in candidates]
    )
    for fold in range(_FOLDS):
        is_held_out = problem.people % _FOLDS == fold
        if is_held_out.all() or not is_held_out.any():
            continue
        fitted = problem.only(~is_held_out)
        held_out = problem.only(is_held_out)
        for at, (shrinkage, ridge) in enumerate(candidates):
            losses[at] += held_out.loss(held_out.logits(_solve(fitted, shrinkage * prior, ridge)))
    shares = softmax(-losses)
    shares = np.where(shares >= _LEAST_SHARE, shares, 0)
    shares /= shares.sum()
    weights = np.zeros_like(prior)
    for share, (shrinkage, ridge) in zip(shares, candidates, strict=True):
        if share:
            weights += share * _solve(problem, shrinkage * prior, ridge)
    kept = [min(shrinkage, 1.0) for shrinkage, _ in candidates]
    return weights, min(scale, 1.0) * float(shares @ kept)


def fit_answers(
    problem: Problem, joint: Array | None, sizes: list[int], noise: float = 0.0
) -> tuple[Array, float]:
    """Do as `fit_site` on one-hot answers, expecting a question's weights to follow their order.

    `sizes` has each question's number of columns. `noise` is the joint model's, as `whole_noise`
    gives it.
    """
    basis = block_diag(*map(_ordered_basis, sizes))
    choices = _ANSWERS
    if joint is not None:
        weights = joint[:, :-1].T
        if noise:
            weights, basis = _posterior(problem, weights, sizes, basis, noise)
            choices = _AFTER_NOISE
        joint = np.column_stack([np.linalg.solve(basis, weights).T, joint[:, -1]])
    features = problem.features @ basis.astype(problem.features.dtype)
    found, shrinkage = fit_site(replace(problem, features=features), joint, choices)
    return np.column_stack([found[:, :-1] @ basis.T, found[:, -1]]), shrinkage


def _posterior(
    problem: Problem, joint: Array, sizes: list[int], basis: Array, noise: float
) -> tuple[Array, Array]:
    """Return the weights' mean, and a root of their covariance, once a noised model has been seen.

    Training that stopped early is like a ridge regression. Undoing that ridge gives the noised
    score: the features' covariance times the true weights, plus noise. The site estimates the
    covariance from its own people, and updates the prior, whose root is `basis`, by Bayes' rule.
    """
    centred = problem.features - problem.features.mean(axis=0, dtype=np.float64)
    same_question = block_diag(*(np.ones((size, size)) for size in sizes))
    spread = centred.T @ centred * np.where(same_question, 1, _ACROSS_QUESTIONS)
    is_seen = np.diag(spread) > 1e-12
    if not is_seen.any():
        return joint, basis
    spread /= np.diag(spread)[is_seen].mean()

    asked = problem.allowed.sum(axis=0)
    shares = (np.bincount(problem.labels, minlength=len(asked)) + 1) / (asked + 2)
    rivals = (problem.allowed.sum(axis=1) @ problem.allowed)[asked > 0] / asked[asked > 0]
    evenness = min(1.0, 2 * (shares[asked > 0] * rivals).min())
    ratio = (evenness / noise / _EVEN_SIGNAL) ** 1.5  # Of the score's signal to its noise.
    ridge = min(_JOINT_RIDGE / ratio, _LARGEST_JOINT_RIDGE)
    score = (spread @ joint + ridge * joint)[is_seen] * (asked > 0)

    seen = spread[is_seen] @ basis
    errors = np.eye(len(seen)) + _SAMPLING_ERROR * spread[np.ix_(is_seen, is_seen)]
    total = seen @ seen.T + errors * np.square(seen).sum() / np.trace(errors) / ratio
    # Clipping leaves the score on no known scale, so it is given the size that the prior expects.
    expected = np.trace(total) * (1 - 1 / rivals).sum() / _USUAL_RIDGE
    score *= np.sqrt(expected / (np.square(score).sum() or 1.0))
    gain = np.linalg.solve(total, seen).T
    left = np.linalg.cholesky(np.eye(len(basis)) * (1 + 1e-9) - gain @ seen)
    return basis @ gain @ score, basis @ left


def whole_noise(plan: PrivacyPlan | None) -> float:
    """Return the noise in a mean update, in clip norms, had one round spent the whole budget."""
    noises = [plan.noise_in_mean(at + 1) for at in range(plan.rounds)] if plan else []
    if not (plan and all(noises)):
        return 0.0
    return float(sum(noise**-2 for noise in noises) ** -0.5 / plan.clip_norm)


def _ordered_basis(size: int) -> Array:
    """Return a root of the prior covariance of a question's weights, which favours a slope."""
    slope = np.append(np.linspace(-1, 1, size - 1), 0)
    own = np.append(np.full(size - 1, _ANSWER_PART), _BLANK_PART)
    return np.linalg.cholesky(np.outer(slope, slope) + np.diag(own**2))


def _best_scale(joint: Array, problem: Problem) -> float:
    """Return the multiple of the joint model's logits that best fits this site.

    Noise and early stopping leave a joint model's logits on no particular scale.
    """
    logits = problem.logits(joint)
    logits -= logits.mean(axis=0)
    counts = np.bincount(problem.labels, minlength=len(joint))

    def loss(scale: float) -> float:
        return problem.loss(scale * logits + np.log(counts + 0.5)) + np.log(scale) ** 2 / 2

    return float(minimize_scalar(loss, bounds=(1 / _LARGEST_SCALE, _LARGEST_SCALE)).x)


def _solve(problem: Problem, prior: Array, ridge: float) -> Array:
    """Fit a logistic regression with a ridge penalty on its distance from `prior`."""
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


def site_config(config: Config) -> Config:
    """Return the config for training at one site, stopping early on its validation people."""
    stopping = config.stopping
    if stopping.monitor == "none":
        monitor = "anls" if config.features.kind == "prompts" else "loss"
        stopping = StoppingSettings(monitor, stopping.patience or 20)
    trainer = replace(config.trainer, callbacks=[], logger=[], processes=1)
    sites = replace(config.sites, model="joint", as_clients=False)
    return replace(as_pooled(config), stopping=stopping, trainer=trainer, sites=sites)


def adapt(site: Task, from_joint: bool, folder: Path, noise: float = 0.0) -> float | None:
    """Train `site.model` in place on the site's own people.

    Returns its shrinkage towards the joint model, or None where that has no meaning.
    """
    train = site.train
    if not train:
        return 1.0 if from_joint else None
    if type(site.model) in (CentredClassifier, LinearClassifier):
        assert isinstance(train, Examples)
        shrinkage = _fit_linear(site, train, from_joint, noise)
        return round(shrinkage, 3) if from_joint else None
    _fine_tune(site, from_joint, folder)
    return None


@torch.no_grad()
def _fit_linear(site: Task, train: Examples, from_joint: bool, noise: float) -> float:
    model: Any = site.model.cpu()
    layer = model if isinstance(model, CentredClassifier) else model.linear
    people = np.arange(len(train))
    allowed = np.ones((len(train), len(layer.bias)), dtype=bool)
    if isinstance(train.inputs, Columns):
        _, people = np.unique([row.person for row in train.rows], return_inverse=True)
        allowed = train.inputs.tensors["allowed"].numpy()
    problem = Problem(_features(model, train, from_joint), train.labels.numpy(), allowed, people)
    joint = torch.column_stack([layer.weight, layer.bias]).double().numpy() if from_joint else None
    if sizes := site.model_arguments.get("answer_groups"):
        weights, shrinkage = fit_answers(problem, joint, sizes, noise)
    else:
        weights, shrinkage = fit_site(problem, joint)
    layer.weight.copy_(torch.from_numpy(weights[:, :-1]))
    layer.bias.copy_(torch.from_numpy(weights[:, -1]))
    return shrinkage


def _features(model: Any, train: Examples, from_joint: bool) -> Any:
    is_centred = isinstance(model, CentredClassifier)
    if not is_centred and train.sparse_rows is not None:
        return train.sparse_rows
    inputs, _ = train[range(len(train))]
    if is_centred and not from_joint:
        model.centre_on(inputs)
    return (model.directions(inputs) if is_centred else inputs).numpy()


def _fine_tune(site: Task, from_joint: bool, folder: Path) -> None:
    """Train at the site, and keep the joint weights if they validate better.

    Cross-validation would cost too much here, so the site's validation people judge.
    """
    stopping = site.config.stopping
    if not site.validation:
        if from_joint:
            return
        stopping = StoppingSettings("none")
    start = get_weights(site.model)
    before = site.validate() if from_joint else {}
    validate = site.validate if site.validation else dict
    monitor = Monitor(site.model, validate, stopping, lambda step, row: None)
    Fit(site).run(monitor, folder)
    if _is_better(before, monitor.best_scores, stopping):
        set_weights(site.model, start)


def _is_better(one: Row, other: Row, stopping: StoppingSettings) -> bool:
    name = stopping.monitor
    if name not in one or name not in other:
        return False
    return one[name] < other[name] if stopping.seeks_minimum else one[name] > other[name]
