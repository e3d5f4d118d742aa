"""How far one respondent's rows move the sums of a survey run that noises each person's update."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedmental.config.settings import Config
from fedmental.data.surveys.loading import load_respondents
from fedmental.data.surveys.partition import Home, SurveySplit
from fedmental.data.surveys.survey import Sample
from fedmental.errors import InputError, TrainingError
from fedmental.features.prepared import split_surveys
from fedmental.features.surveys import person_clients
from fedmental.privacy.mechanism import mechanism_of
from fedmental.tools.auditing.neighbour_files import (
    Person,
    SurveyChange,
    SurveysCopy,
    unlike_the_run,
)
from fedmental.tools.auditing.neighbour_releases import (
    Release,
    affected_first,
    cohort_ratio,
    first_and_last_releases,
    miscount_ratio,
    move,
)
from fedmental.tools.auditing.neighbour_surveys import survey_changes
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.training.synthetic import SurveyModel, held_at, survey_models
from strategies.randomness import Vector

_COHORT, _FIRST_ROUNDS = 24, 2

Held = dict[str, list[Sample]]


class PeopleNeighbours:
    """Its releases take a split and the names of a cohort, and featurise them afresh."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self.surveys = load_respondents(config.data)
        own = split_surveys(self.surveys, config)
        self._copy = SurveysCopy(config.data, self.surveys, folder)
        self._original = self._read(None)
        if _contents(self._original) != _contents(own):
            raise unlike_the_run(survey.file for survey in self.surveys.surveys)
        numbers = {name: number for number, name in enumerate(self.surveys.sources)}
        self._person_of: dict[Person, str] = {
            (numbers[sample.topic.survey.name], sample.respondent.id): sample.respondent.person
            for sample in self._original.train
        }
        if mechanism_of(config).draws_respondents:
            self._clip_norm = 1.0
            models = survey_models(own, self.surveys, config)
            self._releases = [release for model in models for release in _of_model(model)]
        else:
            self._clip_norm = config.privacy.clip_norm
            task = PlannedTask(config)
            releases = first_and_last_releases(task, config, _FIRST_ROUNDS, _COHORT)
            self._releases = [_by_name(one, _everybody, task.featurise) for one in releases]

    def changes(self) -> list[SurveyChange]:
        changes = survey_changes(self.surveys, set(self._person_of), self._config.seed)
        # The number of people is public, so a cap would take somebody else instead.
        config = self._config
        is_capped = config.data.train_samples or config.sites.train_people
        is_capped = is_capped or config.shards.sources == "one"
        return [change for change in changes if change.answers is not None or not is_capped]

    def ratio(self, change: SurveyChange) -> float | None:
        try:
            changed = self._read(change)
        except InputError:
            return None
        old = _contents(self._original)
        new = _contents(changed)
        person = self._person_of.get(change.person) or self._named(change.person)
        people = affected_first(old, new, person, _COHORT)
        cohorts = []
        for split in (self._original, changed):
            names = [name for name in split.people if name in people]
            cohorts.append(((split, names), names))
        before, after = cohorts
        try:
            ratios = [
                cohort_ratio(release, person, before, after, self._clip_norm)
                for release in self._releases
            ]
        except TrainingError:  # The round fails, and releases nothing.
            return None
        removed = change.answers is None and person in old and person not in new
        return max(*ratios, miscount_ratio(len(old), len(new), removed))

    def _named(self, person: Person) -> str:
        """Somebody with no training sample."""
        number, own_id = person
        survey = self.surveys.surveys[number]
        row = f"{survey.name}:{own_id}"
        linked = next(one.person for one in survey.respondents if one.id == own_id)
        return row if row in self._original.people else linked

    def _read(self, change: SurveyChange | None) -> SurveySplit:
        with self._copy.written(change) as data:
            return split_surveys(load_respondents(data), replace(self._config, data=data))


def _contents(split: SurveySplit) -> dict[str, object]:
    return {
        person: [(sample.topic.name, sample.respondent.answers) for sample in samples]
        for person, samples in split.people.items()
    }


def _everybody(split: SurveySplit) -> Held:
    return split.people


def _of_model(model: SurveyModel) -> list[Release]:
    learner = first_and_last_releases(model, model.config, _FIRST_ROUNDS, _COHORT)
    counts = Release(model.counts, partial(move, model.plan, None))
    held = partial(held_at, Home(model.survey.name, model.site))
    return [_by_name(release, held, model.featurise) for release in (*learner, counts)]


def _by_name(release: Release, held_in: Callable[[SurveySplit], Held], featurise: Any) -> Release:
    def total(cohort: tuple[SurveySplit, list[str]], chosen: Sequence[int]) -> Vector:
        split, names = cohort
        held = held_in(split)
        people = person_clients({name: held.get(name, []) for name in names}, featurise)
        return release.total(people, chosen)

    return Release(total, release.move)
