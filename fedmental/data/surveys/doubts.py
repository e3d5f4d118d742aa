"""Stop before a figure would rest on a guess about a column."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from fedmental.data.surveys.survey import Survey
from fedmental.data.surveys.values import shown, wild_numbers
from fedmental.errors import InputError


def doubts_about(survey: Survey, fields: Collection[str]) -> Iterator[str]:
    """Name each of these questions that is `unsure`, or has no range and a wild number."""
    for field, question in survey.schema.questions.items():
        if field not in fields:
            continue
        place = f"{survey.path or survey.name}, column {field!r}"
        if question.unsure:
            yield (
                f"{place}: {question.unsure}. Correct the question in the schema if that is "
                "wrong, and delete its `unsure` line."
            )
        elif question.number and not question.is_bounded:
            answers = (one.answers[survey.positions[field]] for one in survey.counted)
            if wild := wild_numbers(Counter(filter(None, answers))):
                yield (
                    f"{place}: {shown(wild[:10])} is very far from the other numbers. List it "
                    "under the question's `missing`, or if it is true, give `number` a range."
                )


def require_sure(reported: Mapping[Survey, Collection[str]], remedy: str = "") -> None:
    """Raise one InputError with every doubt about the fields whose figures are reported."""
    doubts = [doubt for one, fields in reported.items() for doubt in doubts_about(one, fields)]
    if doubts:
        lines = ["A guess would decide a figure.", *doubts, remedy]
        raise InputError("\n".join(filter(None, lines)))
