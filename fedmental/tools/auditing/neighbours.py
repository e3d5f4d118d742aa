"""Compare a private run's releases, before noise, between files that differ in one person."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fedmental.config.settings import Config
from fedmental.data.corpus import User
from fedmental.data.posts.partition import split_users
from fedmental.data.surveys.partition import Home, split_respondents
from fedmental.errors import InputError, TrainingError
from fedmental.features.examples import Examples
from fedmental.features.posts import user_featuriser
from fedmental.features.prepared import SIDES, load, split_surveys
from fedmental.features.surveys import person_clients
from fedmental.privacy.mechanism import mechanism_of
from fedmental.tools.auditing.changes import respondent_changes, user_changes
from fedmental.tools.auditing.neighbour_files import Change, Person, PostsCopy, SurveysCopy
from fedmental.tools.auditing.neighbour_releases import (
    Release,
    affected_first,
    cohort_ratio,
    first_and_last_releases,
    move,
)
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.training.synthetic import held_at, survey_models


@dataclass(frozen=True)
class _File:
    """One copy, as read and split.

    `people` holds each training person's data, in the order of training. An unchanged copy must
    have the run's `layout`, and a changed one its `classes`, which are public.
    """

    config: Config
    records: Any
    split: Any
    people: dict[Any, Any]
    layout: object
    classes: Sequence[str] = ()


Model = tuple[Callable[[_File, list[Any], Any], Examples], list[Release], float]
"""How a model featurises a cohort of a file, given who changed; its releases; its clip norm."""


class Neighbours:
    """The files that differ from a run's own in one person. A subclass reads its format."""

    _copier: Any = SurveysCopy

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self.records: Any = load(config)
        self._copy = self._copier(config.data, self.records, folder)
        own, self._original = self._split(self.records, config), self._read(None)
        if own.layout != self._original.layout:
            raise InputError(
                f"{', '.join(self._copy.files)}: an unchanged copy is split differently, so "
                "sensitivity cannot be measured. Save the data as CSV tables, and give those as "
                "--data.path."
            )
        # The people in a cohort, and the rounds before the last. Training an encoder is slow.
        self._cohort, self._first = (6, 1) if config.features.kind == "tokens" else (24, 2)
        self._models = self._plan(own)

    def changes(self) -> list[Change]:
        """Return the few that an audit tries."""
        raise NotImplementedError

    def ratio(self, change: Change) -> float | None:
        """The largest move over the assumed one, or None if no run accepts the changed file."""
        try:
            changed = self._read(change)
        except InputError:
            return None
        return self._compare(changed, change) if changed.classes == self._original.classes else None

    def _compare(self, changed: _File, change: Change) -> float | None:
        old, new, person = self._original.people, changed.people, self._named(change.person)
        chosen = affected_first(old, new, person, self._cohort)
        cohorts = [
            (file, [one for one in file.people if one in chosen])
            for file in (self._original, changed)
        ]
        # Denominators and noise are sized by the number of training people.
        removed = not change.times and person in old and person not in new
        miscounted = abs(len(new) - len(old) + removed)
        ratios = [1.0 + miscounted if miscounted else 0.0]
        for featurise, releases, norm in self._models:
            before, after = ((featurise(file, names, person), names) for file, names in cohorts)
            try:
                ratios += [
                    cohort_ratio(release, person, before, after, norm) for release in releases
                ]
            except TrainingError:  # The round fails, and releases nothing.
                return None
        return max(ratios)

    def _releases(self, task: Any, config: Config) -> list[Release]:
        return first_and_last_releases(task, config, self._first, self._cohort)

    def _read(self, change: Change | None) -> _File:
        return self._copy.read(change, self._config, lambda own: self._split(load(own), own))

    def _split(self, records: Any, config: Config, /) -> _File:
        raise NotImplementedError

    def _plan(self, own: _File) -> list[Model]:
        return []

    def _named(self, person: Person) -> Any:
        """Return the person's key in a file's `people`."""
        return person


