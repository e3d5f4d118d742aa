"""The order in which a cap takes one side's samples of one survey."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from fedmental.draws import draw
from fedmental.records.surveys.survey import Respondent, Sample, Survey


@dataclass(frozen=True)
class Pool:
    """A cap of k takes the samples in the first k of `size` places. A place may be empty."""

    samples: list[Sample]
    places: Sequence[int]
    size: int

    def first(self, count: int) -> list[Sample]:
        return self.samples[: bisect_left(self.places, count)]


def shuffled_pool(survey: Survey, respondents: Sequence[Respondent], seed: int) -> Pool:
    """The stratified partition's: answered samples, in an order that their answers decide."""

    def place(sample: Sample) -> float:
        return draw(seed, sample.topic.name, sample.respondent.person, sample.respondent.answers)

    samples = sorted(survey.samples(respondents), key=place)
    return Pool(samples, range(len(samples)), len(samples))


def keyed_pool(
    survey: Survey, respondents: Sequence[Respondent], seed: int, whole_people: bool = False
) -> Pool:
    """Everybody has a place for each outcome, answered or not, so a blank lets nobody else in.

    All first rows come before anyone's second, so one person's many rows push nobody out.
    With `whole_people`, a person's rows share their places instead.
    """

    def order(one: Respondent) -> tuple[float, str]:
        return draw(seed, "order", one.key), one.id if survey.keeps_duplicates else one.person

    rows_of: dict[str, list[Respondent]] = {}
    for respondent in sorted(respondents, key=order):
        rows_of.setdefault(respondent.person, []).append(respondent)

    outcomes = len(survey.topics)
    layer = len(rows_of) * outcomes
    placed = []
    for rank, rows in enumerate(rows_of.values()):
        rows.sort(key=lambda row: draw(seed, "row", row.person, row.answers))
        for depth, row in enumerate(rows):
            first = rank * outcomes if whole_people else depth * layer + rank * outcomes
            placed += [(first + at, Sample(topic, row)) for at, topic in enumerate(survey.topics)]
    placed.sort(key=itemgetter(0))
    layers = 1 if whole_people else max(map(len, rows_of.values()), default=0)
    return Pool([sample for _, sample in placed], [place for place, _ in placed], layer * layers)
