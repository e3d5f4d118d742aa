"""A site's respondents: their splits, their training samples and the study's columns.

Randomised or synthetic respondents are drawn, and charged for, once a run. They are stored, so that
a site or a run that starts again goes on with the same ones.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.config.files import schemas_in
from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.surveys.loading import as_counted, is_known_survey, load_surveys
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Respondent, Sample, Survey, Surveys
from fedmental.errors import InputError
from fedmental.features.examples import Examples, Outcome
from fedmental.features.prepared import SIDES, Prepared, split_surveys
from fedmental.features.surveys import person_clients, survey_examples, survey_featuriser
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import PublicFacts
from fedmental.runs.folder import read_json, write_json
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.protocol import RunName, Study
from fedmental.tools.deployment.site.budget import released
from fedmental.tools.deployment.site.data import (
    Holdings,
    Trainees,
    left_out_of_survey,
    remembered_reading,
    undeclared,
)
from fedmental.tools.deployment.site.ledger import check_knows
from fedmental.tools.deployment.site.states import state_path
from fedmental.training.synthetic import draw_respondents
from strategies.randomness import Vector


def holds_survey(site: Site) -> bool:
    """Whether a site's file is a survey, and not posts."""
    settings = DataSettings(**site.own_data())
    return bool(settings.schema) or is_known_survey(Path(str(settings.path)), settings)


def surveys_at(site: Site, outcomes: Any = None) -> Surveys:
    """Read a site's one survey."""
    if len(as_list(outcomes)) > 1:  # Some may be other sites' outcomes.
        schema = surveys_at(site).surveys[0].schema
        outcomes = [name for name in outcomes if schema.outcomes_named([name])] or outcomes
    settings = DataSettings(**site.own_data(), outcomes=outcomes)
    try:
        loaded = remembered_reading(site, settings, _read)
    except InputError as error:
        if str(error).startswith("--data.outcomes"):  # It names the schema's outcomes only.
            raise Refused(str(error)) from error
        raise
    if len(loaded.surveys) > 1:
        raise Refused("its `path` holds several surveys. Have the site name one file.")
    return loaded


def _is_public(site: Site) -> bool:
    """Whether the site's schema is declared. With none, only a known survey can be read."""
    names = schemas_in(as_list(site.own_data().get("schema")))
    return all(load_schema(name).public for name in names)


def _read(settings: DataSettings) -> Surveys:
    loaded = load_surveys(settings)
    loaded.notes.log()
    return loaded


