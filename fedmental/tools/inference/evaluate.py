"""`fedmental evaluate`: score a run or an export on another labelled file."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.sections import require
from fedmental.config.settings import PathLike, Paths, as_list
from fedmental.data.corpus import Notes
from fedmental.data.files import as_paths
from fedmental.data.partition import FEWEST
from fedmental.errors import InputError
from fedmental.metrics.groups import banded, calibration_of, group_rows
from fedmental.metrics.predictions import (
    Predictions,
    commonest,
    concatenate,
    constant_baselines,
    pool_shared,
)
from fedmental.metrics.scores import RANKING, Scores, score
from fedmental.metrics.withholding import withheld_parts
from fedmental.runs.evaluation import withhold
from fedmental.runs.folder import CONFIG, LABEL
from fedmental.runs.pretrained import as_trained
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.inference.held_out import HeldOut
from fedmental.tools.inference.loading import is_given, open_model, reader_of, undecided_warnings
from fedmental.tools.inference.respondents import SurveyReader
from fedmental.tools.inference.users import PostsReader

_FROM_TRAINING = "the commonest training answer"
_FROM_THIS_FILE = "the commonest answer in this file, since the training people's is not stored"
_UNUSED = "path train_samples validation_samples test_samples folds fold left_out split_keys"


class Labelled(NamedTuple):
    """A model's predictions, with the columns `person` and `group`, and their `scores`."""

    outcomes: list[Predictions]
    scores: dict[str, Any]
    reader: PostsReader | SurveyReader


def evaluate(
    run: PathLike,
    path: Paths,
    overrides: Overrides = (),
    *,
    threshold: float | None = None,
    site: str | None = None,
    by: Sequence[str] | str = (),
    first_posts: int | None = None,
) -> dict[str, Any]:
    """Score the people in `path`. The keys are those of `result.json`, and `calibration`.

    A run's training and validation people are not scored, and `left_out` counts them.
    `overrides` can name other columns. `threshold` flags those whose at-risk probability is
    above it. `constant_from` says which answer `constant` always gives. `site` takes
    that site's own model. `by` names columns, whose groups are scored apart in `by_group`.
    `first_posts` shows the model only so many of each user's earliest posts, for early detection.
    Where the model has no operating point, the scores that need one are None.
    """
    given = as_arguments(overrides)
    stored = open_model(run, given, threshold, site)
    if first_posts is not None:
        is_count = isinstance(first_posts, Integral) and first_posts > 0
        require(is_count, "first_posts", first_posts, "a whole number above 0")
        require(stored.config.task == "posts", "first_posts", first_posts, "left out for surveys")
        first_posts = int(first_posts)
    paths = as_paths(path)
    warnings = [
        f"--data.{name} does nothing here: the file is not split."
        for name in _UNUSED.split()
        if is_given(f"data.{name}", given)
    ]
    found = labelled_people(stored, paths, given, first_posts=first_posts)
    hidden = withheld_parts(
        (person, "", one.outcome.partition("/")[0], one.outcome)
        for one in found.outcomes
        for person in one.people.tolist()
    )
    # With one outcome, the total is that outcome's, and is what was asked for.
    hidden = hidden if len(found.outcomes) > 1 else {"outcome": set()}
    shown = [one for one in found.outcomes if one.outcome not in hidden["outcome"]]
    scores = withhold(found.scores, hidden) | {"calibration": calibration_scores(shown)}
    own = scores.pop("own", {})  # What the module's own `test_step` logs.
    scores["test"] |= {name: own[name] for name in own if name not in scores["test"]}
    columns = [*([by] if isinstance(by, str) else by), *as_list(stored.config.data.group_column)]
    if columns:
        scores["by_group"] = {
            name: _by_group(stored, paths, given, name, first_posts) for name in columns
        }
    for outcome, counts in scores["class_counts"].items():
        warnings += [] if outcome in hidden["outcome"] else _too_few(counts["test"], outcome)
    warnings += undecided_warnings(found.reader)
    Notes(warnings=warnings).log()
    scores["data"]["warnings"] += warnings
    return {"format": 1, "task": stored.config.task, "threshold": threshold, **scores}


def labelled_people(
    stored: StoredModel,
    path: Paths,
    given: list[str],
    is_quiet: bool = False,
    first_posts: int | None = None,
) -> Labelled:
    """Read labelled files, and predict the people whom the model has not learnt from.

    `is_quiet` is for a second reading.
    """
    level = logging.root.manager.disable
    logging.disable(logging.WARNING if is_quiet else level)
    try:
        held_out = HeldOut(stored, paths := as_paths(path))
        reader = reader_of(_by_site(stored, paths), given)
        if isinstance(reader, PostsReader):
            reader.first_posts = first_posts
        with as_trained(stored.folder, stored.config):
            outcomes = concatenate(reader.labelled(paths, held_out))
        held_out.require_somebody(outcomes)
        Notes(Counter(held_out.dropped)).log()
    finally:
        logging.disable(level)
    notes = reader.notes
    scores = _scores(stored, outcomes, reader) | reader.found
    scores |= {
        "people": len({person for one in outcomes for person in one.people.tolist()}),
        "left_out": held_out.counts,
        "notes": held_out.notes + scores.get("notes", []),
        "data": {"dropped": dict(notes.dropped) | held_out.dropped, "warnings": [*notes.warnings]},
    }
    return Labelled(outcomes, scores, reader)


