"""Read new files of posts for a stored model, and decide which class each of their labels means."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fedmental.config.settings import as_list
from fedmental.data.corpus import Notes, Source, User
from fedmental.data.labels import _at_risk, _listed, label_text
from fedmental.data.posts.leakage import leakage_warnings
from fedmental.data.posts.loading import _users, load_unlabelled, merged_by_id, read_sources
from fedmental.errors import InputError
from fedmental.features.examples import Outcome
from fedmental.features.posts import make_examples
from fedmental.metrics.answering import predict_examples
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import POSTS_TEST
from fedmental.runs.evaluation import recall_by_label
from fedmental.runs.folder import LABEL
from fedmental.runs.people import user_as_person
from fedmental.runs.predictions import user_columns
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.exports.card import NO_SHARES
from fedmental.tools.inference.held_out import HeldOut
from fedmental.training.own_scores import has_own_test_step, logged_in_test
from fedmental.training.trainers import ignore

_CSSRS = {"supportive", "indicator", "ideation", "behavior", "attempt"}


class PostsReader:
    """Reads posts for a model. `is_told` says that `data.at_risk` was given for these files."""

    score_names: Sequence[str] = POSTS_TEST
    new_schemas = ()
    first_posts: int | None = None
    """The model is shown only so many of each labelled user's earliest posts."""

    def __init__(self, stored: StoredModel, is_told: bool) -> None:
        if stored.threshold is not None and not stored.at_risk:
            raise InputError(
                f"--threshold: {stored.folder} does not know which class is at risk. Leave it out, "
                "or train again with --data.at_risk."
            )
        self.stored, self.notes, self._is_told = stored, Notes(), is_told
        self.undecided = {} if stored.is_decided(LABEL, stored.at_risk_numbers) else {"": NO_SHARES}
        self.found: dict[str, Any] = {"classes": stored.classes, "at_risk": stored.at_risk}

    def read(self, paths: list[str]) -> Iterable[Source]:
        """Read each file, without its labels."""
        return read_sources(replace(self.stored.config.data, path=paths), Notes(), False).values()

    def unlabelled(self, paths: list[str]) -> list[dict[str, Any]]:
        """Return `predict`'s row for each user."""
        users, notes = load_unlabelled(replace(self.stored.config.data, path=paths))
        notes.log()
        blank = {"prediction": ""} if self.undecided else {}
        return [
            {"id": user.id, **answer, **blank, **({"file": user.source} if len(paths) > 1 else {})}
            for user, answer in zip(users, user_columns(self._answer(users)), strict=True)
        ]

    def labelled(self, paths: list[str], held_out: HeldOut) -> list[Predictions]:
        """Predict the users whom the model has not learnt from."""
        people = {f"{user.source}:{user.id}": user for user in self._labelled_users(paths)}
        for name in dict.fromkeys(user.source for user in people.values()):
            held_out.look_in({k: user_as_person(u) for k, u in people.items() if u.source == name})
        people = {key: user for key, user in people.items() if key not in held_out.sides}
        held_out.require_somebody(users := list(people.values()))
        if count := self.first_posts:  # Only now, since people are recognised by all their posts.
            shorter = sum(len(user.posts) < count for user in users)
            order = "time order" if any(user.times for user in users) else "the file's order"
            note = f"Posts read of each user: the first {count:,}, in {order}."
            note += f" Users with fewer: {shorter:,}."
            self.found |= {"first_posts": count, "notes": [note]}
            users = [replace(u, posts=u.posts[:count], times=u.times[:count]) for u in users]
        own = self._answer(users, True).with_columns(
            person=list(people), group=[u.group for u in users]
        )
        self.found["label_classes"] = dict(sorted({(user.level, user.label) for user in users}))
        self.found["recall_by_label"] = None if self.undecided else recall_by_label(own, users)
        return [own]

    def _answer(self, users: Sequence[User], is_labelled: bool = False) -> Predictions:
        stored, config = self.stored, self.stored.config
        examples = make_examples(users, stored.classes, config)
        model = stored.model(examples.inputs.model_arguments | {"num_classes": len(stored.classes)})
        outcome = Outcome("", stored.classes, stored.at_risk_numbers)
        decisions = {"": stored.decision(LABEL, outcome.at_risk, len(stored.classes))}
        if is_labelled and has_own_test_step(model):
            rows = {"": list(range(len(users)))}
            self.found["own"] = logged_in_test(model, examples, rows, ignore, config.trainer)
        return predict_examples(model, examples, [outcome], config, decisions)[0]

    def _labelled_users(self, paths: list[str]) -> list[User]:
        """Read files as for training, except that the classes are the model's."""
        stored, notes = self.stored, self.notes
        settings = replace(stored.config.data, path=paths, split_keys=None)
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
            class_of = _map_labels(stored, name, source, levels, self._is_told)
            users += [replace(user, label=class_of[user.level]) for user in own]
        if settings.same_people:
            users.sort(key=lambda user: (user.id, user.source))
            _, users = merged_by_id(users, users, settings, notes)
        if len({user.label for user in users}) > 1:
            notes.warnings.extend(leakage_warnings(users))
        notes.log()
        return users


def _map_labels(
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
    seen = set(stored.run.record.recall_by_label or ()) if stored.run else set()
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
