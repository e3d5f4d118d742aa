"""A site's survey, split. How many samples it says that it has follows from ids alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fedmental.config.privacy import PrivacySettings
from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.deployment.memory import remembered_reading
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.withdrawal import left_out_of_survey
from fedmental.errors import InputError
from fedmental.partitioning.respondents import SurveySplit, split_surveys
from fedmental.privacy.caveats import partition_caveats
from fedmental.records.corpus import Notes
from fedmental.records.surveys.loading import load_surveys
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Respondent, Sample, Survey, Surveys


def surveys_at(site: Site, outcomes: Any = None) -> Surveys:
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


def _read(settings: DataSettings) -> Surveys:
    loaded = load_surveys(settings)
    loaded.notes.log()
    return loaded


class SiteSurvey:
    """With `name`, the survey takes it, as it would among several files."""

    def __init__(self, site: Site, config: Config, name: str = "") -> None:
        self.site = site
        self.config = config
        self._loaded = surveys_at(site, config.data.outcomes)
        (survey,) = self._loaded.surveys
        gone = left_out_of_survey(site, survey)
        rows = [replace(one, site=name) for one in survey.respondents if one.id not in gone]
        schema = survey.schema.renamed(name or survey.name)
        self.survey = replace(survey, schema=schema, respondents=rows)
        has_epsilon = config.survey_mechanism in ("dp-sgd", "synthetic")
        self.caveats = partition_caveats(config, self.surveys) if has_epsilon else []
        if self.caveats and site.policy.epsilon:
            raise Refused(f"its cap would not hold. {self.caveats[0]}")

    @property
    def surveys(self) -> Surveys:
        return replace(self._loaded, surveys=(self.survey,), notes=Notes())

    @property
    def told_schema(self) -> Schema:
        """What a schema drops is a list of the file's other columns, and no model reads them."""
        return self.survey.schema.model_copy(update={"drop": []})

    @cached_property
    def split(self) -> SurveySplit:
        """Of the true answers."""
        return self._split(self.survey)

    @cached_property
    def places(self) -> SurveySplit:
        """As if everybody had answered every outcome."""
        rows = [answering(one, self.survey) for one in self.survey.respondents]
        return self._split(replace(self.survey, respondents=rows))

    def _split(self, survey: Survey) -> SurveySplit:
        config = self.config
        if config.survey_mechanism == "randomised-response":
            config = replace(config, privacy=PrivacySettings())
        return split_surveys(replace(self.surveys, surveys=(survey,)), config, may_be_empty=True)

    @property
    def has_fixed_size(self) -> bool:
        is_drawn = self.config.survey_mechanism in ("randomised-response", "synthetic")
        return self.site.policy.is_protected or is_drawn

    @property
    def counts(self) -> dict[str, int]:
        held_out = self.split if self.site.policy.exact_evaluation else self.places
        return {
            "train": len((self.places if self.has_fixed_size else self.split).train),
            "validation": len(held_out.validation),
            "test": len(held_out.test),
        }

    def ids(self, side: str) -> list[str]:
        if not self.survey.keeps_duplicates:  # Answers then decide who is where.
            return sorted({one.id for one in self.survey.respondents})
        return ids_of(getattr(self.places, side))

    def described(self, tells_counts: bool) -> dict[str, Any]:
        answers = Counter(f"{one.topic.name}/{one.label}" for one in self.split.train)
        return {
            "people": len(self.places.people),
            "counts": self.counts,
            "held_out": {side: len(self.ids(side)) for side in ("validation", "test")},
            "survey": self.told_schema,
            "caveats": self.caveats,
            "class_counts": answers if tells_counts else None,
        }


def ids_of(samples: Sequence[Sample]) -> list[str]:
    return sorted({sample.respondent.id for sample in samples})


def answering(respondent: Respondent, survey: Survey) -> Respondent:
    answers = list(respondent.answers)
    for topic in survey.topics:
        if answers[topic.position] is None:
            answers[topic.position] = topic.answers[0]
    return replace(respondent, answers=tuple(answers))
