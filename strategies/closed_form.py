"""A classifier from two noisy sums, so that the budget goes on few numbers and few rounds.

Round one releases the mean of the features and the classes' shares. Round two releases how the
centred unit vectors covary with the label, from which the class means follow; for `ridge`, also
their second moments (sufficient statistics perturbation: Wang 2018). The rest is linear
discriminant analysis on those releases, and spends nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from strategies import statistics
from strategies.fedavg import FedAvg
from strategies.messages import Instructions
from strategies.plan import PrivacyPlan
from strategies.randomness import Vector
from strategies.sampling import Sampler
from strategies.weights import NDArrays, flatten

_GROUP_GAINS = (2.0, 1.5, 0.8, 0.5)
_RADIUS = 0.09  # A feature's usual distance from zero. Round one clips vectors of larger ones.
_TOLERATED_NOISE = 0.15  # A group's gain is halved where the noise in its mean is this long.
_LEAST_KEPT = 0.02


class ClosedForm(FedAvg):
    """Fit a linear discriminant from two rounds of noisy sums.

    For a model whose weights are gains, centre, weight and bias, such as `MarkerClassifier`.

    Args:
        feature_groups: How many features each kind of marker has.
        estimator: Compare users with the class `means`, or first undo correlations (`ridge`).
        first_share: Round one's share of the budget.
        ridge: Added to the variances, as a multiple of their mean.
    """

    needs_people = True
    uses_model_optimizer = False

    def __init__(
        self,
        feature_groups: Sequence[int] | None = None,
        estimator: Literal["means", "ridge"] = "means",
        first_share: float = 0.35,
        ridge: float = 1.0,
    ) -> None:
        super().__init__()
        if not (0 < first_share < 1 and ridge > 0 and estimator in ("means", "ridge")):
            raise ValueError("first_share must be in (0, 1), ridge above 0, estimator known")
        self.budget_shares = (first_share, 1 - first_share)
        self._groups, self._ridge = feature_groups, ridge
        self._log_shares: Vector | None = None
        self._second = statistics.MOMENTS if estimator == "ridge" else statistics.CONTRASTS

    def update_size(self, number: int) -> int:
        """Return the size of this round's statistic."""
        classes, features = self.weights[2].shape
        return statistics.statistic_size(self._statistic(number), classes, features)

    def longest_update(self, weights: int) -> int:
        """Return an upper bound on the size of either round's statistic."""
        # A model has more weights than class means, and at most a quarter are one a feature.
        features = sum(self._groups or [weights // 4])
        return weights + features**2 * (self._second == statistics.MOMENTS)

    def prepare(self, weights: NDArrays, participation: Sampler | PrivacyPlan, **more: Any) -> None:
        """Check the model's shape, zero its weights, and set the features' gains."""
        shapes = [array.shape for array in weights]
        if len(shapes) != 4 or shapes[0] != shapes[1] or shapes[2] != (*shapes[3], *shapes[0]):
            raise ValueError("the model must have a MarkerClassifier's four weights")
        super().prepare([np.zeros_like(array) for array in weights], participation, **more)
        if self.plan and self.plan.clip_norm != 1:
            raise ValueError("its statistics have length 1, so the clip norm must be 1")
        sizes = np.array(self._groups or shapes[0])
        self._group_of = np.repeat(np.arange(len(sizes)), sizes)
        # The noise is known beforehand, so fading groups that it would drown spends nothing.
        fading = 1 + sizes * (self._noise_in_mean(2) / _TOLERATED_NOISE) ** 2
        gains = (np.array(_GROUP_GAINS[: len(sizes)]) / fading)[self._group_of]
        self.weights[0][:] = gains / (_RADIUS * np.linalg.norm(gains))

    def instructions(self, number: int, users: Sequence[int]) -> Instructions:
        """Ask users for this round's statistic in place of a training update."""
        asked = super().instructions(number, users)
        return replace(asked, statistic=self._statistic(number), size=self.update_size(number))

    def _statistic(self, number: int) -> str:
        return statistics.MEANS if number == 1 else self._second

    def server_step(self, mean_update: Vector) -> Vector:
        """Set the centre and class shares after round one, and the classifier after two."""
        gains, centre, weight, bias = self.weights
        if self.rounds_done == 0:
            features, codes = np.split(mean_update, [len(gains)])
            centre, bias = features / statistics.FEATURES_PART, np.log(self._shares(codes))
        else:
            self._log_shares = bias.astype(np.float64)
            weight, bias = self._discriminant(mean_update, statistics.class_shares(bias))
        return flatten([gains, centre, weight, bias]) - flatten(self.weights)

    def released(self, weights: NDArrays) -> dict[str, Vector] | None:
        """Say what the releases tell of the logits, as `CentredLogistic.released` does."""
        if self._log_shares is None:
            return None
        _, _, weight, bias = (array.astype(np.float64) for array in weights)
        covariance = weight @ weight.T / weight.shape[1]
        scale = statistics.label_codes(np.full(len(bias), 1 / len(bias)))[1] / statistics.LABEL_PART
        errors = np.full(len(bias), scale * self._noise_in_mean(1))
        shares = {"shares": np.exp(self._log_shares), "errors": errors}
        return {"shift": self._log_shares / 2, "mean": bias, "covariance": covariance, **shares}

    def _shares(self, codes: Vector) -> Vector:
        even = np.full(len(codes), 1 / len(codes))
        scale = statistics.label_codes(even)[1] / statistics.LABEL_PART
        # A share below its own noise cannot be told from it, and is about to be divided by.
        least = np.clip(scale * self._noise_in_mean(1) / 2, 0.5 / self._sampler.users, even[0])
        shares = np.maximum(even + scale * (codes - codes.mean()), least)
        return shares / shares.sum()

    def _discriminant(self, released: Vector, shares: Vector) -> tuple[Vector, Vector]:
        gains, classes = self.weights[0].astype(np.float64), len(shares)
        contrasts, moments = np.split(released, [classes * len(gains)])
        part = statistics.CONTRAST_PART if len(moments) else 1.0
        contrasts = contrasts.reshape(classes, -1) / part
        # True contrasts sum to zero over the classes, so what is left of that sum is noise.
        contrasts = self._shrunk(contrasts - contrasts.mean(axis=0), self._noise_in_mean(2) / part)
        means = contrasts * statistics.label_codes(shares)[1] / shares[:, None]

        dimensions = np.square(gains).sum() ** 2 / np.power(gains, 4).sum()
        weight = dimensions * means  # Unit vectors have a variance of 1 over their dimensions.
        if len(moments):
            moments = moments.reshape(len(gains), -1) / statistics.MOMENT_PART
            variances, axes = np.linalg.eigh((moments + moments.T) / 2)
            noise = self._noise_in_mean(2) / statistics.MOMENT_PART * (2 * len(gains)) ** 0.5
            floor = self._ridge / len(gains) + noise  # The largest eigenvalue that noise has.
            widened = (variances.clip(min=0) + floor) / (1 + floor * dimensions)
            weight = means @ axes / widened @ axes.T
        # With the whole prior, a rare class would never be predicted; with none, far too often.
        return weight, (np.log(shares) - (weight * means).sum(axis=1)) / 2

    def _shrunk(self, contrasts: Vector, noise: float) -> Vector:
        """Shrink each group by James and Stein's estimator, so that noisy ones fade out."""
        for group in np.unique(self._group_of):
            block = contrasts[:, self._group_of == group]
            freedom = max(block.size - block.shape[1] - 2, 0)
            kept = 1 - freedom * noise**2 / max(np.square(block).sum(), 1e-300)
            contrasts[:, self._group_of == group] *= max(kept, _LEAST_KEPT)
        return contrasts
