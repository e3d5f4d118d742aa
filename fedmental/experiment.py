"""`fedmental run`: file -> records -> split -> features -> training -> run folder."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from safetensors.torch import save_model

from fedmental.config.parsing import Overrides, dump_config, load_config
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.features.examples import Examples, make_examples
from fedmental.hardware import check_device
from fedmental.records.corpus import Corpus
from fedmental.records.loading import load_corpus
from fedmental.runs import folder as run_folder
from fedmental.runs.evaluation import evaluate
from fedmental.runs.predictions import prediction_columns, pseudonym, write_rows
from fedmental.runs.progress import recording
from fedmental.runs.result import cost_record, data_record, privacy_record, versions
from fedmental.runs.tracking import tracking
from fedmental.split import Split, split_users
from fedmental.training.centralized import train_centralized
from fedmental.training.components import build_model, build_strategy
from fedmental.training.federated import Runtime, choose_runtime, train_federated
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.planning import privacy_plan
from fedmental.training.scoring import logits_of
from fedmental.training.state import trainable
from strategies import PrivacyPlan

log = logging.getLogger(__name__)


def run(
    config: PathLike, overrides: Overrides = (), *, out: PathLike | None = None
) -> dict[str, Any]:
    """Train and test one config, a file or a shipped name. Returns what `result.json` holds.

    `overrides` maps options to values: `{"data.path": "posts.csv", "privacy.epsilon": 8}`.
    """
    return execute(load_config(config, overrides), out)


def execute(config: Config, out: PathLike | None, runtime: Runtime | None = None) -> dict[str, Any]:
    # Whatever can refuse the input comes before the folder is made.
    run_folder.check_unused(out)
    check_device(config.trainer)
    corpus = load_corpus(config.data)
    if corpus.synthetic:
        log.warning("No --data.path was given: this run uses synthetic users.")
    corpus.notes.log()
    split = split_users(corpus, config.data, config.seed)
    train, validation, test = (
        make_examples(users, corpus.classes, config)
        for users in (split.train, split.validation, split.test)
    )
    model = build_model(config, train.inputs, len(corpus.classes))
    _check_logits(model, validation, config, len(corpus.classes))
    plan = privacy_plan(config, len(train))
    fit = _training(model, train, config, plan, len(corpus.classes), runtime)

    folder = run_folder.new_folder(out, config.name)
    run_folder.claim(folder, dump_config(config))
    log.info("Run folder: %s", folder)
    with tracking(folder, config) as tracker:
        with recording(folder, config, tracker.log) as record:
            monitor = Monitor(model, validation, config, record)
            started = time.perf_counter()
            outcome = fit(monitor)
            seconds = time.perf_counter() - started
        if outcome.failed_updates:
            log.warning("%d client updates failed and were left out.", outcome.failed_updates)
        monitor.restore_best()
        probabilities = logits_of(model, test.inputs, config.trainer).softmax(dim=1)
        save_model(model, str(folder / run_folder.MODEL), {"format": "pt"})
        _write_predictions(folder, probabilities, split, corpus)
        weight_bytes = sum(weight.nbytes for weight in trainable(model))
        result = {
            "format": run_folder.RUN_FORMAT,
            "name": config.name,
            "setting": config.setting,
            "seed": config.seed,
            "counts": {"train": len(train), "validation": len(validation), "test": len(test)},
            "classes": list(corpus.classes),
            "at_risk": list(corpus.at_risk),
            **evaluate(probabilities, split, corpus),
            "validation": monitor.best_scores,
            "steps": {"done": monitor.steps, "kept": monitor.best_step},
            "cost": cost_record(plan, outcome, weight_bytes, seconds),
            "privacy": privacy_record(config, plan, outcome),
            "data": data_record(corpus),
            "versions": versions(),
        }
        tracker.log_result(result)
    run_folder.write_result(folder, result)
    return result


def _training(
    model: LightningModule,
    train: Examples,
    config: Config,
    plan: PrivacyPlan | None,
    num_classes: int,
    runtime: Runtime | None,
) -> Callable[[Monitor], Outcome]:
    if config.setting == "centralized":
        return partial(train_centralized, model, train, config, plan)
    return partial(
        train_federated,
        *(model, len(train), config, plan),
        strategy=build_strategy(config),
        runtime=runtime or choose_runtime(config, train, num_classes),
    )


def _check_logits(model: LightningModule, examples: Examples, config: Config, classes: int) -> None:
    remedy = (
        f"forward(inputs) must turn {config.features.kind} into one logit a class for each user"
    )
    try:
        shape = logits_of(model, examples.inputs, config.trainer, users=1).shape
    except Exception as error:  # The model may be anyone's code.
        raise InputError(f"{config.model.class_path}: {error!r}. {remedy}.") from error
    if shape != (1, classes):
        raise InputError(f"{config.model.class_path}: gave the shape {tuple(shape)}. {remedy}.")


def _write_predictions(
    folder: Path, probabilities: torch.Tensor, split: Split, corpus: Corpus
) -> None:
    rows = [
        {
            "id": pseudonym(user, corpus.secret),
            "label": user.label,
            **prediction_columns(scores, corpus.classes),
            "source": user.source,
            "file_label": user.level,
        }
        for user, scores in zip(split.test, probabilities.tolist(), strict=True)
    ]
    with (folder / run_folder.PREDICTIONS).open("w", newline="", encoding="utf-8") as file:
        # The split's order follows from the real ids.
        write_rows(file, sorted(rows, key=lambda row: row["id"]))
