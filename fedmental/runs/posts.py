"""What only a posts run stores: its files, its columns of predictions and its result's keys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.data.sites import rows_by_site
from fedmental.features.prepared import Prepared
from fedmental.metrics.groups import banded
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import POSTS_TEST, score
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.evaluation import commonest_answer, recall_by_label, scores_by_part
from fedmental.runs.folder import MARKERS
from fedmental.runs.people import users_of_run, write_people
from fedmental.runs.predictions import pseudonym, user_columns, write_predictions
from fedmental.runs.result import history_record
from fedmental.training.task import FitResult


def record_posts(
    folder: Path,
    data: Prepared,
    predictions: Sequence[Predictions],
    config: Config,
    model: LightningModule,
    outcome: FitResult,
) -> dict[str, Any]:
    """Write the predictions, people and markers, and return the keys that surveys lack."""
    corpus, split = data.records, data.split
    (tested,) = predictions
    tested = tested.take(tested.columns["row"].argsort())
    band = banded(user.group for user in corpus.users)
    rows = [
        {
            "id": pseudonym([user.source, user.id], corpus.secret),
            "label": user.label,
            **answer,
            "source": user.source,
            "file_label": user.level,
            **({"group": band[user.group]} if config.data.group_column else {}),
            **({"site": user.site} if user.site else {}),
        }
        for user, answer in zip(split.test, user_columns(tested), strict=True)
    ]
    write_predictions(folder, rows)
    write_people(folder, users_of_run(split, corpus.secret))
    if data.markers:
        (folder / MARKERS).write_text(data.markers, "utf-8")
    return {
        "classes": list(corpus.classes),
        "at_risk": list(corpus.at_risk),
        "recall_by_label": recall_by_label(tested, split.test),
        **(_by_source(tested, split.pool, split.test, corpus) if len(corpus.sources) > 1 else {}),
        "privacy": mechanism_of(config).record(outcome.plan, None, None),
        "data": {"history_words": history_record(corpus)},
    }


def _by_source(
    tested: Predictions, train: Sequence[User], test: Sequence[User], corpus: Corpus
) -> dict[str, Any]:
    """Score each source beside a guess from the source alone, which can score well."""
    guess = {
        name: commonest_answer(tested, [user for user in train if user.source == name] or train)
        for name in corpus.sources
    }
    from_source = tested.baseline([guess[user.source] for user in test])
    rows = rows_by_site(user.source for user in test)
    parts = {name: rows.get(name, []) for name in corpus.sources}
    answers = {"test": [tested], "source_only": [from_source]}
    by_source = scores_by_part(answers, parts, POSTS_TEST, "users")
    return {"source_only": score([from_source], POSTS_TEST), "by_source": by_source}
