"""`fedmental predict`: score new, unlabelled users with a finished run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_model

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.features.examples import featurise
from fedmental.hardware import check_device
from fedmental.records.loading import load_unlabelled
from fedmental.runs.folder import CONFIG, MODEL, read_run
from fedmental.runs.predictions import prediction_columns, write_rows
from fedmental.training.components import build_model
from fedmental.training.scoring import logits_of

# These described the training file or machine, and not the model.
_AFRESH = {"data.sheet": None, "data.encoding": "utf-8-sig", "trainer.device": "cpu"}


def predict(
    run: PathLike, path: PathLike, overrides: Overrides = (), *, out: PathLike | None = None
) -> list[dict[str, Any]]:
    """A row a user: their own id, the predicted class, and a score for each class.

    The file is read and cleaned as the run's was; `overrides` can name other columns.
    `out` is a CSV file to write, which must not exist.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    classes = read_run(run).result["classes"]
    config = load_config(Path(run, CONFIG), as_arguments(_AFRESH) + as_arguments(overrides))
    check_device(config.trainer)
    users, notes = load_unlabelled(replace(config.data, path=str(path)))
    notes.log()
    inputs = featurise(users, config)
    model = build_model(config, inputs, len(classes))
    try:
        load_model(model, Path(run, MODEL))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{Path(run, MODEL)}: missing, damaged, or not the model that the config describes. "
            "Restore the run folder, and leave its model and feature options as they were."
        ) from error
    probabilities = logits_of(model, inputs, config.trainer).softmax(dim=1)
    rows = [
        {"id": user.id, **prediction_columns(scores, classes)}
        for user, scores in zip(users, probabilities.tolist(), strict=True)
    ]
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).touch(mode=0o600, exist_ok=False)
        with Path(out).open("w", newline="", encoding="utf-8") as file:
            write_rows(file, rows)
    return rows
