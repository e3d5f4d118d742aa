"""A split client without its noise, and the distance that sees best through that noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

Forward = Callable[[torch.Tensor], torch.Tensor]
"""From (rows, positions) of tokens to a client's (rows, positions, width)."""

_FEWEST_PASSES = 16
_DRAWS_A_COORDINATE = 8  # For the noise's covariance.
_NORMAL = {"randn", "randn_like", "normal", "normal_"}
_UNIFORM = {"rand", "rand_like", "uniform_"}


class _WithoutNoise(torch.overrides.TorchFunctionMode):
    """Replaces a draw by its mean. One with a generator may be a constant, and stays."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, drawn = getattr(func, "__name__", ""), func(*args, **(kwargs or {}))
        if name not in _NORMAL | _UNIFORM or (kwargs or {}).get("generator") is not None:
            return drawn
        given = [*args[name.endswith("_") :], *(kwargs or {}).values()]
        if name == "normal" or (name == "normal_" and given):
            return drawn.zero_().add_(given[0])
        bounds = given[:2] if name == "uniform_" and given else (0, 1)
        return drawn.fill_(0 if name in _NORMAL else fmean(bounds))


class QuietClient:
    """The server's copy of a client, with dropout and noise turned off."""

    def __init__(self, module: Any, clip: Forward, trial: torch.Tensor) -> None:
        self.module, self._clip = module, clip
        self._is_random = False
        self._is_random = not torch.equal(self(trial), self(trial))

    @torch.no_grad()
    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        self.module.eval()
        try:
            if not self._is_random:
                return self._clip(self.module.forward(*inputs))  # A call would add the run's noise.
            with _WithoutNoise():
                return self._clip(self.module.forward(*inputs))
        finally:
            self.module.train()


@dataclass(frozen=True)
class Distance:
    """The distances between two sets of activations, after a `view` of both."""

    view: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows
    power: int = 2

    def __call__(self, sent: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        sent, candidates = self.view(sent), self.view(candidates)
        centre = candidates[0]  # Or a large offset would drown the distances in rounding.
        mode = "use_mm_for_euclid_dist" if len(sent) > 1 else "donot_use_mm_for_euclid_dist"
        return torch.cdist(sent - centre, candidates - centre, self.power, mode)


class Noise:
    """What a client adds to its quiet copy's activations, over many passes of a known prompt."""

    @torch.no_grad()
    def __init__(self, client: QuietClient, known: torch.Tensor) -> None:
        self._client, self._known = client, known
        self._quiet = client(known)[0]
        positions, width = self._quiet.shape
        passes = max(_FEWEST_PASSES, math.ceil(_DRAWS_A_COORDINATE * width / positions))
        self._errors = torch.cat([client.module(known) for _ in range(passes)]) - self._quiet

    def why_not_independent(self) -> str | None:
        """Say so if it does not average out, or if its direction tells one position from another.

        A random sign or gain averages out, and still points along the token's own activation.
        """
        errors = self._errors
        is_biased = any(
            errors.mean(axis).square().mean() > 3 * errors.square().mean() / errors.shape[axis]
            for axis in (0, 1)
        )
        directions = torch.nn.functional.normalize(errors, dim=-1)
        same, next_to = (
            torch.linalg.vecdot(directions[1:], directions[:-1].roll(shift, 1)).square().mean()
            for shift in (0, 1)
        )
        if is_biased or same > 1.5 * next_to:
            return "the client's randomness is no independent noise, so the attack does not apply"
        return None

    def why_not_in_place(self) -> str | None:
        """Say so if a token shows mostly at later positions, which our attack does not weigh."""
        length = self._known.shape[1]
        places = list(range(1, length, max(length // 8, 1)))
        rows, changed = list(range(len(places))), self._known.repeat(len(places), 1)
        changed[rows, places] = self._known[0].roll(length // 2)[places]
        moves = (self._client(changed) - self._quiet).square().sum(dim=-1)
        if moves[rows, places].sum() < moves.sum() / 2:
            return "the client spreads a token over later positions, which the attack cannot use"
        return None

    def best_distance(self) -> Distance:
        """Choose the distance under which noisy activations are most often nearest their own.

        Noise may keep to some directions, change only lengths, or hit a few coordinates hard.
        """
        flat = self._errors.flatten(0, 1).double()
        variances, axes = torch.linalg.eigh(flat.T @ flat / len(flat))
        whitening = (axes * variances.clamp(min=1e-8 * float(variances.max())).rsqrt()).float()
        rivals = [
            Distance(),
            Distance(lambda rows: rows @ whitening),
            Distance(torch.nn.functional.normalize),
            Distance(power=1),
        ]

        def confusion(distance: Distance) -> float:
            gaps = torch.stack(
                [distance(self._quiet + one, self._quiet) for one in self._errors[:8]]
            )
            own = gaps.diagonal(dim1=1, dim2=2)[..., None]
            return float((gaps < 0.999 * own).float().mean())

        # The whitening is fitted on these very draws, so a rival must win clearly.
        return min(rivals, key=lambda one: confusion(one) * (1 if one is rivals[0] else 1.5))
