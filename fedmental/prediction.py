"""`fedmental predict`: score new, unlabelled data with a finished run."""

from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.runs.folder import read_run
from fedmental.runs.predictions import write_rows
from fedmental.runs.stored_config import stored_config
from fedmental.tasks.posts import predict_users
from fedmental.tasks.survey_prediction import predict_respondents

# These described the training file or machine, and not the model.
_AFRESH = {
    "data.sheet": None,
    "data.encoding": "utf-8-sig",
    "data.schema": None,
    "data.surveys": None,
    "data.split_keys": None,
    "data.group_column": None,
    "trainer.device": "cpu",
}


def predict(
    run: PathLike, path: PathLike, overrides: Overrides = (), *, out: PathLike | None = None
) -> list[dict[str, Any]]:
    """A row a user, or a respondent's outcome: their own id, the prediction, and any scores.

    The file is read and cleaned as the run's was; `overrides` can name other columns.
    `out` is a CSV file to write, which must not exist.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    finished = read_run(run)
    config = stored_config(run, as_arguments(_AFRESH) + as_arguments(overrides))
    if config.task == "surveys":
        rows = predict_respondents(finished, path, config)
    else:
        rows = predict_users(finished, path, config)
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).touch(mode=0o600, exist_ok=False)
        with Path(out).open("w", newline="", encoding="utf-8") as file:
            write_rows(file, rows)
    return rows
