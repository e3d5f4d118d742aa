"""`fedmental audit`: attack a finished run, with its own data, and write `audit.json`."""

import logging
import random
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides
from fedmental.config.settings import Config, PathLike
from fedmental.errors import InputError
from fedmental.features.prompts import Prompts
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import AUDIT, FinishedRun, read_run, write_extra
from fedmental.runs.stored_model import read_model, stored_config
from fedmental.tools.auditing import canaries
from fedmental.tools.auditing.cut import cut_recovery
from fedmental.tools.auditing.first_messages import outcome_recovery
from fedmental.tools.auditing.membership import losses, membership, ranking
from fedmental.tools.auditing.references import affordable_references, reference_scores
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.tools.auditing.same_bytes import same_bytes
from fedmental.tools.auditing.sensitivity import sensitivity_ratio
from fedmental.tools.auditing.synthetic import nearest_recovery
from fedmental.tools.auditing.tables import audit_analysis
from fedmental.tools.auditing.updates import MOST_USERS, label_recovery, not_attacked
from fedmental.tools.statistics.output import RECORD
from fedmental.training.synthetic import survey_models
from lightning_modules import SplitLanguageModel
from strategies.auditing import CONFIDENCE

log = logging.getLogger(__name__)

AUDIT_FORMAT = 2
_MOST_SAMPLES = 100  # Each is a pass through a language model.
_SHARDED = "a client's update mixes many people, and the audit has no attack on it"
_POOLED = "the data is pooled, so whoever trains sees all that was collected"


def audit(run: PathLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Attack a finished run, table or regression, and return what `audit.json` holds.

    `overrides` can say where the run's data now is.
    """
    if Path(run, RECORD).is_file():
        return audit_analysis(Path(run), overrides)
    finished = read_run(run)
    finished.check_joint()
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
        "noise": privacy and privacy["noise"],
        "confidence": CONFIDENCE,
        "canaries": None,
        "epsilon_lower_bound": None,
        "epsilon_method": None,
        "epsilon_assumption": None,
        **(_audit_surveys if config.task == "surveys" else _audit_posts)(finished, config),
        "sensitivity_ratio": sensitivity_ratio(config) if privacy else None,
        **same_bytes(finished, config),
    }
    write_extra(Path(run), AUDIT, found)
    return found


def _audit_posts(run: FinishedRun, config: Config) -> dict[str, Any]:
    task = PlannedTask(config)
    run.check_data(task.data.records.checksum)
    steps = run.result["steps"]
    if mechanism_of(config).sites_train_batches:
        found = not_attacked(_SHARDED)
    elif task.strategy:
        found = label_recovery(task, config, steps["done"])
        bound = canaries.federated_bound(task.plan, config.seed)
        found |= _epsilon(bound, canaries.method_of(task.plan))
    else:
        found = not_attacked(_POOLED)
        if task.plan:
            bound = canaries.dp_sgd_bound(task.plan, config.seed)
            found |= _epsilon(bound, canaries.method_of(task.plan))
    read_model(run.folder, task.model, config)
    return found | _posts_membership(task, config, steps["kept"])


def _posts_membership(task: PlannedTask, config: Config, steps: int) -> dict[str, Any]:
    references = (
        0
        if mechanism_of(config).sites_train_batches
        else affordable_references(task, config, steps)
    )
    if references:
        try:
            scores = reference_scores(task, config, steps, references)
        except Exception as error:  # The model may be anyone's code, and references get no clip.
            cause = type(error).__name__
            log.warning("A reference model failed (%s), so the loss attack runs.", cause)
        else:
            attack = {"membership_attack": "lira", "reference_models": references}
            return ranking(scores, len(task.trained)) | attack
    sides = [(side, min(len(side), MOST_USERS)) for side in (task.trained, task.data.test)]
    members, others = (losses(task.model, side, count, config.trainer) for side, count in sides)
    classes = [label for side, count in sides for label in side.labels[:count].tolist()]
    return membership(members, others, classes)


def _audit_surveys(run: FinishedRun, config: Config) -> dict[str, Any]:
    task = PlannedTask(config, run.folder)
    run.check_data(task.data.records.checksum)
    split = task.split
    found = not_attacked(_POOLED if config.setting == "centralized" else _SHARDED)
    if task.strategy and not split.real:
        found = outcome_recovery(task)
    read_model(run.folder, task.model, config)
    most = _MOST_SAMPLES if config.features.kind == "prompts" else MOST_USERS
    sent, trained, tested = (
        random.Random(config.seed).sample(side, min(len(side), most))
        for side in (split.train, (split.real or split).train, split.test)
    )
    # Randomised response can give an outcome to someone who left it out.
    sent, trained = (
        [sample for sample in side if split.truthful(sample).output is not None]
        for side in (sent, trained)
    )
    if isinstance(task.model, SplitLanguageModel):
        prompts = task.featurise(sent)
        assert isinstance(prompts, Prompts)
        found = cut_recovery(task.model, prompts, list(map(split.truthful, sent)), config)
        found |= {"label_attack": "cut", "label_not_attacked": None}
    if split.real:  # What the server reads is synthetic, so the question is what that tells.
        found |= nearest_recovery(split, config.seed)
    truths = list(map(split.truthful, trained))
    members, others = (
        losses(task.model, task.featurise(side), len(side), config.trainer)
        for side in (truths, tested)
    )
    classes = [(sample.topic.name, sample.output) for sample in (*truths, *tested)]
    return found | _survey_epsilon(task, config) | membership(members, others, classes)


def _survey_epsilon(task: PlannedTask, config: Config) -> dict[str, Any]:
    split = task.split
    if split.randomised:
        bounds = split.randomised.releases.values()
        bound = canaries.response_bound(next(iter(bounds)), config.seed)
        return _epsilon(bound, "randomised-response")
    plan = survey_models(split.real, task.data.records, config)[0].plan if split.real else task.plan
    if plan is None:
        return {}
    is_dp_sgd = not (task.strategy or split.real)
    bound_of = canaries.dp_sgd_bound if is_dp_sgd else canaries.federated_bound
    return _epsilon(bound_of(plan, config.seed), canaries.method_of(plan))


def _epsilon(bound: float, method: str) -> dict[str, Any]:
    return {
        "canaries": canaries.CANARIES,
        "epsilon_lower_bound": bound,
        "epsilon_method": method,
        "epsilon_assumption": canaries.ASSUMPTIONS[method],
    }