class SiteSurvey:
    """A site's survey, split by its key. With `name`, the survey takes that name."""

    def __init__(self, site: Site, config: Config, name: str = "") -> None:
        self.site = site
        self.config = config
        if not _is_public(site):  # Before any refusal can name a part of it.
            raise undeclared(site, config, "schema is")
        self._loaded = surveys_at(site, config.data.outcomes)
        survey = as_counted(self._loaded.surveys[0], config.data)
        check_knows(site, {one.id for one in survey.respondents})
        gone = left_out_of_survey(site, survey)
        rows = [replace(one, site=name) for one in survey.respondents if one.id not in gone]
        schema = survey.schema.renamed(name or survey.name)
        self.survey = replace(survey, schema=schema, respondents=rows)
        self.facts = PublicFacts.of_data(self.surveys, config)
        has_epsilon = mechanism_of(config).bounds_each_person
        self.caveats = mechanism_of(config).caveats(self.surveys) if has_epsilon else []
        if self.caveats and site.policy.epsilon:
            raise Refused(f"its cap would not hold. {self.caveats[0]}")

    @property
    def surveys(self) -> Surveys:
        """The survey as a collection of one."""
        return replace(self._loaded, surveys=(self.survey,), notes=Notes())

    @property
    def told(self) -> dict[str, Any]:
        """The fields of a site's message that give its schema, and what its guarantee rests on."""
        facts = self.facts
        rests_on = {"unit": facts.unit, "undeclared": sorted(facts.undeclared)}
        return {"survey": facts.schemas[0], "caveats": self.caveats, **rests_on}

    @cached_property
    def split(self) -> SurveySplit:
        """Of the true answers."""
        return self._split(self.survey)

    @cached_property
    def places(self) -> SurveySplit:
        """The split as it would be if everybody had answered every outcome.

        Where an epsilon applies, each id has one row, since its number of visits is private.
        """
        rows = [answering(one, self.survey) for one in self.survey.respondents]
        if self.config.privacy.epsilon or not self.site.policy.serves_exact:
            rows = list({one.id: one for one in rows}.values()) if self.survey.schema.id else rows
        return self._split(replace(self.survey, respondents=rows))

    def _split(self, survey: Survey) -> SurveySplit:
        surveys = replace(self.surveys, surveys=(survey,))
        return split_surveys(surveys, self.config, may_be_empty=True)

    @property
    def has_fixed_size(self) -> bool:
        """Whether blank outcomes must not change the number of training samples."""
        is_drawn = mechanism_of(self.config).replaces_answers
        return self.site.policy.is_protected or is_drawn or mechanism_of(self.config).noises_updates

    @property
    def counts(self) -> dict[str, int]:
        """The number of samples in each split, as the site tells it."""
        held_out = self.split if self.site.policy.exact_evaluation else self.places
        return {
            "train": len((self.places if self.has_fixed_size else self.split).train),
            "validation": len(held_out.validation),
            "test": len(held_out.test),
        }

    def ids(self, side: str) -> list[str]:
        """Return the ids of one split's people."""
        if not self.survey.keeps_duplicates:  # Answers then decide who is where.
            return sorted({one.id for one in self.survey.respondents})
        return ids_of(getattr(self.places, side))

    def described(self, tells_counts: bool) -> dict[str, Any]:
        """Return the fields of a survey site's `Description`."""
        answers = Counter(f"{one.topic.name}/{one.label}" for one in self.split.train)
        return {
            "people": len(self.places.people),
            "counts": self.counts,
            "held_out": {side: len(self.ids(side)) for side in ("validation", "test")},
            "class_counts": answers if tells_counts else None,
            **self.told,
        }

    def checked_schemas(self, study: Study) -> list[dict[str, Any]]:
        """Return the study's schemas, which must include this site's."""
        schemas = [schema.model_dump() for schema in study.surveys]
        if self.told["survey"].model_dump() not in schemas:
            raise Refused("its schema has changed since the run began. Start a new run.")
        return schemas

    @property
    def made_up(self) -> Respondent:
        """A respondent who is nobody, and has every outcome."""
        return answering(Respondent("", "", (None,) * len(self.survey.positions)), self.survey)

    def holdings(self, study: Study) -> Holdings:
        return SurveyHoldings(self, study)


def ids_of(samples: Sequence[Sample]) -> list[str]:
    """Return the sorted ids of these samples' respondents."""
    return sorted({sample.respondent.id for sample in samples})


def answering(respondent: Respondent, survey: Survey) -> Respondent:
    """Return the respondent with every blank outcome filled in."""
    answers = list(respondent.answers)
    for topic in survey.topics:
        if answers[topic.position] is None:
            answers[topic.position] = topic.answers[0]
    return replace(respondent, answers=tuple(answers))


Answers = list[Any]


def draw_charge(own: SiteSurvey, run: RunName) -> Any:
    """None if the run draws nothing, or has drawn."""
    charge = mechanism_of(own.config).charge()
    return charge if charge and _stored(own, run) is None else None


def training_samples(own: SiteSurvey, run: RunName) -> list[Sample]:
    """Return what a site trains on as one client: true, randomised or synthetic samples."""
    split = own.split
    if mechanism_of(own.config).replaces_answers:
        rows = (Respondent("", "", tuple(answers)) for answers in _drawn(own, run))
        samples = list(own.survey.samples(rows))
    else:
        samples = [split.train[row] for row in split.shards[0]] if split.shards else split.train
    if not own.has_fixed_size:
        return samples
    # Where answers are blank, samples repeat, so that their number tells nothing.
    return list(islice(cycle(samples), own.counts["train"]))


