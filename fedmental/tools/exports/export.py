"""`fedmental export`: a run's model, fit to hand on."""

import json
import logging
import shlex
from pathlib import Path

import yaml

from fedmental.config.files import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.parsing import load_config
from fedmental.config.settings import Config, PathLike, as_list
from fedmental.data.surveys.schema import dump_schema
from fedmental.data.surveys.survey import Survey
from fedmental.errors import InputError
from fedmental.features.pretrained import OLDER
from fedmental.features.survey_columns import Classes, hides_unbounded
from fedmental.metrics.decision import Decision
from fedmental.privacy.caveats import PUBLIC_PARTITION
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.runs.folder import (
    CONFIG,
    LABEL,
    MARKERS,
    MODEL,
    PRETRAINED,
    RESULT,
    SCHEMAS,
    FinishedRun,
    check_unused,
    read_run,
)
from fedmental.runs.pretrained import read_record
from fedmental.runs.released import released_decision
from fedmental.runs.stored_model import model_bytes
from fedmental.system.writing import write_folder
from fedmental.tools.exports.card import NO_GUARANTEE, SCORES_ONLY, model_card
from fedmental.tools.exports.facts import facts_of
from fedmental.tools.exports.layout import (
    CARD,
    LEDGER,
    MANIFEST,
    Manifest,
    decision_tensors,
    decisions_of,
)
from fedmental.tools.exports.minimal_config import drops_duplicates, minimal_config
from fedmental.tools.exports.sealing import sealed

log = logging.getLogger(__name__)

_OWN_MODEL = "a site's own model is fitted to its people with no noise, and may give them away."


def export(
    run: PathLike, *, out: PathLike, no_guarantee: bool = False, site: str | None = None
) -> Path:
    """Write the model, what `predict` and `evaluate` need, the ledger and a card into `out`.

    `no_guarantee` lets a run go that has no epsilon, one that would not hold, or labels or schemas
    that are not declared public. Its export claims none. A run whose epsilon holds keeps it either
    way. `site` exports that site's own model, which has no guarantee.
    """
    target = Path(out).absolute()
    check_unused(out)
    finished = read_run(run)
    config = load_config(finished.folder / CONFIG)
    check_exportable(config, run)
    own = finished.site_folder(site)
    facts = facts_of(finished, config)
    objections = [_OWN_MODEL] if own else _objections(finished, config, facts)
    if objections and not no_guarantee:
        raise InputError(
            f"{run}: {' '.join(objections)} To export it as it is, give --no-guarantee."
        )
    has_guarantee = not objections
    write_folder(target, sealed(export_files(finished, config, facts, has_guarantee, own)))

    if has_guarantee and no_guarantee:
        log.warning("Warning: --no-guarantee was not needed. The export states the run's epsilon.")
    if not has_guarantee:
        log.warning("Warning: %s", NO_GUARANTEE)
    elif not finished.record.released:
        log.warning("%s", SCORES_ONLY)
    if not has_guarantee and not all(schema.public for schema in facts.schemas):
        log.warning(
            "Read %s before you hand it on: a drafted schema has its file's name, and the answers "
            "and ranges that were found there.",
            target / SCHEMAS,
        )
    return target


def check_exportable(config: Config, run: PathLike) -> None:
    """Raise InputError for a model that cannot answer without its training data."""
    if config.prompts.shots:
        raise InputError(
            f"{run}: a few-shot model answers by reading training respondents' answers, which an "
            "export never holds. Train one instead, such as surveys/lora."
        )


def _objections(run: FinishedRun, config: Config, facts: PublicFacts) -> list[str]:
    """Every reason why an export would have no guarantee, each with its remedy."""
    found = [cause] if (cause := _unsound_epsilon(run, config)) else []
    if facts.undeclared and run.record.privacy:
        found += ["An export would tell what no epsilon covers.", *facts.reasons]
        if run.record.data.noised_scores is not None:
            found.append("Have each site run `fedmental declare` on its folder, and train again.")
        elif not cause:
            command = f"fedmental declare {shlex.quote(str(run.folder))}"
            found.append(f"To declare these without training again, run `{command}`.")
    return found


