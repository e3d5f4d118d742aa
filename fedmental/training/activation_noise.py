"""Clip and noise what a split client sends. It is a heuristic: no epsilon accounts for it."""

import torch

from fedmental.config.settings import Config
from lightning_modules import SplitLanguageModel


def clip_tokens(states: torch.Tensor, bound: float | None) -> torch.Tensor:
    if bound is None:
        return states
    return states * bound / states.norm(dim=-1, keepdim=True).clamp(min=bound)


def noise_generator(model: SplitLanguageModel) -> torch.Generator:
    """Kept on the model, where a checkpoint can find it."""
    return vars(model).setdefault("_noise_generator", torch.Generator())


def protect_activations(model: SplitLanguageModel, config: Config) -> None:
    """In training and in answering alike. Gradients flow back through the clipping."""
    if (bound := config.split.clip_norm) is None:
        return
    generator = noise_generator(model).manual_seed(config.seed)

    def protected(client: torch.nn.Module, ids: object, states: torch.Tensor) -> torch.Tensor:
        clipped = clip_tokens(states, bound)
        deviation = config.split.noise_ratio * bound / states.shape[-1] ** 0.5
        return clipped + deviation * torch.randn(states.shape, generator=generator).to(states)

    for client in (model.client, *model.copies):
        client.register_forward_hook(protected)
