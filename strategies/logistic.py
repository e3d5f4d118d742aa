"""Private logistic regression on centred unit vectors, for any topic and for surveys.

Round one releases the mean of the clipped features, and the classes' shares. Each later round is a
full-batch step of gradient descent with Nesterov's momentum (Bassily et al. 2014; Mehta et al.
2022). A centred unit vector spends all of a person's clip norm on how they differ from others.

The number of steps, their size and the features' scales follow from the known noise and from
earlier releases, so choosing them spends nothing.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from strategies.client_rules import Rule
from strategies.fedavg import ClassWeights, FedAvg
from strategies.logistic_rules import FEATURES_PART, LABEL_PART, SendGradient, SendMean
from strategies.plan import PrivacyPlan
from strategies.randomness import Vector
from strategies.sampling import Sampler
from strategies.weights import NDArrays, flatten

_LARGEST_RATE = 3.0  # Above it, steps on unit vectors overshoot.
_MOST_MOMENTUM = 0.95
_STEPS_A_ROOT = 2.5  # With momentum, the steps that are needed grow as the distance's root.
_AVERAGED_SHARE = 0.25
_BIAS_SCALE = 0.2
# Each block after the first weighs as much as the first at this signal, and at most 4 times that.
_EVEN_SIGNAL = 200
_HEAVIEST_BLOCK = 4.0
_UNSCALED_SHARE = 0.15  # Of the steps. Until then, the weights say little of any question.
_SCALE_POWER = 0.75

_STATE = ("_iterate", "_velocity", "_average", "_scales", "_loss_weights", "_log_prior")


class CentredLogistic(FedAvg):
    """Fit a logistic regression by noisy full-batch gradient descent at the server.

    The model's weights must be centre, weight and bias, as `CentredClassifier`'s are.

    Call `plan_rounds` before making the privacy plan from `budget_shares`.

    Args:
        feature_blocks: How many features each block has. Narrow ones come first.
        answer_groups: For surveys, how many columns each question has.
        class_groups: For surveys, how many classes each outcome has.
        shown_groups: For each outcome, whether each question is shown.
        noise_in_logit: How far training goes: until noise has moved a logit by about this.
        prior: How much of the classes' log shares the bias keeps. 1 suits accuracy, 0 macro-F1.
        centre_share: Round one's share of the budget.
        residual_bound: Each residual is clipped to this length.
    """

    needs_people = True
    uses_model_optimizer = False
    takes_class_weights = True
    class_weights: ClassWeights = "auto"
    """`auto` weighs a class up by the root of its rarity, if the release shows it to be rare."""
    rescales_questions = True
    """Whether later steps favour the questions whose weights have grown."""
    _stored_arrays: ClassVar = {name: name for name in _STATE}

    def __init__(
        self,
        feature_blocks: Sequence[int] | None = None,
        answer_groups: Sequence[int] | None = None,
        class_groups: Sequence[int] | None = None,
        shown_groups: Sequence[Sequence[bool]] | None = None,
        noise_in_logit: float = 0.5,
        prior: float = 1.0,
        centre_share: float = 0.12,
        residual_bound: float = 0.6,
    ) -> None:
        super().__init__()
        if not (0 < centre_share < 1 and 0 <= prior <= 1):
            raise ValueError("centre_share must be in (0, 1), and prior in [0, 1]")
        if not (0 < noise_in_logit < math.inf and 0 < residual_bound < math.inf):
            raise ValueError("noise_in_logit and residual_bound must be above 0")
        self._given_blocks = feature_blocks
        self._answer_groups = answer_groups
        self._class_groups = class_groups
        self._shown_groups = shown_groups
        self._noise_in_logit = noise_in_logit
        self._prior = prior
        self._centre_share = centre_share
        self._residual_bound = residual_bound
        self._share_out(20)

    def plan_rounds(self, users: int, noise: float, most_rounds: int) -> None:
        """Choose the number of steps from the noise, and share out the budget."""
        plain_steps = self._distance(users, noise / (1 - self._centre_share) ** 0.5) / _LARGEST_RATE
        steps = math.ceil(min(plain_steps, _STEPS_A_ROOT * plain_steps**0.5))
        self._share_out(max(min(steps, most_rounds - 1), 1))

    def _share_out(self, steps: int) -> None:
        self._steps = steps
        self.budget_shares = (self._centre_share, *[(1 - self._centre_share) / steps] * steps)

    def _distance(self, users: int, noise: float) -> float:
        """Return the sum of the steps' sizes.

        With little noise, stopping there acts as a ridge of 1.
        """
        return min(self._noise_in_logit / noise, users) if noise else users

    def prepare(self, weights: NDArrays, participation: Sampler | PrivacyPlan, **more: Any) -> None:
        """Check the model's shape, zero its weights, and set step size and momentum."""
        shapes = [array.shape for array in weights]
        if len(shapes) != 3 or shapes[1] != (*shapes[2], *shapes[0]):
            raise ValueError("the model must have a CentredClassifier's three weights")
        super().prepare([np.zeros_like(array) for array in weights], participation, **more)
        if self.plan and self.plan.clip_norm != 1:
            raise ValueError("its messages have length 1, so the clip norm must be 1")
        classes, features = shapes[1]
        if not isinstance(self.class_weights, str) and len(self.class_weights) != classes:
            raise ValueError(f"it needs a class weight for each of {classes} classes")
        self._blocks = list(self._given_blocks or [features])
        self._outcomes = _slices(self._class_groups or [classes])

        # As if all the steps' budget went on one release.
        self._whole_noise = self._noise_in_mean(2) / self._steps**0.5
        distance = self._distance(self._sampler.users, self._whole_noise)
        momentum = 1 - self._steps * _LARGEST_RATE / distance
        self._momentum = min(max(momentum, 0.0), _MOST_MOMENTUM)
        self._rate = min(distance * (1 - self._momentum) / self._steps, _LARGEST_RATE)

        self._iterate = np.zeros((classes, features + 1))
        self._velocity = np.zeros_like(self._iterate)
        self._average = np.zeros_like(self._iterate)
        self._scales = np.zeros_like(self._iterate)
        self._loss_weights = np.ones(classes)
        self._log_prior = np.zeros(classes)

    @property
    def loss_weights(self) -> Vector:
        """Each class's weight in the loss, once round one has set them."""
        return self._loss_weights

    @property
    def class_shares(self) -> Vector:
        """Each class's share of its outcome, as round one released it."""
        shares = np.exp(self._log_prior) / self._loss_weights
        return np.concatenate([shares[own] / shares[own].sum() for own in self._outcomes])

    def released(self, weights: NDArrays) -> dict[str, Vector]:
        """Say what the releases tell of the logits that these `weights` give the training people.

        `shift` swaps the prior that the bias holds for the classes' shares. For the `covariance`,
        questions are taken to be independent, and a block's features to vary alike.
        """
        centre, weight, bias = (array.astype(np.float64) for array in weights)
        is_last = self.rounds_done > self._steps and np.allclose(bias, self.weights[2])
        shift = np.log(self.class_shares) - (self._prior if is_last else 1) * self._log_prior
        spread = weight / np.sqrt(len(self._blocks) * np.repeat(self._blocks, self._blocks))
        if self._answer_groups:
            for own in _slices(self._answer_groups):
                usual = weight[:, own] @ centre[own]
                spread[:, own] = (weight[:, own] - usual[:, None]) * centre[own].clip(min=0) ** 0.5
            for outcome, shown in zip(self._outcomes, self._shown_groups or (), strict=False):
                is_shown = np.repeat(shown, self._answer_groups)
                spread[outcome] *= is_shown / max(centre * (1 - centre) @ is_shown, 1e-6) ** 0.5
        error = self._noise_in_mean(1) / LABEL_PART * len(self._outcomes) ** 0.5
        shares = {"shares": self.class_shares, "errors": np.full(len(bias), error)}
        return {"shift": shift, "mean": bias, "covariance": spread @ spread.T, **shares}

    def client_rule(self, number: int) -> Rule:
        """Ask for features and labels in round one, and for gradients after it."""
        if number == 1:
            return Rule.of(SendMean, blocks=self._blocks)
        return Rule.of(SendGradient, blocks=self._blocks, residual_bound=self._residual_bound)

    def broadcast(self, number: int) -> NDArrays:
        """Send the features' scales and the class weights, from round two on."""
        if number == 1:
            return []
        return [self._scales.astype(np.float32), self._loss_weights.astype(np.float32)]

    def can_skip(self, number: int) -> bool:
        """Allow a gradient step to be lost, unless it is the only one."""
        return number > 1 and self._steps > 1

    def update_size(self, number: int) -> int:
        """Return the size of round one's means, or of a later round's gradient."""
        classes, features = self.weights[1].shape
        return features + classes if number == 1 else classes * (features + 1)

    def server_step(self, mean_update: Vector) -> Vector:
        """Set the centre after round one, and take a Nesterov step after others."""
        centre = self.weights[0]
        if self.rounds_done == 0:
            features, labels = np.split(mean_update, [len(centre)])
            centre = self._centre(features / FEATURES_PART)
            self._start(labels / LABEL_PART)
        else:
            self._step(mean_update.reshape(self._iterate.shape).copy())
        if self.rounds_done < self._steps:  # Where the next gradient is taken.
            point = self._iterate + self._momentum * self._velocity
            log_prior = self._log_prior
        else:
            point = self._average
            log_prior = self._prior * self._log_prior
        return flatten([centre, point[:, :-1], point[:, -1] + log_prior]) - flatten(self.weights)

    def _centre(self, mean: Vector) -> Vector:
        noise = self._noise_in_mean(1) / FEATURES_PART
        if self._answer_groups:
            # An answer's share that is below its own noise cannot be told from none.
            questions = [
                (mean[own] - noise / 2).clip(min=0) for own in _slices(self._answer_groups)
            ]
            return np.concatenate([own / (own.sum() or 1.0) for own in questions])
        blocks = [_shrunk(mean[own], noise) for own in _slices(self._blocks)]
        return np.concatenate(blocks) * len(blocks) ** 0.5

    def _start(self, labels: Vector) -> None:
        """Weigh the classes and the blocks, from the released labels."""
        noise = self._noise_in_mean(1) / LABEL_PART
        evenness = 1.0
        for outcome in self._outcomes:
            shares, error = _shares(labels[outcome], noise, self._sampler.users)
            weights = self._weights_of(outcome, shares, error)
            self._loss_weights[outcome] = weights / weights.max()
            self._log_prior[outcome] = np.log(weights * shares / (weights @ shares))
            evenness = min(evenness, 2 * len(shares) * shares.min())

        # A wide block's signal is spread thin, and noise drowns it first.
        signal = evenness / self._whole_noise if self._whole_noise else math.inf
        later = min((signal / _EVEN_SIGNAL) ** 1.5, _HEAVIEST_BLOCK)
        squares = np.array([1.0, *[later] * (len(self._blocks) - 1)])
        self._scales[:, :-1] = np.repeat(np.sqrt(squares / squares.mean()), self._blocks)
        self._scales[:, -1] = _BIAS_SCALE
        for outcome, shown in zip(self._outcomes, self._shown_groups or (), strict=False):
            self._scales[outcome, :-1] = np.repeat(shown, self._answer_groups or ())

    def _weights_of(self, outcome: slice, shares: Vector, error: float) -> Vector:
        if not isinstance(self.class_weights, str):
            return np.array(self.class_weights[outcome], dtype=float)
        if self.class_weights == "balanced":
            return 1 / shares
        # Weights below 1 waste the common classes' clip norm, so `auto` goes only half the way.
        is_rare = shares.min() + 2 * error < 0.5 / len(shares)
        return shares**-0.5 if is_rare and self.class_weights == "auto" else np.ones(len(shares))

    def _step(self, gradient: Vector) -> None:
        for outcome in self._outcomes:
            # True gradients sum to zero over an outcome's classes, so what is left is noise.
            gradient[outcome] -= gradient[outcome].mean(axis=0)
        self._velocity = self._momentum * self._velocity + self._rate * self._scales * gradient
        self._iterate = self._iterate + self._velocity
        averaged = math.ceil(_AVERAGED_SHARE * self._steps)
        if self.rounds_done > self._steps - averaged:
            self._average = self._average + self._iterate / averaged
        is_late = self.rounds_done >= _UNSCALED_SHARE * self._steps
        if self._answer_groups and self.rescales_questions and is_late:
            self._rescale_questions(self._answer_groups)

    def _rescale_questions(self, sizes: Sequence[int]) -> None:
        """Spend people's clip norm on the questions whose weights have grown."""
        for outcome, shown in zip(self._outcomes, self._shown_groups or (), strict=False):
            squares = np.square(self._iterate[outcome, :-1]).mean(axis=0)
            scales = np.array([squares[own].mean() for own in _slices(sizes)]) ** (_SCALE_POWER / 2)
            if scales.any():
                scales /= np.sqrt(np.square(scales).sum() / sum(shown))
                self._scales[outcome, :-1] = np.repeat(scales, sizes)


def _slices(sizes: Sequence[int]) -> list[slice]:
    stops = np.cumsum(sizes)
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def _shrunk(mean: Vector, noise: float) -> Vector:
    """Shrink a mean by James and Stein's estimator, so that a noisy one fades out."""
    kept = 1 - max(len(mean) - 2, 0) * noise**2 / max(float(mean @ mean), 1e-300)
    return mean * max(kept, 0.0)


def _shares(released: Vector, noise: float, users: int) -> tuple[Vector, float]:
    """Return the shares of one outcome's classes, and about how far off they are."""
    # None is taken to be below its own noise, since each is about to be divided by.
    counts = np.maximum(released, max(noise, 0.5 / users))
    return counts / counts.sum(), noise / counts.sum()
