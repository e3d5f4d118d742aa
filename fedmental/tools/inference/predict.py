"""`fedmental predict`: score new, unlabelled data with a finished run or an export."""

import io
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.settings import PathLike, Paths
from fedmental.data.corpus import Notes
from fedmental.data.files import as_paths
from fedmental.errors import InputError
from fedmental.runs.predictions import write_rows
from fedmental.runs.pretrained import as_trained
from fedmental.system.writing import write_files
from fedmental.tools.inference.loading import open_model, reader_of, undecided_warnings


def predict(
    run: PathLike,
    path: Paths,
    overrides: Overrides = (),
    *,
    out: PathLike | None = None,
    threshold: float | None = None,
    site: str | None = None,
) -> list[dict[str, Any]]:
    """Predict new data with a run or an export.

    Returns a row for each user, or for each outcome of each respondent: their own id, the
    prediction, and any scores. The file is read and cleaned as the run's was; `overrides` can name
    other columns. `out` is a CSV file to write, which must not exist. `threshold` flags those whose
    at-risk probability is above it, in place of the stored operating point. `site` takes that
    site's own model. Where the model has no operating point, the prediction is empty.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    stored = open_model(run, overrides, threshold, site)
    with as_trained(stored.folder, stored.config):
        reader = reader_of(stored, as_arguments(overrides))
        rows = reader.unlabelled(as_paths(path))
    Notes(warnings=undecided_warnings(reader)).log()
    if out is not None:
        write_rows(text := io.StringIO(), rows)
        write_files({Path(out): text.getvalue().encode(errors="replace")})
    return rows