def _drawn(own: SiteSurvey, run: RunName) -> list[Answers]:
    rows = _stored(own, run)
    if rows is not None:
        return rows
    drawn: list[Answers] = []

    def draw() -> Vector:
        drawn.extend(_draw(own))
        return np.zeros(0)

    released(own.site, run, own.ids("train"), draw_charge(own, run), draw)
    write_json(_path(own, run), {"format": 1, "withdrawn": _withdrawn(own), "answers": drawn})
    return drawn


def _draw(own: SiteSurvey) -> list[Answers]:
    if mechanism_of(own.config).draws_respondents:
        draw = draw_respondents(own.split, own.surveys, own.config)
        return [answers for model in draw.values() for answers in model["answers"]]
    charged = set(own.ids("train"))
    people = {sample.respondent.person for sample in own.places.train}
    rows = [one for one in own.survey.respondents if one.person in people and one.id in charged]
    surveys = replace(own.surveys, surveys=(replace(own.survey, respondents=rows),))
    sides = {own.survey.name: {"train": rows, "validation": [], "test": []}}
    (told,) = mechanism_of(own.config).randomise(surveys, sides).respondents.values()
    # In an order that no true answer has had a say in.
    np.random.default_rng().shuffle(told)
    return [list(one.answers) for one in told]


def _stored(own: SiteSurvey, run: RunName) -> list[Answers] | None:
    path = _path(own, run)
    if not path.exists():
        return None
    stored = read_json(path)
    if stored["withdrawn"] != _withdrawn(own):
        raise Refused("its `withdrawn` has changed since it drew respondents. Start a new run.")
    return list(stored["answers"])


def _path(own: SiteSurvey, run: RunName) -> Path:
    config = own.config
    drawn_by = json.dumps([asdict(config.privacy), own.survey.schema.model_dump()])
    return state_path(own.site, run.id + drawn_by).with_suffix(".json")


def _withdrawn(own: SiteSurvey) -> list[str]:
    policy = own.site.policy
    return sorted({*policy.withdrawn, *policy.already_removed})


class SurveyHoldings(Holdings):
    """A survey site's data set for one study."""

    unbounded_sums = 2

    def __init__(self, own: SiteSurvey, study: Study) -> None:
        super().__init__(own.site, own.config, study)
        self._own = own
        self.own_survey = {"own_survey": own.site.policy.name}
        schemas = own.checked_schemas(study)
        if self.is_drawn and not study.site_is_client:
            raise Refused("the request is malformed.")
        self.variant = hashlib.sha256(repr(schemas).encode()).hexdigest()
        self._featurise = survey_featuriser(study.surveys, [], own.config)
        by_person = [ids_of(samples) for samples in own.places.people.values()]
        self.hosted = [own.ids("train")] if study.site_is_client else by_person
        self.held_out = {side: own.ids(side) for side in ("validation", "test")}
        self.rows = {side: getattr(own.split, side) for side in SIDES}
        self.outcomes = [Outcome(one.name, one.answers, []) for one in own.survey.topics]

    @cached_property
    def model_arguments(self) -> dict[str, Any]:
        return self._featurise([]).model_arguments

    def draw_charge(self) -> Any:
        return draw_charge(self._own, self.study.run)

    def examples_of(self, rows: Any) -> Examples:
        return survey_examples(self._featurise(rows))

    @cached_property
    def trainees(self) -> Trainees:
        own = self._own
        if self.study.site_is_client:
            samples = training_samples(own, self.study.run)
            rows = [list(range(len(samples)))]
            shard = self.examples_of(samples).grouped(
                rows, batch_size=own.config.trainer.batch_size
            )
            speakers = len(self.hosted[0]) if self.is_drawn else len(ids_of(samples))
            return Trainees(shard, [speakers if samples else 0])
        held = {person: own.split.people.get(person, []) for person in own.places.people}
        made_up = list(own.survey.samples([own.made_up]))
        people = person_clients(held | {"": made_up}, self._featurise)
        return Trainees(people, [bool(samples) for samples in held.values()])

    def prepared(self, config: Config) -> Prepared:
        return Prepared.of_surveys(self._own.surveys, self._own.split, self.study.surveys, config)
