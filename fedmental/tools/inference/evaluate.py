"""`fedmental evaluate`: score a run or an export on another labelled file."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import DataSettings, PathLike, Paths, as_list
from fedmental.data.corpus import Corpus, Notes
from fedmental.data.files import as_paths
from fedmental.data.labels import label_text
from fedmental.data.partition import FEWEST, count_classes
from fedmental.data.posts.leakage import leakage_warnings
from fedmental.data.posts.loading import _users, merged_by_id, read_sources
from fedmental.data.surveys.leakage import give_away_warnings
from fedmental.data.surveys.loading import as_counted, with_people, with_usable_keys
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample, Survey, Surveys
from fedmental.errors import InputError
from fedmental.metrics.groups import banded, calibration_of, group_rows
from fedmental.metrics.predictions import Predictions, commonest, concatenate, pool_shared
from fedmental.metrics.withholding import withheld_parts
from fedmental.runs.evaluation import posts_scores, recall_by_label, survey_scores, withhold
from fedmental.runs.folder import CONFIG, LABEL
from fedmental.runs.people import user_as_person
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.inference.held_out import HeldOut
from fedmental.tools.inference.label_classes import map_labels
from fedmental.tools.inference.loading import is_given, open_model
from fedmental.tools.inference.predict import classify_users
from fedmental.tools.inference.questionnaires import decision_name
from fedmental.tools.inference.respondents import SurveyModel

_FROM_TRAINING = "the commonest training answer"
_FROM_THIS_FILE = "the commonest answer in this file, since the training people's is not stored"
_UNUSED = "path train_samples validation_samples test_samples folds fold left_out split_keys"


@dataclass
class Labelled:
    """A model's predictions for the people of some labelled files, and their `scores`.

    The predictions have the columns `person` and `group`. `decision_names` has the name under which
    each outcome's decision is stored. `new_schemas` are of surveys that the model has not learnt.
    """

    outcomes: list[Predictions]
    scores: dict[str, Any]
    notes: Notes
    decision_names: dict[str, str]
    new_schemas: list[Schema] = field(default_factory=list)


def evaluate(
    run: PathLike,
    path: Paths,
    overrides: Overrides = (),
    *,
    threshold: float | None = None,
    site: str | None = None,
    by: Sequence[str] | str = (),
) -> dict[str, Any]:
    """Score the people in `path`. The keys are those of `result.json`, and `calibration`.

    A run's training and validation people are not scored, and `left_out` counts them.
    `overrides` can name other columns. `threshold` flags those whose at-risk probability is
    above it. `constant_from` says which answer `constant` always gives. `site` takes
    that site's own model. `by` names columns, whose groups are scored apart in `by_group`.
    """
    given = as_arguments(overrides)
    stored = open_model(run, given, threshold, site)
    warnings = [
        f"--data.{name} does nothing here: the file is not split."
        for name in _UNUSED.split()
        if is_given(f"data.{name}", given)
    ]
    found = labelled_people(stored, path, given)
    hidden = withheld_parts(
        (person, "", one.outcome.partition("/")[0], one.outcome)
        for one in found.outcomes
        for person in one.people.tolist()
    )
    # With one outcome, the total is that outcome's, and is what was asked for.
    hidden = hidden if len(found.outcomes) > 1 else {"outcome": set()}
    shown = [one for one in found.outcomes if one.outcome not in hidden["outcome"]]
    scores = withhold(found.scores, hidden) | {"calibration": calibration_scores(shown)}
    columns = [*([by] if isinstance(by, str) else by), *as_list(stored.config.data.group_column)]
    if columns:
        scores["by_group"] = {name: _by_group(stored, path, given, name) for name in columns}
    for outcome, counts in scores["class_counts"].items():
        warnings += [] if outcome in hidden["outcome"] else _too_few(counts["test"], outcome)
    Notes(warnings=warnings).log()
    scores["data"]["warnings"] += warnings
    return {"format": 1, "task": stored.config.task, "threshold": threshold, **scores}


def labelled_people(
    stored: StoredModel, path: Paths, given: list[str], is_quiet: bool = False
) -> Labelled:
    """Read labelled files, and predict the people whom the model has not learnt from.

    `is_quiet` is for a second reading.
    """
    level = logging.root.manager.disable
    logging.disable(logging.WARNING if is_quiet else level)
    try:
        held_out = HeldOut(stored, paths := as_paths(path))
        stored = _by_site(stored, paths)
        if stored.config.task == "surveys":
            found = _labelled_respondents(stored, paths, held_out)
        else:
            found = _labelled_users(stored, paths, given, held_out)
        Notes(Counter(held_out.dropped)).log()
    finally:
        logging.disable(level)
    dropped = dict(found.notes.dropped) | held_out.dropped
    found.scores |= {
        "people": len({person for one in found.outcomes for person in one.people.tolist()}),
        "left_out": held_out.counts,
        "notes": held_out.notes,
        "data": {"dropped": dropped, "warnings": list(found.notes.warnings)},
    }
    return found


def _by_site(stored: StoredModel, paths: list[str]) -> StoredModel:
    """Read the run's site column, if its sites numbered their own people and the file has it."""
    if stored.run is None:
        return stored
    own, data = load_config(stored.folder / CONFIG).data, stored.config.data
    if data.site_column or not (own.site_column and own.same_people is False):
        return stored
    data = replace(data, site_column=own.site_column)
    sited = replace(stored, config=replace(stored.config, data=data))
    try:
        if stored.config.task == "surveys":
            list(SurveyModel(sited).read(paths))
        else:
            read_sources(replace(data, path=paths), Notes(), labelled=False)
    except InputError:
        return stored
    return sited


