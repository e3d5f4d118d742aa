"""`fedmental evaluate`: score a run or an export on another labelled file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import PathLike, as_list
from fedmental.data.corpus import Corpus, Notes, Source
from fedmental.data.labels import _at_risk, _listed, label_text
from fedmental.data.partition import FEWEST, count_classes
from fedmental.data.posts.leakage import leakage_warnings
from fedmental.data.posts.loading import _users, read_sources
from fedmental.data.surveys.loading import with_usable_keys
from fedmental.errors import InputError
from fedmental.exports.loading import is_given, open_model
from fedmental.exports.predict import answer_samples, classify_users, read_respondents
from fedmental.metrics.predictions import commonest
from fedmental.runs.evaluation import posts_scores, recall_by_label, survey_scores
from fedmental.runs.folder import CONFIG, LABEL
from fedmental.runs.stored_model import StoredModel

_CSSRS = {"supportive", "indicator", "ideation", "behavior", "attempt"}


def map_labels(
    stored: StoredModel, name: str, source: Source, levels: set[str], told: bool
) -> dict[str, str]:
    """Map each label of a new file to one of the model's classes.

    `told` says that `data.at_risk` was given for this file. Raises InputError rather than guess.
    """
    classes = set(stored.classes)
    stated = {label_text(label) for label in as_list(stored.config.data.at_risk)}
    told = told and bool(stated)
    if levels <= classes and not told:
        return {level: level for level in levels}
    if len(classes) != 2 or len(stored.at_risk) != 1:
        cause = "--data.at_risk needs a model with two classes, one of them at risk"
        if not told:
            cause = f"the labels {_listed(levels - classes)} are not the model's"
        raise InputError(
            f"{name}: {cause}. Use its classes ({_listed(classes)}) as labels, or leave people "
            "out with --data.exclude_labels."
        )
    if told and not stated <= levels:
        raise InputError(
            f"{name}: no user has the label {_listed(stated - levels)} given in --data.at_risk. "
            f"Choose from: {_listed(levels)}."
        )
    risks: dict[str, bool | None] = {level: level in stated for level in levels}
    if not told:
        risks = {level: _risk(stored, source, level, levels, stated) for level in levels}
    unclear = {level for level, risk in risks.items() if risk is None}
    if unclear:
        raise InputError(
            f"{name}: cannot tell which of the model's classes ({_listed(classes)}) is meant by "
            f"{_listed(unclear)}. Name all of this file's at-risk labels with --data.at_risk, or "
            "leave people out with --data.exclude_labels."
        )
    (risky,) = stored.at_risk
    (other,) = classes - {risky}
    return {level: risky if risk else other for level, risk in risks.items()}


def _risk(
    stored: StoredModel, source: Source, level: str, levels: set[str], stated: set[str]
) -> bool | None:
    """Whether a label means at risk, or None if that would be a guess.

    `stated` has the labels that the run was told are at risk.
    """
    usual = _usual_risk(source, level, levels)
    if level in stored.classes:
        # A run on 1 and 2 and a file of 0 and 1 share a name, and mean opposites by it.
        named = level in stored.at_risk
        return named if usual in (None, named) else None
    if level in stated:
        return True
    if stated <= set(stored.classes):
        return usual
    # The run merged levels by a line of its own, which the usual meanings must not overrule.
    seen = set(stored.run.result.get("recall_by_label", ())) if stored.run else set()
    if level in _CSSRS and stated & _CSSRS:
        return False
    if level in seen and (levels & stated or not usual):
        return False
    same_scale = level in seen or levels & stated or all(map(str.isdigit, stated | {level}))
    return None if usual and same_scale else usual


def _usual_risk(source: Source, level: str, levels: set[str]) -> bool | None:
    found = _at_risk(source, {level}, set())
    if found is not None:
        return bool(found)
    denied = {one: re.sub(r"^(not|non|no)[ _-]?", "", one) for one in levels}
    for negative, positive in denied.items():
        if negative != positive and {negative, positive} == levels:
            return level == positive
    return None


_FROM_TRAINING = "the commonest training answer"
_FROM_THIS_FILE = "the commonest answer in this file, since the training people's is not stored"
_UNUSED = "path train_samples validation_samples test_samples folds fold left_out split_keys"


def evaluate(
    run: PathLike,
    path: PathLike,
    overrides: Overrides = (),
    *,
    threshold: float | None = None,
    site: str | None = None,
) -> dict[str, Any]:
    """Score everybody in `path`. The keys are those of `result.json`.

    `overrides` can name other columns. `threshold` flags those whose at-risk probability is
    above it. `constant_from` says which answer `constant` always gives. `site` takes
    that site's own model.
    """
    given = as_arguments(overrides)
    stored = open_model(run, given, threshold, site)
    warnings = [
        f"--data.{name} does nothing here: everybody in the file is scored."
        for name in _UNUSED.split()
        if is_given(f"data.{name}", given)
    ]
    if stored.config.task == "surveys":
        scores, notes, checksum = _score_survey(stored, path, warnings)
    else:
        scores, notes, checksum = _score_posts(stored, path, given)
    if _is_own_data(stored, path, checksum):
        warnings.append(
            "This is the run's own data, so the model has been trained on many of these people "
            "and the scores are too good. Its held-out scores are in result.json."
        )
    for outcome, counts in scores["class_counts"].items():
        warnings += _too_few(counts["test"], outcome)
    Notes(warnings=warnings).log()
    data = {"dropped": dict(notes.dropped), "warnings": [*notes.warnings, *warnings]}
    return {"format": 1, "task": stored.config.task, "threshold": threshold, **scores, "data": data}


def _score_posts(
    stored: StoredModel, path: PathLike, given: list[str]
) -> tuple[dict[str, Any], Notes, str]:
    corpus = _read_posts(stored, path, given)
    corpus.notes.log()
    classes = stored.classes
    labels = [classes.index(user.label) for user in corpus.users]
    predictions = classify_users(stored, corpus.users).with_columns(truth=labels)
    counts = count_classes({"test": [user.label for user in corpus.users]}, classes)
    training = _training_counts(stored, LABEL)
    guess = commonest(training or counts["test"], sorted(classes))
    scores = {
        "counts": {"test": len(labels)},
        "class_counts": {LABEL: counts},
        "classes": classes,
        "at_risk": stored.at_risk,
        "label_classes": dict(sorted({(user.level, user.label) for user in corpus.users})),
        **posts_scores(predictions, guess),
        "constant_from": _FROM_TRAINING if training else _FROM_THIS_FILE,
        "recall_by_label": recall_by_label(predictions, corpus.users),
    }
    return scores, corpus.notes, corpus.checksum


def _read_posts(stored: StoredModel, path: PathLike, given: list[str]) -> Corpus:
    """Read a file as for training, except that the classes are the model's."""
    settings = replace(stored.config.data, path=str(path), split_keys=None)
    notes = Notes()
    sources = read_sources(settings, notes, labelled=True)
    ((name, source),) = sources.items()
    everybody = _users(sources, settings, notes, labelled=True)
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    users = [user for user in everybody if user.level not in excluded]
    notes.drop("users with an excluded label", len(everybody) - len(users))
    if not users:
        raise InputError(f"{path}: every user has an excluded label. Change --data.exclude_labels.")
    levels = {user.level for user in users}
    class_of = map_labels(stored, name, source, levels, is_given("data.at_risk", given))
    users = [replace(user, label=class_of[user.level]) for user in users]
    users.sort(key=lambda user: user.id)
    if len(set(class_of.values())) > 1:
        notes.warnings.extend(leakage_warnings(users))
    return Corpus(tuple(users), tuple(stored.classes), tuple(stored.at_risk), {}, notes, False)


