"""What only a survey run warns of and stores: its files, its columns and its result's keys."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.config.surveys import ShardSettings
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.answers import is_score
from fedmental.data.surveys.at_risk import check_at_risk
from fedmental.data.surveys.leakage import check_inputs, give_away_warnings
from fedmental.data.surveys.schema import Schema, dump_schema
from fedmental.features.prepared import Prepared
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import Classes
from fedmental.metrics.groups import banded
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import SURVEY_TEST
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.evaluation import scores_by_part
from fedmental.runs.folder import SCHEMAS
from fedmental.runs.left_out import unscorable, unshared_warnings
from fedmental.runs.people import respondents_of_run, write_people
from fedmental.runs.predictions import pseudonym, sample_columns, write_predictions
from fedmental.system.cache import shared
from fedmental.training.state import trainable
from fedmental.training.task import FitResult
from lightning_modules import SplitLanguageModel

log = logging.getLogger(__name__)


def without_unscorable(data: Prepared, config: Config) -> Prepared:
    """Take out of the test set the left-out outcomes about which training can teach nothing."""
    if not (data.surveys and (names := unscorable(data.schemas, config))):
        return data

    def kept(split: Any) -> Any:
        rows = [at for at, one in enumerate(split.test) if one.topic.name not in names]
        moved = {old: new for new, old in enumerate(rows)}
        mixes = {
            name: [moved[at] for at in own if at in moved] for name, own in split.test_sets.items()
        }
        test, real = [split.test[at] for at in rows], split.real and kept(split.real)
        return replace(split, test=test, test_sets=mixes, real=real)

    return replace(data, split=kept(data.split))


def survey_warnings(data: Prepared, config: Config) -> list[str]:
    """Warn of outcomes that look like scores, that nothing teaches, or that inputs give away.

    Raises InputError if an answer at risk is in doubt, or an outcome has no inputs.
    """
    if not (surveys := data.surveys):
        return []
    check_at_risk([one.schema for one in surveys.surveys])
    check_inputs(surveys, config.data)
    is_idle = mechanism_of(config).trains_by_person or config.sites.as_clients
    if is_idle and config.shards != ShardSettings():
        log.warning("--shards.* does nothing: the clients are people, or sites.")
    warnings = [
        f"{topic.name} looks like a score, and its {len(topic.answers)} values are predicted as "
        f"separate classes. Draft it with a cut-off, as in --outcome '{topic.outcome}>=10', or "
        "model the number with `fedmental regress`."
        for topic, *_ in Classes.of(data.schemas, config).groups
        if is_score(topic.answers)
    ]
    warnings += unshared_warnings(data.schemas, config)
    key = ("give away", data.fingerprint, (config.data.hide_outcomes, config.data.hide_own_items))
    return warnings + shared(key, lambda: give_away_warnings(surveys, config.data))


def record_surveys(
    folder: Path,
    data: Prepared,
    predictions: Sequence[Predictions],
    config: Config,
    model: LightningModule,
    outcome: FitResult,
) -> dict[str, Any]:
    """Write the predictions, people and schemas, and return the keys that posts lack."""
    surveys, split, inputs = data.records, data.split, data.test.inputs
    everybody = [one for survey in surveys.surveys for one in survey.respondents]
    band = banded([one.group for one in everybody], [one.person for one in everybody])
    rows = [
        {
            "id": pseudonym([sample.person], surveys.secret),
            "label": sample.output,
            **answer,
            **({"group": band[sample.respondent.group]} if config.data.group_column else {}),
            **({"site": sample.site} if sample.site else {}),
        }
        for sample, answer in zip(split.test, sample_columns(predictions, split.test), strict=True)
    ]
    write_predictions(folder, rows)
    write_people(folder, respondents_of_run(surveys, split, config))
    write_schemas(folder, data.schemas)
    parts = {
        "by_source": rows_by_site(one.source for one in split.test),
        "by_outcome": rows_by_site(one.outcome for one in split.test),
        "test_sets": split.test_sets,
    }
    return {
        "shards": [len(shard) for shard in split.shards],
        **{
            key: scores_by_part({"test": predictions}, own, SURVEY_TEST, "samples", split)
            for key, own in parts.items()
        },
        "prompts": _prompt_record(inputs) if isinstance(inputs, Prompts) else None,
        "cost": _sizes(model, outcome),
        "privacy": mechanism_of(config).record(outcome.plan, surveys, split),
    }


def _sizes(model: LightningModule, outcome: FitResult) -> dict[str, Any]:
    if not isinstance(model, SplitLanguageModel):
        return {"trainable_parameters": {"model": _count(model)}}
    # Averaging the clients' parts sends each up and down once a round.
    averaged = outcome.client_updates * sum(w.nbytes for w in model.client.shared_tensors())
    return {
        "trainable_parameters": {"client": _count(model.client), "server": _count(model.trunk)},
        "client_parameters": sum(weight.numel() for weight in model.client.parameters()),
        "bytes_up": model.boundary.bytes_up + averaged,
        "bytes_down": model.boundary.bytes_down + averaged,
        "answering_bytes_up": model.answering_boundary.bytes_up,
        "answering_bytes_down": model.answering_boundary.bytes_down,
    }


def write_schemas(folder: Path, schemas: Sequence[Schema]) -> None:
    """Store the schemas in a run folder, numbered in order."""
    (folder / SCHEMAS).mkdir(exist_ok=True)
    for number, schema in enumerate(schemas, 1):
        (folder / SCHEMAS / f"{number:03d}.yaml").write_text(dump_schema(schema), "utf-8")


def _count(part: Any) -> int:
    return sum(weight.numel() for weight in trainable(part))


def _prompt_record(prompts: Prompts) -> dict[str, float]:
    return {
        "mean_tokens": round(fmean(map(len, prompts.tokens)), 1),
        "truncated": prompts.truncated,
        "fewest_shots": min(prompts.shots),
        "mean_shots": round(fmean(prompts.shots), 2),
    }