def calibration_scores(outcomes: Sequence[Predictions]) -> dict[str, Any]:
    """Compare the predicted risks with the prevalence, for each outcome's targets."""
    return {
        target.name: calibration_of(outcome, target)
        for outcome in outcomes
        if outcome.has_probabilities
        for target in outcome.targets
    }


def _by_group(
    stored: StoredModel, path: Paths, given: list[str], column: str
) -> list[dict[str, Any]]:
    config = replace(stored.config, data=replace(stored.config.data, group_column=column))
    try:
        found = labelled_people(replace(stored, config=config), path, given, is_quiet=True)
    except InputError as error:
        raise InputError(str(error).replace("--data.group_column", "--by")) from error
    outcomes = pool_shared(found.outcomes)
    groups = [group for one in outcomes for group in one.columns["group"].tolist()]
    band = banded(groups, [person for one in outcomes for person in one.people.tolist()])
    return group_rows(
        [one.with_columns(group=[band[g] for g in one.columns["group"]]) for one in outcomes]
    )


def _labelled_users(
    stored: StoredModel, paths: list[str], given: list[str], held_out: HeldOut
) -> Labelled:
    corpus = _read_posts(stored, paths, given)
    corpus.notes.log()
    people = {f"{user.source}:{user.id}": user for user in corpus.users}
    for source in dict.fromkeys(user.source for user in corpus.users):
        held_out.look_in({k: user_as_person(u) for k, u in people.items() if u.source == source})
    people = {key: user for key, user in people.items() if key not in held_out.sides}
    classes, users = stored.classes, list(people.values())
    held_out.require_somebody(users)
    predictions = classify_users(stored, users).with_columns(
        truth=[classes.index(user.label) for user in users],
        person=list(people),
        group=[user.group for user in users],
    )
    counts = count_classes({"test": [user.label for user in users]}, classes)
    training = _training_counts(stored, LABEL)
    guess = commonest(training or counts["test"], sorted(classes))
    scores = {
        "counts": {"test": len(users)},
        "class_counts": {LABEL: counts},
        "classes": classes,
        "at_risk": stored.at_risk,
        "label_classes": dict(sorted({(user.level, user.label) for user in users})),
        **posts_scores(predictions, guess),
        "constant_from": _FROM_TRAINING if training else _FROM_THIS_FILE,
        "recall_by_label": recall_by_label(predictions, users),
    }
    return Labelled([predictions], scores, corpus.notes, {"": LABEL})


def _read_posts(stored: StoredModel, paths: list[str], given: list[str]) -> Corpus:
    """Read files as for training, except that the classes are the model's."""
    settings = replace(stored.config.data, path=paths, split_keys=None)
    notes = Notes()
    sources = read_sources(settings, notes, labelled=True)
    everybody = _users(sources, settings, notes, labelled=True)
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    kept = [user for user in everybody if user.level not in excluded]
    notes.drop("users with an excluded label", len(everybody) - len(kept))
    if not kept:
        raise InputError(
            f"{paths[0]}: every user has an excluded label. Change --data.exclude_labels."
        )
    users = []
    for name, source in sources.items():
        own = sorted((user for user in kept if user.source == name), key=lambda user: user.id)
        levels = {user.level for user in own}
        class_of = map_labels(stored, name, source, levels, is_given("data.at_risk", given))
        users += [replace(user, label=class_of[user.level]) for user in own]
    if settings.same_people:
        users.sort(key=lambda user: (user.id, user.source))
        _, users = merged_by_id(users, users, settings, notes)
    if len({user.label for user in users}) > 1:
        notes.warnings.extend(leakage_warnings(users))
    return Corpus(tuple(users), tuple(stored.classes), tuple(stored.at_risk), {}, notes, False)


