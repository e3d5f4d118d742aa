"""A run's `model.safetensors`. Of a language model it holds only what the checkpoint lacks."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, load_model, save_file, save_model

from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import MODEL

_METADATA = {"format": "pt"}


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
            load_model(model, path)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{path}: missing, damaged, or not the model that the config describes. "
            "Restore the run folder, and leave its model and feature options as they were."
        ) from error


def _adapters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: weight.detach().cpu().contiguous()
        for name, weight in model.named_parameters()
        if weight.requires_grad or "lora_" in name  # A frozen A is random, and so is kept too.
    }
