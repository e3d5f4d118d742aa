"""LoRA (Hu et al. 2021) through peft, and the optimiser that trains it."""

from collections.abc import Iterable

import torch


def add_adapters(
    module: torch.nn.Module, targets: list[str] | str, rank: int, alpha: int, freeze_a: bool = False
) -> None:
    """Add float32 LoRA adapters to the `targets` layers, and freeze everything else."""
    import peft  # Slow, and only LoRA needs it.

    config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets)
    peft.inject_adapter_in_model(config, module)
    for name, weight in module.named_parameters():
        if "lora_" in name:
            weight.data = weight.data.float()
            weight.requires_grad_(not (freeze_a and "lora_A" in name))


def adam(weights: Iterable[torch.nn.Parameter], learning_rate: float) -> torch.optim.Adam:
    """Return Adam over those of the weights that are trainable."""
    return torch.optim.Adam([weight for weight in weights if weight.requires_grad], learning_rate)
