"""`fedmental predict`: score new, unlabelled data with a finished run or an export."""

import io
from pathlib import Path
from typing import Any

from fedmental.cache import replacing
from fedmental.config.parsing import Overrides
from fedmental.config.settings import PathLike
from fedmental.errors import InputError
from fedmental.handing.opening import open_model
from fedmental.runs.predictions import write_rows
from fedmental.tasks.post_prediction import predict_users
from fedmental.tasks.survey_prediction import predict_respondents


def predict(
    run: PathLike,
    path: PathLike,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    threshold: float | None = None,
    site: str | None = None,
) -> list[dict[str, Any]]:
    """A row a user, or a respondent's outcome: their own id, the prediction, and any scores.

    The file is read and cleaned as the run's was; `overrides` can name other columns.
    `out` is a CSV file to write, which must not exist. `threshold` flags those whose at-risk
    probability is above it, in place of the stored operating point. `site` takes that site's own
    model.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    stored = open_model(run, overrides, threshold, site)
    if stored.config.task == "surveys":
        rows = predict_respondents(stored, path)
    else:
        rows = predict_users(stored, path)
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_rows(text := io.StringIO(), rows)
        with replacing(Path(out)) as file:
            file.write(text.getvalue().encode(errors="replace"))
    return rows
