"""A run's `model.safetensors`. Of a language model it holds only what the checkpoint lacks."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, load_model, save, save_file, save_model

from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import MODEL

_METADATA = {"format": "pt"}

DECISION_PREFIX = "fedmental.decision."
"""Starts the names of an export's tensors that are not the model's."""


def write_model(folder: Path, model: torch.nn.Module, config: Config) -> None:
    try:
        if config.features.kind == "prompts":
            save_file(_adapters(model), folder / MODEL, _METADATA)
        else:
            save_model(model, str(folder / MODEL), _METADATA)
    except SafetensorError as error:  # Its name for a full disk too.
        raise OSError(f"{folder / MODEL}: {error}") from error


def read_model(folder: PathLike, model: torch.nn.Module, config: Config) -> None:
    path = Path(folder, MODEL)
    try:
        if config.features.kind == "prompts":
            if (stored := load_file(path)).keys() != _adapters(model).keys():
                raise RuntimeError("other adapters")
            model.load_state_dict(stored, strict=False)
        else:
            missing, unexpected = load_model(model, path, strict=False)
            if missing or not all(name.startswith(DECISION_PREFIX) for name in unexpected):
                raise RuntimeError("other weights")
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{path}: missing, damaged, or not the model that the config describes. "
            "Restore the run folder, and leave its model and feature options as they were."
        ) from error


def model_bytes(folder: Path, further: dict[str, torch.Tensor]) -> bytes:
    """The folder's weights and `further` tensors, under a header that says nothing else."""
    try:
        return save(load_file(folder / MODEL) | further, _METADATA)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / MODEL}: missing or damaged. Restore it.") from error


def _adapters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: weight.detach().cpu().contiguous()
        for name, weight in model.named_parameters()
        if weight.requires_grad or "lora_" in name  # A frozen A is random, and so is kept too.
    }