def _labelled_respondents(stored: StoredModel, paths: list[str], held_out: HeldOut) -> Labelled:
    model = SurveyModel(stored)
    found = Labelled([], {}, model.notes, {})
    tables = [loaded.surveys[0] for loaded in model.read(paths)]
    surveys = _as_people(tables, stored.config.data, model.notes)
    for survey in surveys:
        held_out.look_in_survey(survey)
    for survey in surveys:
        answered = _answered(survey, model.notes)
        if not (samples := [s for s in answered if s.respondent.person not in held_out.sides]):
            continue
        if model.is_new(survey):  # The run warned of those in its own surveys.
            leaks = give_away_warnings(Surveys((survey,), Notes(), False), stored.config.data)
            Notes(warnings=leaks).log()
            found.notes.warnings.extend(leaks)
        for own in model.answer(samples, labelled=True):
            people = [samples[row].respondent for row in own.columns["row"]]
            ids, groups = [one.person for one in people], [one.group for one in people]
            found.outcomes.append(own.with_columns(person=ids, group=groups))
        is_new = model.is_new(survey)
        found.decision_names |= {
            t.name: decision_name(t) if is_new else t.name for t in survey.topics
        }
        found.new_schemas += [survey.schema] * is_new
    held_out.require_somebody(found.outcomes)
    found.outcomes = concatenate(found.outcomes)
    found.scores = _survey_scores(stored, found.outcomes)
    if model.borrowed:
        found.scores["borrowed"] = model.borrowed
    return found


def _as_people(surveys: list[Survey], settings: DataSettings, notes: Notes) -> list[Survey]:
    """Decide who is one person, as a run does. Here several files can have one survey's name."""
    found = []
    for number, survey in enumerate(with_usable_keys(with_people(surveys, settings, notes)), 1):
        rows = [
            replace(one, person=f"{number}:{one.person}")
            if one.person.startswith(f"{survey.name}:")
            else one
            for one in as_counted(survey, settings, with_silent=False).respondents
        ]
        found.append(replace(survey, respondents=rows))
    return found


def _answered(survey: Survey, notes: Notes) -> list[Sample]:
    """Return the samples that can be scored, and warn of the rows and outcomes that cannot."""
    samples = list(survey.samples(survey.counted))
    if not samples:
        raise InputError(
            f"{survey.path}: nobody has answered an outcome, so there is nothing to score. Add "
            "those columns, or use `fedmental predict`."
        )
    answered = {sample.topic for sample in samples}
    warnings = [
        f"Nobody has answered {topic.name}, so it is not scored."
        for topic in survey.topics
        if topic not in answered
    ]
    if duplicates := len(survey.respondents) - len(survey.counted):
        warnings.append(f"{duplicates} rows whose answers duplicate another row's are left out.")
    Notes(warnings=warnings).log()
    notes.warnings.extend(warnings)
    return samples


def people_by_class(outcome: Predictions) -> dict[str, int]:
    """Count the people with each true class. Somebody whose rows differ counts in each."""
    truth = outcome.columns["truth"]
    return {name: outcome.count_people(truth == at) for at, name in enumerate(outcome.classes)}


def _survey_scores(stored: StoredModel, outcomes: list[Predictions]) -> dict[str, Any]:
    constant, class_counts, by_outcome, origins = [], {}, {}, set()
    for own in outcomes:
        counts = {"test": people_by_class(own)}
        # A private run counted randomised answers.
        is_private = stored.run is not None and stored.run.result["privacy"]
        training = {} if is_private else _training_counts(stored, own.outcome)
        origins.add(_FROM_TRAINING if training else _FROM_THIS_FILE)
        constant.append(own.baseline(commonest(training or counts["test"], own.classes)))
        class_counts[own.outcome] = counts
        by_outcome[own.outcome] = {"samples": len(own), **survey_scores([own], constant[-1:])}
    return {
        "counts": {"test": sum(len(set(one.people.tolist())) for one in outcomes)},
        "class_counts": class_counts,
        **survey_scores(outcomes, constant),
        "constant_from": "; or ".join(sorted(origins, reverse=True)),
        "by_outcome": by_outcome,
    }


def _training_counts(stored: StoredModel, outcome: str) -> dict[str, int]:
    """Return an outcome's class counts in training, if they were stored.

    An export, a coordinator's run, an older run and a survey that was left out have none.
    """
    result = stored.run.result if stored.run else {}
    counts = result.get("class_counts", {}).get(outcome, {}).get("train", {})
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