class Users(Neighbours):
    """The number of users and their ids are public, so a changed user is matched by id."""

    _copier = PostsCopy

    @property
    def users(self) -> dict[Person, User]:
        """Those on any side, training users first."""
        return {one: user for side in self._original.split for one, user in side.items()}

    def changes(self) -> list[Change]:
        config, original = self._config, self._original
        changes = list(user_changes(original.records, original.split, config.seed))
        first = changes[0].person
        # Rows without ids would be renumbered, and a cap would take somebody else instead.
        is_capped = len(original.people) == config.data.train_samples or config.sites.train_people
        if self._copy.has_ids[first[0]] and not is_capped:
            changes.append(Change(first, times=0))
        return changes

    def _split(self, corpus: Any, config: Config) -> _File:
        split = split_users(corpus, config.data, config.seed, config.sites)
        sides = [
            {self._copy.person(user, corpus): user for user in getattr(split, side)}
            for side in SIDES
        ]
        held = [[(one, (user.history, user.label)) for one, user in side.items()] for side in sides]
        return _File(config, corpus, sides, dict(held[0]), held, corpus.classes)

    def _plan(self, own: _File) -> list[Model]:
        def featurise(file: _File, names: list[Person], changed: Person) -> Examples:
            """Features that were fitted on the changed user would show, whatever their split."""
            users = [file.split[0][name] for name in names]
            held_out = [side[changed] for side in file.split[1:] if changed in side]
            return user_featuriser(file.records, (*users, *held_out), file.config)(users)

        task = PlannedTask(own.config)
        assert task.plan is not None
        return [(featurise, self._releases(task, own.config), task.plan.clip_norm)]


class Respondents(Neighbours):
    """For a survey run that noises each person's update, which is of all their rows."""

    def changes(self) -> list[Change]:
        config = self._config
        changes = respondent_changes(self.records, self._trained(), config.seed)
        # The number of people is public, so a cap would take somebody else instead.
        is_capped = config.data.train_samples or config.sites.train_people
        is_capped = is_capped or config.shards.sources == "one"
        return [change for change in changes if change.times or not is_capped]

    def _trained(self) -> dict[Person, str]:
        numbers = {name: number for number, name in enumerate(self.records.sources)}
        return {
            (numbers[sample.topic.survey.name], sample.respondent.id): sample.respondent.person
            for sample in self._original.split.train
        }

    def _named(self, person: Person) -> str:
        if trained := self._trained().get(person):
            return trained
        survey = self.records.surveys[person[0]]
        row = f"{survey.name}:{person[1]}"
        linked = next(one.person for one in survey.respondents if one.id == person[1])
        return row if row in self._original.people else linked

    def _split(self, surveys: Any, config: Config) -> _File:
        split = split_surveys(surveys, config)
        people = {
            person: [(sample.topic.name, sample.respondent.answers) for sample in samples]
            for person, samples in split.people.items()
        }
        return _File(config, surveys, split, people, people)

    def _plan(self, own: _File) -> list[Model]:
        def clients(model: Any, home: Home | None, file: _File, names: list[str], _: str) -> Any:
            held = held_at(home, file.split) if home else file.split.people
            return person_clients({name: held.get(name, []) for name in names}, model.featurise)

        if not mechanism_of(own.config).draws_respondents:
            task = PlannedTask(own.config)
            releases = self._releases(task, own.config)
            return [(partial(clients, task, None), releases, own.config.privacy.clip_norm)]
        models: list[Model] = []
        for model in survey_models(own.split, own.records, own.config):
            counts = Release(model.counts, partial(move, model.plan, None))
            releases = [*self._releases(model, model.config), counts]
            home = Home(model.survey.name, model.site)
            models.append((partial(clients, model, home), releases, 1.0))
        return models


class RandomisedRows(Neighbours):
    """Counts the true rows that enter, leave or change in randomised response.

    The ledger assumes one. What follows the mechanism reads randomised rows only, and spends
    nothing. A respondent is matched by id, or by their row's ordinal where they have none.
    """

    def changes(self) -> list[Change]:
        trained = {person for person, _ in self._original.people}
        return list(respondent_changes(self.records, trained, self._config.seed))

    def _compare(self, changed: _File, change: Change) -> float:
        old, new = Counter(self._original.people), Counter(changed.people)
        moved = {person for person, _ in (new - old) + (old - new)}
        if not moved:
            return 0.0
        # Their own row counts even where it stayed, since other answers could have moved it too.
        ratio = len(moved | {change.person})
        if change.times:  # The number of rows is released exactly.
            ratio = max(ratio, 1 + abs(new.total() - old.total()))
        return float(ratio)

    def _split(self, surveys: Any, config: Config) -> _File:
        sides = split_respondents(surveys, config.data, config.seed)
        randomised = mechanism_of(config).randomise(surveys, sides)
        # By identity: two surveys may hold equal rows.
        survey_of = {
            id(one): at for at, own in enumerate(surveys.surveys) for one in own.respondents
        }
        originals = randomised.originals.values()
        rows = Counter(((survey_of[id(one)], one.id), one.answers) for one in originals)
        return _File(config, surveys, None, rows, rows)
