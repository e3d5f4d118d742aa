"""`fedmental audit`: attack a finished run, with its own data, and write `audit.json`."""

import random
from pathlib import Path
from typing import Any

from fedmental.auditing.canaries import CANARIES, dp_sgd_bound, federated_bound, response_bound
from fedmental.auditing.cut import cut_recovery
from fedmental.auditing.membership import losses, membership
from fedmental.auditing.updates import MOST_USERS, label_recovery
from fedmental.config.parsing import Overrides
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.features.prompts import Prompts
from fedmental.runs.folder import AUDIT, FinishedRun, read_run, write_json
from fedmental.runs.model_file import read_model
from fedmental.runs.stored_config import stored_config
from fedmental.tasks.posts import PostsTask
from fedmental.tasks.surveys import SurveysTask
from lightning_modules import SplitLanguageModel
from strategies.auditing import CONFIDENCE

AUDIT_FORMAT = 1
_MOST_SAMPLES = 100  # Each is a pass through a language model.


def audit(run: PathLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Returns what `audit.json` holds. `overrides` can say where the run's data now is."""
    finished = read_run(run)
    config = stored_config(run, overrides)
    if config.setting == "prompted":
        raise InputError(f"{run}: trained nothing, so there is nothing to audit. Give another run.")
    privacy = finished.result["privacy"]
    found = {
        "format": AUDIT_FORMAT,
        "setting": config.setting,
        "trust": privacy and privacy["trust"],
        "secure_aggregation": config.is_masked,
        "claimed_epsilon": privacy and privacy["epsilon"],
        "confidence": CONFIDENCE,
        "canaries": CANARIES,
        "epsilon_lower_bound": None,
        "label_recovery": None,
        **(_audit_surveys if config.task == "surveys" else _audit_posts)(finished, config),
    }
    write_json(Path(run, AUDIT), found)
    return found


def _audit_posts(run: FinishedRun, config: Config) -> dict[str, Any]:
    task = PostsTask(config, None)
    run.check_data(task.corpus.checksum)
    found: dict[str, Any] = {}
    if task.strategy:
        found = label_recovery(task, config)
        found["epsilon_lower_bound"] = federated_bound(task.plan, config.seed)
    elif task.plan:
        found["epsilon_lower_bound"] = dp_sgd_bound(task.plan, config.seed)
    read_model(run.folder, task.model, config)
    sides = [(side, min(len(side), MOST_USERS)) for side in (task.train, task.tested)]
    members, others = (losses(task.model, side, count, config.trainer) for side, count in sides)
    classes = [label for side, count in sides for label in side.labels[:count].tolist()]
    return found | membership(members, others, classes) | _counts(members, others)


def _audit_surveys(run: FinishedRun, config: Config) -> dict[str, Any]:
    task = SurveysTask(config, None)
    run.check_data(task.surveys.checksum)
    read_model(run.folder, task.model, config)
    split, found = task.split, {}
    sent, tested = (
        random.Random(config.seed).sample(side, min(len(side), _MOST_SAMPLES))
        for side in (split.train, split.test)
    )
    # Randomised response can give an outcome to someone who left it out.
    sent = [sample for sample in sent if split.truthful(sample).output is not None]
    truths = list(map(split.truthful, sent))
    if isinstance(task.model, SplitLanguageModel):
        prompts = task.featurise(sent)
        assert isinstance(prompts, Prompts)
        found = cut_recovery(task.model, prompts, truths, config)
    if split.randomised:
        bounds = split.randomised.releases.values()
        found["epsilon_lower_bound"] = response_bound(next(iter(bounds)), config.seed)
    members, others = (
        losses(task.model, task.featurise(side), len(side), config.trainer)
        for side in (truths, tested)
    )
    classes = [(sample.topic.name, sample.output) for sample in (*truths, *tested)]
    return found | membership(members, others, classes) | _counts(members, others)


def _counts(members: list[float], others: list[float]) -> dict[str, Any]:
    return {"counts": {"train": len(members), "test": len(others)}}