def _score_survey(
    stored: StoredModel, path: PathLike, warnings: list[str]
) -> tuple[dict[str, Any], Notes, str]:
    loaded = read_respondents(stored, path)
    (survey,) = with_usable_keys(list(loaded.surveys))
    duplicates = len(survey.respondents) - len(survey.counted)
    if duplicates:
        warnings.append(f"{duplicates} rows whose answers duplicate another row's are left out.")
    samples = list(survey.samples(survey.counted))
    if not samples:
        raise InputError(
            f"{path}: nobody has answered an outcome, so there is nothing to score. Add those "
            "columns, or use `fedmental predict`."
        )
    predictions = {one.outcome: one for one in answer_samples(stored, samples, labelled=True)}
    constant = []
    class_counts = {}
    by_outcome = {}
    origins = set()
    for topic in survey.topics:
        own = predictions.get(topic.name)
        if own is None:
            warnings.append(f"Nobody has answered {topic.name}, so it is not scored.")
            continue
        truths = [topic.answers[label] for label in own.columns["truth"]]
        counts = count_classes({"test": truths}, topic.answers)
        # A private run counted randomised answers.
        is_private = stored.run is not None and stored.run.result["privacy"]
        training = {} if is_private else _training_counts(stored, topic.name)
        origins.add(_FROM_TRAINING if training else _FROM_THIS_FILE)
        guess = commonest(training or counts["test"], topic.answers)
        constant.append(own.baseline(guess))
        class_counts[topic.name] = counts
        by_outcome[topic.name] = {"samples": len(own), **survey_scores([own], constant[-1:])}
    scores = {
        "counts": {"test": len(samples)},
        "class_counts": class_counts,
        **survey_scores(list(predictions.values()), constant),
        "constant_from": "; or ".join(sorted(origins, reverse=True)),
        "by_outcome": by_outcome,
    }
    return scores, loaded.notes, replace(loaded, surveys=(survey,)).checksum


def _training_counts(stored: StoredModel, outcome: str) -> dict[str, int]:
    """Return an outcome's class counts in training, if they were stored.

    An export, a coordinator's run, a run of format 1 and a survey that was left out have none.
    """
    result = stored.run.result if stored.run else {}
    counts = result.get("class_counts", {}).get(outcome, {}).get("train", {})
    return counts if any(counts.values()) else {}


def _is_own_data(stored: StoredModel, path: PathLike, checksum: str) -> bool:
    if stored.run is None:
        return False
    if checksum == stored.run.result.get("data", {}).get("checksum"):
        return True
    trained_on = as_list(load_config(stored.folder / CONFIG).data.path)
    return Path(path).expanduser().resolve() in [Path(one).resolve() for one in trained_on]


def _too_few(counts: Mapping[str, int], outcome: str) -> list[str]:
    rarest = min(counts, key=counts.__getitem__)
    if counts[rarest] >= FEWEST:
        return []
    which = f"the class {rarest!r}" if outcome == LABEL else f"{rarest!r} to {outcome}"
    return [
        f"Too few: the file has {counts[rarest]} people with {which}, so scores that involve it "
        f"mean little. Use a file with at least {FEWEST}."
    ]
