"""Clip and noise what a split client sends. It is a heuristic: no epsilon accounts for it."""

import torch

from fedmental.config.settings import Config
from lightning_modules import SplitLanguageModel
from strategies.randomness import Purpose, Randomness


def clip_tokens(states: torch.Tensor, bound: float | None) -> torch.Tensor:
    """Shorten each token's activation to at most `bound`."""
    if bound is None:
        return states
    return states * bound / states.norm(dim=-1, keepdim=True).clamp(min=bound)


def noise_generator(model: SplitLanguageModel) -> torch.Generator:
    """Return the generator of seeded noise. It is kept on the model, for checkpoints."""
    return vars(model).setdefault("_noise_generator", torch.Generator())


def protect_activations(model: SplitLanguageModel, config: Config) -> None:
    """Clip and noise what every client of a split model sends."""
    generator = noise_generator(model).manual_seed(config.seed)
    for client in (model.client, *model.copies):
        protect(client, config, generator if config.privacy.noise == "seeded" else None)


def protect(client: torch.nn.Module, config: Config, generator: torch.Generator | None) -> None:
    """Clip and noise one client's output. Without a generator, the noise is secret."""
    if (bound := config.split.clip_norm) is None:
        return

    def protected(client: torch.nn.Module, ids: object, states: torch.Tensor) -> torch.Tensor:
        deviation = config.split.noise_ratio * bound / states.shape[-1] ** 0.5
        if generator:
            noise = torch.randn(states.shape, generator=generator)
        else:
            noise = torch.tensor(Randomness(None).gaussian(states.numel(), Purpose.USER_NOISE, 0))
        return clip_tokens(states, bound) + deviation * noise.view_as(states).to(states)

    client.register_forward_hook(protected)
