"""Write and read a run's model: its weights, its decisions and its config."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, load_model, save, save_file, save_model

from fedmental.config.migration import as_read_then
from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.metrics.decision import Decision
from fedmental.runs.folder import (
    CONFIG,
    DECISION,
    MARKERS,
    MODEL,
    FinishedRun,
    read_json,
    write_json,
)
from fedmental.system.hardware import check_device

METADATA = {"format": "pt"}

DECISION_PREFIX = "fedmental.decision."
"""Starts the names of the tensors that hold an export's calibration and thresholds."""
CHECKSUMS_TENSOR = "fedmental.checksums"
_NOT_THE_MODELS = (DECISION_PREFIX, CHECKSUMS_TENSOR)


def write_model(folder: Path, model: torch.nn.Module, config: Config) -> None:
    """Save the weights as safetensors. Of a language model, only the adapters are saved."""
    try:
        if config.features.kind == "prompts":
            save_file(_adapters(model), folder / MODEL, METADATA)
        else:
            save_model(model, str(folder / MODEL), METADATA)
    except SafetensorError as error:  # Its name for a full disk too.
        raise OSError(f"{folder / MODEL}: {error}") from error


def read_model(folder: PathLike, model: torch.nn.Module, config: Config) -> None:
    """Load stored weights into `model`. Raises InputError if they are missing or do not fit."""
    path = Path(folder, MODEL)
    try:
        if config.features.kind == "prompts":
            stored = {k: v for k, v in load_file(path).items() if not k.startswith(_NOT_THE_MODELS)}
            if stored.keys() != _adapters(model).keys():
                raise RuntimeError("other adapters")
            model.load_state_dict(stored, strict=False)
        else:
            missing, unexpected = load_model(model, path, strict=False)
            if missing or not all(name.startswith(_NOT_THE_MODELS) for name in unexpected):
                raise RuntimeError("other weights")
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{path}: missing, damaged, or not the model that the config describes. "
            "Restore the run folder, and leave its model and feature options as they were."
        ) from error


def model_bytes(folder: Path, further: dict[str, torch.Tensor]) -> bytes:
    """Serialise the folder's weights and the `further` tensors, with no metadata of the run."""
    try:
        stored = load_file(folder / MODEL)
        weights = {k: v for k, v in stored.items() if not k.startswith(_NOT_THE_MODELS)}
        return save(weights | further, METADATA)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / MODEL}: missing or damaged. Restore it.") from error


def _adapters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return a language model's trainable weights and all its LoRA matrices.

    Of a split client's head, which may be the user's own, it is the whole state.
    """
    return {
        name: weight.detach().cpu().contiguous()
        for name, weight in model.state_dict(keep_vars=True).items()
        # A frozen A is random, and so is kept too.
        if weight.requires_grad or "lora_" in name or name.startswith("client.head.")
    }


def write_decisions(folder: Path, decisions: Mapping[str, Decision]) -> None:
    """Store each outcome's operating point and calibration."""
    content = {name: asdict(decision) for name, decision in decisions.items()}
    write_json(folder / DECISION, {"format": 1, "decisions": content})


def read_decisions(folder: PathLike, expected: bool) -> dict[str, Decision]:
    """Read each outcome's operating point and calibration.

    A run that stored none gives the model's own answers. With `expected`, a missing file is an
    error.
    """
    path = Path(folder, DECISION)
    if not (expected or path.exists()):
        return {}
    try:
        stored = read_json(path)["decisions"]
        if any(own.keys() != asdict(Decision()).keys() for own in stored.values()):
            raise KeyError("other keys")
        return TypeAdapter(dict[str, Decision]).validate_python(stored)
    except (OSError, KeyError, TypeError, AttributeError, ValidationError) as error:
        raise InputError(f"{path}: missing or damaged. Restore it, or run again.") from error


def stored_config(run: PathLike, overrides: Overrides = ()) -> Config:
    """Load a run's config with the overrides.

    It uses the run's own copy of its markers, since the original file may have been edited.
    """
    own = as_read_then(Path(run, CONFIG))
    own |= {"features.markers": path} if (path := Path(run, MARKERS)).is_file() else {}
    config = load_config(Path(run, CONFIG), as_arguments(own) + as_arguments(overrides))
    check_device(config.trainer)
    return config


@dataclass(frozen=True)
class StoredModel:
    """A finished run or an export, opened to predict with.

    `run` is None for an export. `classes` and `at_risk` are empty for surveys.

    `bounded_only` says that the model was never shown free text or unbounded numbers. `threshold`
    is an at-risk probability that replaces the stored operating point. `site_folder` holds a site's
    own weights. With `needs_decisions`, an outcome that has no decision gets no class.
    """

    folder: Path
    config: Config
    classes: list[str]
    at_risk: list[str]
    decisions: dict[str, Decision]
    run: FinishedRun | None = None
    bounded_only: bool = False
    threshold: float | None = None
    site_folder: Path | None = None
    needs_decisions: bool = False
    is_being_recalibrated: bool = False

    @property
    def weights_folder(self) -> Path:
        """The folder with the weights: the site's own, or else the joint model's."""
        return self.site_folder or self.folder

    @property
    def at_risk_numbers(self) -> list[int]:
        """The indices of the at-risk classes."""
        return [self.classes.index(name) for name in self.at_risk]

    def model(self, arguments: dict[str, Any]) -> Any:
        """Build the model for inputs with these `model_arguments`, and load its weights."""
        from fedmental.training.components import build_model  # `export` needs no Lightning.

        model = build_model(self.config, arguments)
        read_model(self.weights_folder, model, self.config)
        return model

    def is_decided(self, name: str, at_risk: Sequence[int], is_own: bool = True) -> bool:
        """Whether an outcome has an operating point. `is_own` says that the model learnt it."""
        is_given = self.threshold is not None and bool(at_risk)
        return is_given or name in self.decisions or (is_own and not self.needs_decisions)

    def decision(self, name: str, at_risk: Sequence[int], classes: int | None = None) -> Decision:
        """Return an outcome's stored decision rule, with `threshold` applied if one was given."""
        stored = self.decisions.get(name, Decision())
        sizes = {len(own) for own in (stored.bias, stored.offsets) if own}
        if classes and not (sizes <= {classes} and set(stored.flagged or ()) <= {*range(classes)}):
            raise InputError(
                f"{self.weights_folder}: its decision for {name} is damaged. Restore the folder."
            )
        if self.threshold is None or not at_risk:
            return stored
        log_odds = math.log(self.threshold) - math.log1p(-self.threshold)
        return replace(stored, rule="threshold", flagged=list(at_risk), threshold=log_odds)
