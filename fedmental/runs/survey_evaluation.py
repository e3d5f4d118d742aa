"""A survey run's test scores, beside the constant answer's, by survey and by outcome."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fedmental.partitioning.respondents import SurveySplit
from fedmental.records.surveys.survey import Sample, Topic
from fedmental.scoring.answering import Answer, all_survey_scores


def evaluate_surveys(answers: Sequence[Answer], split: SurveySplit) -> dict[str, Any]:
    topics = [sample.topic for sample in split.test]
    constant = constant_answers(split.test, split)

    def scores(rows: Sequence[int]) -> dict[str, Any]:
        return {
            "test": all_survey_scores([answers[row] for row in rows]),
            "constant": all_survey_scores([constant[row] for row in rows]),
        }

    def each(groups: dict[str, list[int]]) -> dict[str, Any]:
        return {
            name: {"samples": len(rows), **scores(rows)} for name, rows in groups.items() if rows
        }

    def grouped(names: list[str]) -> dict[str, list[int]]:
        return {n: [row for row, name in enumerate(names) if name == n] for n in sorted(set(names))}

    return {
        **scores(range(len(answers))),
        "by_source": each(grouped([topic.survey.name for topic in topics])),
        "by_outcome": each(grouped([topic.name for topic in topics])),
        "test_sets": each(split.test_sets),
    }


def constant_answers(samples: Sequence[Sample], split: SurveySplit) -> list[Answer]:
    commonest = {topic: _commonest(topic, split) for topic in {one.topic for one in samples}}
    return [Answer(sample, commonest[sample.topic]) for sample in samples]


def _commonest(topic: Topic, split: SurveySplit) -> str:
    """For a survey that was left out, among the respondents who would have been trained on."""
    split = split.real or split
    own = [sample for sample in split.train if sample.topic is topic]
    own = own or [one for one in split.train_pools[topic.survey.name] if one.topic is topic]
    counts = Counter(split.truthful(sample).output for sample in own)
    return max(topic.answers, key=counts.__getitem__)