def _unsound_epsilon(run: FinishedRun, config: Config) -> str:
    """Why the run has no epsilon that holds, and how to get one. Empty if it has one."""
    privacy = run.record.privacy
    if not privacy:
        return (
            "has no epsilon, so its model may give its people away. Train a private config, such "
            "as posts/dp, or give --privacy.epsilon."
        )
    if mechanism_of(config).is_users_own:
        return f"its epsilon is the claim of {config.privacy.mechanism}, which nothing has checked."
    causes, options, further = [], [], []
    if privacy.noise != "secure":
        causes.append("its epsilon is simulated: whoever knows the seed can undo its seeded noise")
        options.append("--privacy.noise secure")
    if getattr(privacy, "rests_on_partition", False):
        causes.append("its epsilon holds only if the partition is public")
        if config.data.partition != "keyed":
            options.append("--data.partition keyed")
        if drops_duplicates(config):
            options.append("--data.duplicates keep")
        # No option mends these: the survey or its schema has to change.
        further = [
            warning
            for warning in privacy.warnings
            if warning.startswith(PUBLIC_PARTITION) and "Give --" not in warning
        ]
    if not causes:
        return ""
    remedy = [f"Train again from its {CONFIG} with {' '.join(options)}."] if options else []
    return " ".join([f"{', and '.join(causes)}.", *remedy, *further])


def export_files(
    run: FinishedRun, config: Config, facts: PublicFacts, guarantee: bool, own: Path | None = None
) -> dict[str, bytes]:
    """Return an export's files by name.

    With a `guarantee`, they are made from the releases, the ledger, the config and the `facts`
    alone.
    """
    record = run.record
    content, needs = minimal_config(config)
    sizes = _decision_sizes(facts)
    decisions = {} if guarantee else decisions_of(run, own)
    # A private run with none of its own, such as a coordinator's, would miss a rare class too.
    is_from_releases = guarantee or bool(record.released and not decisions)
    if is_from_releases:
        decisions = _released_decisions(run, config, facts)
        sizes = {name: size for name, size in sizes.items() if name in decisions}
    manifest = Manifest(
        task=config.task,
        kind=("alone" if config.sites.model == "alone" else "personal") if own else "joint",
        guarantee=guarantee,
        classes=list(facts.classes),
        at_risk=list(facts.at_risk),
        decisions=list(sizes),
        needs=needs,
        bounded_only=hides_unbounded(config),
        survey=getattr(record, "own_survey", None),
        checksummed=True,
        needs_decisions=is_from_releases,
    )
    privacy = record.privacy.model_dump(exclude_unset=True) if record.privacy else {}
    ledger = mechanism_of(config).public_ledger(privacy) if guarantee else None
    warnings = [] if guarantee else record.data.warnings
    is_seeded = record.noise not in (None, "secure")
    texts = {
        MANIFEST: manifest.model_dump_json(indent=2) + "\n",
        CONFIG: yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
        LEDGER: json.dumps({"format": 1, "privacy": ledger}, indent=2) + "\n",
        CARD: model_card(
            config, manifest, ledger, facts, record.data.synthetic, warnings, is_seeded
        ),
    }
    for number, schema in enumerate(facts.schemas, 1):
        declared = schema.model_copy(update={"public": guarantee or schema.public})
        texts[f"{SCHEMAS}/{number:03d}.yaml"] = dump_schema(declared)
    if config.features.kind == "markers":
        stored = run.folder / MARKERS
        markers = load_markers(str(stored) if stored.is_file() else config.features.markers)
        texts[MARKERS] = dump_document(markers)
    if (pretrained := read_record(run.folder)) != OLDER:
        texts[PRETRAINED] = pretrained.model_dump_json(indent=2) + "\n"
    weights = model_bytes(own or run.folder, decision_tensors(decisions, sizes))
    return {name: text.encode() for name, text in texts.items()} | {MODEL: weights}


def _released_decisions(
    run: FinishedRun, config: Config, facts: PublicFacts
) -> dict[str, Decision]:
    """Decide each outcome from the class shares that the run released, if it released any."""
    if not (released := run.record.released):
        return {}
    if facts.classes:
        at_risk = list(map(list(facts.classes).index, facts.at_risk))
        groups = [([LABEL], len(facts.classes), at_risk)]
    else:
        left_out = as_list(config.data.left_out)  # Nothing was released of its outcomes.
        groups = [
            (
                [one.name for one in group if any(o.survey.name not in left_out for o in group)],
                len(group[0].answers),
                list(group[0].at_risk),
            )
            for group in Classes.of(facts.schemas, config).groups
        ]
    if groups and sum(size for _, size, _ in groups) != len(released.shift):
        raise InputError(f"{run.folder / RESULT}: damaged (released). Restore it, or run again.")
    decisions: dict[str, Decision] = {}
    start = 0
    for names, size, at_risk in groups:
        own, start = slice(start, start + size), start + size
        decisions |= dict.fromkeys(
            names, released_decision(released, own, config.decision, at_risk)
        )
    return decisions


def _decision_sizes(facts: PublicFacts) -> dict[str, int]:
    """Each decision that the model could have, and its number of classes."""
    topics = [topic for schema in facts.schemas for topic in Survey(schema, "", []).topics]
    outcomes = {LABEL: facts.classes} | {topic.name: topic.answers for topic in topics}
    return {name: len(classes) for name, classes in outcomes.items() if classes}
