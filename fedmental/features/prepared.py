"""A config's data, ready for a model. A run, the DataModule and a site all work from this.

It takes four steps: `load`, `partition`, `privatise` and `featurise`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fedmental.config.files import dump_document
from fedmental.config.markers import load_markers
from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import Split, split_users
from fedmental.data.surveys.loading import load_respondents
from fedmental.data.surveys.partition import Sides, SurveySplit, split_respondents
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Sample, Survey, Surveys
from fedmental.features.examples import Examples, Outcome, Row
from fedmental.features.posts import user_featuriser
from fedmental.features.survey_columns import Classes
from fedmental.features.surveys import survey_examples, survey_featuriser
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.public import check_site_names

Records = Corpus | Surveys
Partition = Split | dict[str, Sides]


SIDES = ("train", "validation", "test")


@dataclass(frozen=True)
class Prepared:
    """A config's rows in their splits. Each split's examples are made when it is first read.

    Attributes:
        records: What was read: a `Corpus` or `Surveys`.
        split: Their `Split` or `SurveySplit`.
        outcomes: All that the model predicts, which at a site includes other sites' outcomes.
        examples_of: Gives the examples of any of the split's rows.
        schemas: Those of all the surveys that share the model.
        markers: The text of the markers file, if the features are markers.
        counted: The number of training people, if some of them are silent.
        times: A hash of the posts' times, if the model reads them.
    """

    records: Any
    split: Any
    outcomes: list[Outcome]
    examples_of: Callable[[Any], Examples]
    schemas: Sequence[Schema] = ()
    markers: str = ""
    counted: int | None = None
    times: str = ""

    @classmethod
    def of_posts(
        cls, corpus: Corpus, split: Split, examples_of: Callable[[Any], Examples], config: Config
    ) -> "Prepared":
        """Prepare users as one outcome, with one row each."""
        outcome = Outcome("", corpus.classes, list(map(corpus.classes.index, corpus.at_risk)))
        is_marked = config.features.kind == "markers"
        markers = dump_document(load_markers(config.features.markers)) if is_marked else ""
        counted = None if all(examples_of(split.train).sizes) else len(split.train)
        is_timed = config.features.kind == "sequence"
        times = str(hash(tuple(user.times for user in corpus.users))) if is_timed else ""
        return cls(corpus, split, [outcome], examples_of, (), markers, counted, times)

    @classmethod
    def of_surveys(
        cls, surveys: Surveys, split: SurveySplit, schemas: Sequence[Schema], config: Config
    ) -> "Prepared":
        """Prepare samples with the features that the config names."""
        featurise = survey_featuriser(schemas, split.train, config)
        groups = Classes.of(schemas, config).groups
        number = {topic.name: at for at, group in enumerate(groups) for topic in group}
        outcomes = [
            Outcome(
                one.name, one.answers, one.at_risk, number[one.name], schema.name in surveys.sources
            )
            for schema in schemas
            for one in Survey(schema, "", []).topics
        ]
        counted = len(split.people) if any(one.silent for one in surveys.surveys) else None

        def examples_of(samples: Sequence[Sample]) -> Examples:
            return survey_examples(featurise(samples))

        return cls(surveys, split, outcomes, examples_of, schemas, counted=counted)

    @cached_property
    def train(self) -> Examples:
        """The training rows, which the privacy mechanism may have replaced."""
        return self.examples_of(self.split.train)

    @cached_property
    def validation(self) -> Examples:
        """The validation rows."""
        return self.examples_of(self.split.validation)

    @cached_property
    def test(self) -> Examples:
        """The test rows."""
        return self.examples_of(self.split.test)

    @cached_property
    def sides(self) -> dict[str, list[Row]]:
        """Each split's rows, without the silent."""
        return {side: [row for row in getattr(self.split, side) if row.answer] for side in SIDES}

    @cached_property
    def groups(self) -> list[list[Outcome]]:
        """The outcomes that share classes, in the order of the model's classes."""
        numbers = sorted({one.group for one in self.outcomes})
        return [[one for one in self.outcomes if one.group == number] for number in numbers]

    @property
    def sites(self) -> list[str]:
        """The names of the sites that have any rows."""
        return sorted({row.site for rows in self.sides.values() for row in rows} - {""})

    @property
    def surveys(self) -> Surveys | None:
        """The records, if they are surveys."""
        return self.records if self.schemas else None

    @property
    def model_arguments(self) -> dict[str, Any]:
        """What the data tells a model, such as the numbers of features and classes."""
        classes = {"num_classes": len(self.outcomes[0].answers)} if self.test.is_plain else {}
        return self.test.inputs.model_arguments | classes

    @property
    def fingerprint(self) -> str:
        """A text that changes with the data, so that a run cannot resume on other files."""
        read = self.records.checksum + self.markers + self.times
        read += "".join(map(dump_document, self.schemas))
        return read if self.counted is None else f"{read} of {self.counted}"

    def at_site(self, name: str) -> "Prepared":
        """Return one site's rows alone."""
        own = {side: [row for row in rows if row.site == name] for side, rows in self.sides.items()}
        return replace(self, split=replace(self.split, **own))


def prepare(config: Config, stored_draw: dict[str, Any] | None = None) -> Prepared:
    """Take all four steps."""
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
        return split_respondents(records, config.data, config.seed)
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
    sides = split_respondents(surveys, config.data, config.seed)
    return mechanism_of(config).samples(surveys, sides, may_be_empty=may_be_empty)


def featurise(records: Records, split: Split | SurveySplit, config: Config) -> Prepared:
    """Turn each split into a model's inputs."""
    if isinstance(split, Split):
        assert isinstance(records, Corpus)
        users = (*split.train, *split.validation, *split.test)
        return Prepared.of_posts(records, split, user_featuriser(records, users, config), config)
    assert isinstance(records, Surveys)
    _count_unread_questions(records, split, config)
    records.notes.log()
    return Prepared.of_surveys(records, split, [one.schema for one in records.surveys], config)


def _count_unread_questions(surveys: Surveys, split: SurveySplit, config: Config) -> None:
    for survey in surveys.surveys:
        questions = survey.schema.questions.values()
        if split.real:
            unread = sum(not question.is_bounded for question in questions)
            surveys.notes.drop(f"free-text or unbounded questions of {survey.name}", unread)
        elif config.features.kind == "answers" and not config.features.class_path:
            unread = sum(question.text for question in questions)
            surveys.notes.drop(f"free-text questions of {survey.name}", unread)
