"""A config's data, ready for a model. A run, the DataModule and a site all work from this.

It takes four steps: `load`, `partition`, `privatise` and `featurise`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import Split, split_users
from fedmental.data.surveys.loading import load_respondents
from fedmental.data.surveys.partition import Sides, SurveySplit, split_respondents
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample, Surveys
from fedmental.features.posts import Examples, examples_by_side
from fedmental.features.surveys import SurveyInputs, survey_featuriser
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import check_site_names

Records = Corpus | Surveys
Partition = Split | dict[str, Sides]


@dataclass(frozen=True)
class PreparedPosts:
    """A corpus's users in their splits, each with one example."""

    records: Corpus
    split: Split
    train: Examples
    validation: Examples
    test: Examples

    @property
    def model_arguments(self) -> dict[str, Any]:
        """What the data tells a model, such as the numbers of features and classes."""
        return self.train.inputs.model_arguments | {"num_classes": len(self.records.classes)}


@dataclass(frozen=True)
class PreparedSurveys:
    """Surveys' samples in their splits. Each split is featurised when it is first read.

    `schemas` are those of all the surveys that share the model, which at a site includes others'.
    """

    records: Surveys
    split: SurveySplit
    schemas: list[Schema]
    featurise: Callable[[Sequence[Sample]], SurveyInputs]

    @classmethod
    def of(
        cls, surveys: Surveys, split: SurveySplit, schemas: list[Schema], config: Config
    ) -> "PreparedSurveys":
        """Prepare the split with the features that the config names."""
        return cls(surveys, split, schemas, survey_featuriser(schemas, split.train, config))

    @cached_property
    def train(self) -> SurveyInputs:
        """The training samples, which the privacy mechanism may have replaced."""
        return self.featurise(self.split.train)

    @cached_property
    def validation(self) -> SurveyInputs:
        """The validation samples."""
        return self.featurise(self.split.validation)

    @cached_property
    def test(self) -> SurveyInputs:
        """The test samples."""
        return self.featurise(self.split.test)

    @property
    def model_arguments(self) -> dict[str, Any]:
        """What the data tells a model, such as the numbers of features and classes."""
        return self.test.model_arguments


Prepared = PreparedPosts | PreparedSurveys


def prepare(config: Config, stored_draw: dict[str, Any] | None = None) -> Any:
    """Take all four steps. The result is a `PreparedPosts` or a `PreparedSurveys`."""
    records = load(config)
    split = privatise(records, partition(records, config), config, stored_draw)
    return featurise(records, split, config)


def load(config: Config) -> Records:
    """Read the files that `--data.path` names."""
    return load_respondents(config.data) if config.task == "surveys" else load_corpus(config.data)


def partition(records: Records, config: Config) -> Partition:
    """Assign each person to training, validation or test."""
    check_site_names(records, config)
    if isinstance(records, Surveys):
        return split_respondents(records, config)
    records.notes.log()  # What was dropped may be why a split is refused.
    split = split_users(records, config.data, config.seed, config.sites)
    return split if mechanism_of(config).noises_updates else split.without_silent()


def privatise(
    records: Records, people: Partition, config: Config, stored_draw: dict[str, Any] | None = None
) -> Split | SurveySplit:
    """Let the privacy mechanism replace the training answers. Posts are noised in training."""
    if isinstance(people, Split):
        return people
    assert isinstance(records, Surveys)
    return mechanism_of(config).privatise(records, people, stored_draw)


def split_surveys(surveys: Surveys, config: Config, may_be_empty: bool = False) -> SurveySplit:
    """Split the surveys, and take each split's samples with their true answers."""
    sides = split_respondents(surveys, config)
    return mechanism_of(config).samples(surveys, sides, may_be_empty=may_be_empty)


def featurise(records: Records, split: Split | SurveySplit, config: Config) -> Prepared:
    """Turn each split into a model's inputs."""
    if isinstance(split, Split):
        assert isinstance(records, Corpus)
        splits = split.train, split.validation, split.test
        return PreparedPosts(records, split, *examples_by_side(records, splits, config))
    assert isinstance(records, Surveys)
    _count_unread_questions(records, split, config)
    records.notes.log()
    return PreparedSurveys.of(records, split, [one.schema for one in records.surveys], config)


def _count_unread_questions(surveys: Surveys, split: SurveySplit, config: Config) -> None:
    for survey in surveys.surveys:
        questions = survey.schema.questions.values()
        if split.real:
            unread = sum(not question.is_bounded for question in questions)
            surveys.notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
        elif config.features.kind == "answers" and not config.features.class_path:
            unread = sum(question.text for question in questions)
            surveys.notes.drop(f"free-text questions of {survey.name}", unread)
