"""`fedmental audit`: attack a finished run, with its own data, and write `audit.json`."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides
from fedmental.config.settings import Component, Config, PathLike
from fedmental.data.files import with_tables_saved
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import AUDIT, FinishedRun, read_run, write_extra
from fedmental.runs.pretrained import as_trained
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


def audit(run: PathLike, overrides: Overrides = (), *, attack: Any = None) -> dict[str, Any]:
    """Attack a finished run, table or regression, and return what `audit.json` holds.

    `overrides` can say where the run's data now is. `attack` is your own attack on a split
    client's activations, as a class, its path or an object: see docs/how-to/split.md.
    """
    overrides = with_tables_saved(overrides)
    if Path(run, RECORD).is_file():
        return audit_analysis(Path(run), overrides)
    finished = read_run(run)
    finished.check_joint()
    config = stored_config(run, overrides)
    if config.setting == "prompted":
        raise InputError(f"{run}: trained nothing, so there is nothing to audit. Give another run.")
    if attack is not None and config.setting != "split":
        raise InputError(f"--attack: is for a split run, and {run} is {config.setting}.")
    if isinstance(attack, str):
        attack = Component(attack).resolve()
    attack = attack() if isinstance(attack, type) else attack
    if attack is not None and not hasattr(attack, "read"):
        raise InputError("--attack: is not an attack. Give it `read(activations, client)`.")
    privacy = finished.record.privacy
    with as_trained(finished.folder, config):
        attacks = _attack(finished, config, attack)
        attacks["sensitivity_ratio"] = sensitivity_ratio(config) if privacy else None
        attacks |= same_bytes(finished, config)
    found = {
        "format": AUDIT_FORMAT,
        "setting": config.setting,
        "trust": privacy and privacy.trust,
        "secure_aggregation": config.is_masked,
        "claimed_epsilon": privacy and privacy.epsilon,
        "noise": privacy and privacy.noise,
        "confidence": CONFIDENCE,
        "canaries": None,
        "epsilon_lower_bound": None,
        "epsilon_method": None,
        "epsilon_assumption": None,
        **attacks,
    }
    write_extra(Path(run), AUDIT, found)
    return found


def _attack(run: FinishedRun, config: Config, own: Any) -> dict[str, Any]:
    """Attack the run's messages, then its noise, then its model."""
    task = PlannedTask(config, run.folder)
    run.check_data(task.data.records.checksum)
    split, steps = task.split, run.record.steps
    # The attacks that train again need a client for each user of posts.
    is_replayed = not (task.data.surveys or mechanism_of(config).sites_train_batches)
    found = not_attacked(_POOLED if config.setting == "centralized" else _SHARDED)
    if task.strategy and is_replayed:
        found = label_recovery(task, config, steps["done"])
    elif task.strategy and task.data.surveys and not split.real:
        found = outcome_recovery(task)
    read_model(run.folder, task.model, config)
    sent, trained, tested = _attacked_rows(task, config)
    if isinstance(task.model, SplitLanguageModel):
        truths, known = list(map(split.truthful, sent)), task.validation.inputs
        found = cut_recovery(task.model, task.featurise(sent), truths, known, config, own)
        found |= {"label_attack": "cut", "label_not_attacked": None}
    if split.real:  # What the server reads is synthetic, so the question is what that tells.
        found |= nearest_recovery(split, config.seed)
    found |= _epsilon(task, config, is_replayed)
    if is_replayed and (ranked := _lira(task, config, steps["kept"])):
        return found | ranked
    sides = list(map(split.truthful, trained)), tested
    members, others = (
        losses(task.model, task.data.examples_of(side), len(side), config.trainer) for side in sides
    )
    classes = [(row.outcome, row.answer) for side in sides for row in side]
    return found | membership(members, others, classes)


def _attacked_rows(task: PlannedTask, config: Config) -> list[Sequence[Any]]:
    """Return some of the rows that were sent, of those that trained, and of the test rows."""
    if not task.data.surveys:
        return [side.rows[:MOST_USERS] for side in (task.trained, task.trained, task.data.test)]
    split = task.split
    most = _MOST_SAMPLES if config.features.kind == "prompts" else MOST_USERS
    *training, tested = (
        random.Random(config.seed).sample(side, min(len(side), most))
        for side in (split.train, (split.real or split).train, split.test)
    )
    # Randomised response can give an outcome to someone who left it out.
    answered = (
        [one for one in side if split.truthful(one).output is not None] for side in training
    )
    return [*answered, tested]


def _lira(task: PlannedTask, config: Config, steps: Any) -> dict[str, Any] | None:
    """Return the membership attack by reference models, if they can be trained."""
    if not (references := affordable_references(task, config, steps)):
        return None
    try:
        scores = reference_scores(task, config, steps, references)
    except Exception as error:  # The model may be anyone's code, and references get no clip.
        log.warning("A reference model failed (%s), so the loss attack runs.", type(error).__name__)
        return None
    attack = {"membership_attack": "lira", "reference_models": references}
    return ranking(scores, len(task.trained)) | attack


def _epsilon(task: PlannedTask, config: Config, is_replayed: bool) -> dict[str, Any]:
    split = task.split
    plan = survey_models(split.real, task.data.records, config)[0].plan if split.real else task.plan
    method = canaries.method_of(plan)
    if randomised := task.data.surveys and split.randomised:
        method = "randomised-response"
        bound = canaries.response_bound(next(iter(randomised.releases.values())), config.seed)
    elif plan and not (task.strategy or split.real):
        bound = canaries.dp_sgd_bound(plan, config.seed)
    elif plan or (task.strategy and is_replayed):
        bound = canaries.federated_bound(plan, config.seed)
    else:
        return {}
    return {
        "canaries": canaries.CANARIES,
        "epsilon_lower_bound": bound,
        "epsilon_method": method,
        "epsilon_assumption": canaries.ASSUMPTIONS[method],
    }
