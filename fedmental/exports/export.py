"""`fedmental export`: a run's model, fit to hand on."""

import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from fedmental.config.files import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.parsing import load_config
from fedmental.config.settings import Config, PathLike
from fedmental.data.surveys.schema import Schema, load_schema
from fedmental.data.surveys.survey import Survey
from fedmental.errors import InputError
from fedmental.exports.card import NO_GUARANTEE, OWN_ANSWER, model_card
from fedmental.exports.layout import CARD, LEDGER, MANIFEST, Manifest, decision_tensors
from fedmental.exports.minimal_config import minimal_config
from fedmental.features.survey_columns import hides_unbounded
from fedmental.privacy.caveats import PUBLIC_PARTITION
from fedmental.runs.folder import (
    CONFIG,
    LABEL,
    MARKERS,
    MODEL,
    SCHEMAS,
    FinishedRun,
    read_run,
    schema_files,
)
from fedmental.runs.stored_model import model_bytes, read_decisions

log = logging.getLogger(__name__)

_OWN_MODEL = "a site's own model is fitted to its people with no noise, and may give them away."

# Each follows from the config and the number of people.
_LEDGER_KEYS = (
    "epsilon epsilon_replace target_epsilon delta unit mechanism trust trusted noise clip_norm "
    "honest_nodes scale releases releases_by_source"
).split()


def export(
    run: PathLike, *, out: PathLike, no_guarantee: bool = False, site: str | None = None
) -> Path:
    """Write the model, what `predict` and `evaluate` need, the ledger and a card into `out`.

    `no_guarantee` lets a run go that has no epsilon, or one that would not hold. Its export
    claims none. A run whose epsilon holds keeps it either way. `site` exports that site's own
    model, which has no guarantee.
    """
    target = Path(out).absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{out}: already holds something, and is never overwritten. Change --out.")
    finished = read_run(run)
    config = load_config(finished.folder / CONFIG)
    if config.prompts.shots:
        raise InputError(
            f"{run}: a few-shot model answers by reading training respondents' answers, which an "
            "export never holds. Train one instead, such as surveys/lora."
        )
    own = finished.site_folder(site)
    objection = _OWN_MODEL if own else _objection(finished, config)
    if objection and not no_guarantee:
        raise InputError(f"{run}: {objection} To export it as it is, give --no-guarantee.")
    _write(target, _files(finished, config, not objection, own))

    if objection:
        log.warning("Warning: %s", NO_GUARANTEE)
    elif no_guarantee:
        log.warning("Warning: --no-guarantee was not needed. The export states the run's epsilon.")
    if not objection and config.features.kind != "prompts":
        log.warning("%s", OWN_ANSWER)
    if (target / SCHEMAS).exists():
        log.warning(
            "Read %s before you hand it on: a drafted schema has its file's name, and the answers "
            "and ranges that were found there.",
            target / SCHEMAS,
        )
    return target


def _objection(run: FinishedRun, config: Config) -> str:
    """Why the model has no guarantee, and how to get one. Empty if it has one."""
    privacy = run.result["privacy"]
    if not privacy:
        return (
            "has no epsilon, so its model may give its people away. Train a private config, such "
            "as posts/dp, or give --privacy.epsilon, with --privacy.noise secure."
        )
    if config.mechanism.is_users_own:
        return f"its epsilon is the claim of {config.privacy.mechanism}, which nothing has checked."
    causes = []
    options = []
    if privacy.get("noise") != "secure":
        causes.append("its noise is seeded, and whoever knows the seed can undo it")
        options.append("--privacy.noise secure")
        if hides_unbounded(config) and config.federation.runtime == "ray":
            options.append("--federation.runtime in-process --federation.ray_address null")
    further = []
    if privacy.get("rests_on_partition"):
        causes.append("its epsilon holds only if the partition is public")
        if config.data.partition != "keyed" or run.result["format"] == 1:
            options.append("--data.partition keyed")
        if config.task == "surveys" and config.data.duplicates != "keep":
            options.append("--data.duplicates keep")
        # No option mends these: the survey or its schema has to change.
        further = [
            warning
            for warning in privacy.get("warnings", [])
            if warning.startswith(PUBLIC_PARTITION) and "Give --" not in warning
        ]
    if not causes:
        return ""
    remedy = [f"Train again from its {CONFIG} with {' '.join(options)}."] if options else []
    return " ".join([f"{', and '.join(causes)}.", *remedy, *further])


def _files(run: FinishedRun, config: Config, guarantee: bool, own: Path | None) -> dict[str, bytes]:
    result = run.result
    content, needs = minimal_config(config)
    # What a schema drops is a list of the file's other columns, and no model reads them.
    schemas = [load_schema(one).model_copy(update={"drop": []}) for one in schema_files(run.folder)]
    sizes = {} if guarantee else _decision_sizes(result, config, schemas)
    manifest = Manifest(
        task=config.task,
        kind=config.sites.model if own else "joint",
        guarantee=guarantee,
        classes=result.get("classes", []),
        at_risk=result.get("at_risk", []),
        decisions=list(sizes),
        needs=needs,
        bounded_only=hides_unbounded(config),
        survey=result.get("own_survey"),
    )
    ledger = None
    if guarantee:
        ledger = {key: result["privacy"][key] for key in _LEDGER_KEYS if key in result["privacy"]}
    # A survey's counts are of samples, and would tell how many answers were left blank.
    people = sum(result["counts"].values()) if config.task == "posts" else None
    synthetic = bool(result.get("data", {}).get("synthetic"))
    texts = {
        MANIFEST: manifest.model_dump_json(indent=2) + "\n",
        CONFIG: yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
        LEDGER: json.dumps({"format": 1, "privacy": ledger}, indent=2) + "\n",
        CARD: model_card(config, manifest, ledger, schemas, people, synthetic),
    }
    for number, schema in enumerate(schemas, 1):
        texts[f"{SCHEMAS}/{number:03d}.yaml"] = dump_document(schema)
    if config.features.kind == "markers":
        stored = run.folder / MARKERS
        markers = load_markers(str(stored) if stored.is_file() else config.features.markers)
        texts[MARKERS] = dump_document(markers)
    decisions = (
        read_decisions(own or run.folder, bool(own) or "decision" in result) if sizes else {}
    )
    weights = model_bytes(own or run.folder, decision_tensors(decisions, sizes))
    return {name: text.encode() for name, text in texts.items()} | {MODEL: weights}


def _decision_sizes(
    result: dict[str, Any], config: Config, schemas: list[Schema]
) -> dict[str, int]:
    """Each decision that the model could have, and its number of classes."""
    if config.task == "posts":
        return {LABEL: len(result["classes"])}
    if config.features.kind == "prompts":
        return {}
    topics = [topic for schema in schemas for topic in Survey(schema, "", []).topics]
    return {topic.name: len(topic.answers) for topic in topics}


def _write(target: Path, files: dict[str, bytes]) -> None:
    """All or nothing: the folder is filled under another name."""
    existing = next(parent for parent in target.parents if parent.exists())
    staging = None
    try:
        staging = Path(tempfile.mkdtemp(prefix=".export-", dir=existing))
        for name, content in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(content)
        target.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(target)  # Fails if something has been put there since.
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Change --out.") from error
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)