def _by_site(stored: StoredModel, paths: list[str]) -> StoredModel:
    """Read the run's site column, if its sites numbered their own people and the file has it."""
    if stored.run is None:
        return stored
    own, data = load_config(stored.folder / CONFIG).data, stored.config.data
    if data.site_column or not (own.site_column and own.same_people is False):
        return stored
    sited = _reading(stored, site_column=own.site_column)
    try:
        list(reader_of(sited).read(paths))
    except InputError:
        return stored
    return sited


def _reading(stored: StoredModel, **columns: Any) -> StoredModel:
    data = replace(stored.config.data, **columns)
    return replace(stored, config=replace(stored.config, data=data))


def calibration_scores(outcomes: Sequence[Predictions]) -> dict[str, Any]:
    """Compare the predicted risks with the prevalence, for each outcome's targets."""
    return {
        target.name: calibration_of(outcome, target)
        for outcome in outcomes
        if outcome.has_probabilities
        for target in outcome.targets
    }


def _by_group(
    stored: StoredModel, path: Paths, given: list[str], column: str, first_posts: int | None
) -> list[dict[str, Any]]:
    try:
        grouped = _reading(stored, group_column=column)
        found = labelled_people(grouped, path, given, is_quiet=True, first_posts=first_posts)
    except InputError as error:
        raise InputError(str(error).replace("--data.group_column", "--by")) from error
    outcomes = pool_shared(found.outcomes)
    groups = [group for one in outcomes for group in one.columns["group"].tolist()]
    band = banded(groups, [person for one in outcomes for person in one.people.tolist()])
    rows = group_rows(
        [one.with_columns(group=[band[g] for g in one.columns["group"]]) for one in outcomes]
    )
    undecided = {t.name for o in outcomes if o.outcome in found.reader.undecided for t in o.targets}
    for row in rows:
        if row["target"] in undecided:
            row.update(dict.fromkeys(row.keys() & {"sensitivity", "specificity"}))
    return rows


def people_by_class(outcome: Predictions) -> dict[str, int]:
    """Count the people with each true class. Somebody whose rows differ counts in each."""
    truth = outcome.columns["truth"]
    return {name: outcome.count_people(truth == at) for at, name in enumerate(outcome.classes)}


def _scores(
    stored: StoredModel, outcomes: list[Predictions], reader: PostsReader | SurveyReader
) -> dict[str, Any]:
    """Score the outcomes beside their constant answers, together and, if named, one by one."""

    def scored(parts: list[Predictions]) -> Scores:
        scores = score(parts, reader.score_names)
        if any(one.outcome in reader.undecided for one in parts):
            return {name: scores[name] if name in RANKING else None for name in scores}
        return scores

    known, class_counts, by_outcome, origins = [], {}, {}, set()
    for own in outcomes:
        counts, training = people_by_class(own), _training_counts(stored, own.outcome)
        origins.add(_FROM_TRAINING if training else _FROM_THIS_FILE)
        in_order = own.classes if own.outcome else sorted(own.classes)  # As a run breaks a tie.
        guess = own.baseline(commonest(training or counts, in_order))
        known.append(training or counts)
        class_counts[own.outcome or LABEL] = {"test": counts}
        if own.outcome:
            scores = {"test": scored([own]), "constant": score([guess], reader.score_names)}
            by_outcome[own.outcome] = {"samples": len(own), **scores}
    constant = constant_baselines(outcomes, known) if by_outcome else [guess]
    return {
        "counts": {"test": sum(one.count_people() for one in outcomes)},
        "class_counts": class_counts,
        "test": scored(outcomes),
        "constant": score(constant, reader.score_names),
        "constant_from": "; or ".join(sorted(origins, reverse=True)),
        **({"by_outcome": by_outcome} if by_outcome else {}),
    }


def _training_counts(stored: StoredModel, outcome: str) -> dict[str, int]:
    """Return an outcome's true class counts in training, if they were stored.

    An export, a coordinator's run, an older run and a survey that was left out have none. A private
    survey run counted randomised answers.
    """
    if not stored.run or (outcome and stored.run.record.privacy):
        return {}
    counts = stored.run.record.people_by_class(outcome or LABEL, "train")
    return counts if any(counts.values()) else {}


def _too_few(counts: Mapping[str, int], outcome: str) -> list[str]:
    rarest = min(counts, key=counts.__getitem__)
    if counts[rarest] >= FEWEST:
        return []
    which = f"the class {rarest!r}" if outcome == LABEL else f"{rarest!r} to {outcome}"
    return [
        f"Too few: the file has {counts[rarest]} people with {which}, so scores that involve it "
        f"mean little. Use a file with at least {FEWEST}."
    ]
