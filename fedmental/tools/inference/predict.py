"""`fedmental predict`: score new, unlabelled data with a finished run or an export."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides
from fedmental.config.settings import PathLike, Paths
from fedmental.data.corpus import User
from fedmental.data.files import as_paths
from fedmental.data.posts.loading import load_unlabelled
from fedmental.data.surveys.survey import Sample
from fedmental.errors import InputError
from fedmental.features.posts import featurise
from fedmental.metrics.answering import logits_of
from fedmental.metrics.predictions import Predictions
from fedmental.runs.folder import LABEL
from fedmental.runs.predictions import sample_columns, user_columns, write_rows
from fedmental.runs.stored_model import StoredModel, read_model
from fedmental.system.writing import write_files
from fedmental.tools.inference.loading import open_model
from fedmental.tools.inference.respondents import SurveyModel
from fedmental.training.components import build_model


def classify_users(stored: StoredModel, users: Sequence[User]) -> Predictions:
    """Featurise users as the run did, and predict their classes with the stored model."""
    config = stored.config
    inputs = featurise(users, config)
    model = build_model(config, inputs.model_arguments | {"num_classes": len(stored.classes)})
    read_model(stored.weights_folder, model, config)
    logits = logits_of(model, inputs, config.trainer).numpy()
    decision = stored.decision(LABEL, stored.at_risk_numbers)
    empty = Predictions("", tuple(stored.classes), tuple(stored.at_risk))
    return empty.with_logits(logits, decision)


def predict_users(stored: StoredModel, paths: list[str]) -> list[dict[str, Any]]:
    """Predict each user in some files of posts."""
    users, notes = load_unlabelled(replace(stored.config.data, path=paths))
    notes.log()
    answers = user_columns(classify_users(stored, users))
    return [
        {"id": user.id, **answer, **({"file": user.source} if len(paths) > 1 else {})}
        for user, answer in zip(users, answers, strict=True)
    ]


def predict_respondents(stored: StoredModel, paths: list[str]) -> list[dict[str, Any]]:
    """Predict every outcome for each respondent in some survey files."""
    model = SurveyModel(stored)
    surveys = [loaded.surveys[0] for loaded in model.read(paths)]
    rows = []
    for survey in surveys:
        samples = [Sample(topic, one) for one in survey.respondents for topic in survey.topics]
        answers = sample_columns(model.answer(samples, labelled=False), samples)
        file = {"file": str(survey.path)} if len(surveys) > 1 else {}
        rows += [
            {"id": s.respondent.id, **own, **file} for s, own in zip(samples, answers, strict=True)
        ]
    return rows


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
    site's own model.
    """
    if out is not None and Path(out).exists():
        raise InputError(f"{out}: already exists, and is never overwritten. Change --out.")
    stored = open_model(run, overrides, threshold, site)
    if stored.config.task == "surveys":
        rows = predict_respondents(stored, as_paths(path))
    else:
        rows = predict_users(stored, as_paths(path))
    if out is not None:
        write_rows(text := io.StringIO(), rows)
        write_files({Path(out): text.getvalue().encode(errors="replace")})
    return rows
