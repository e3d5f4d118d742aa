"""Warn of numbers that lie far from the rest, such as an age of 329 or a code of -99."""

from collections.abc import Collection, Iterator
from statistics import quantiles

from fedmental.data.surveys.survey import Survey

_FAR = 6  # Distances between the first and ninth deciles. A skewed income stays within it.
_FEWEST = 20


def outlier_warnings(survey: Survey, fields: Collection[str]) -> Iterator[str]:
    """Warn of each of these fields that is a number with no range, and has such values."""
    for field, question in survey.schema.questions.items():
        if field not in fields or not question.number or question.is_bounded:
            continue
        answers = (one.answers[survey.positions[field]] for one in survey.counted)
        numbers = [float(answer) for answer in answers if answer is not None]
        if len(numbers) < _FEWEST:
            continue
        low, *_, high = quantiles(numbers, n=10)
        reach = _FAR * (high - low)
        far = sum(not low - reach <= number <= high + reach for number in numbers)
        if far and reach:
            yield (
                f"{survey.name}: {far:,} of the numbers in {field!r} lie very far from the rest, "
                "and can decide a mean or a coefficient. If they are errors or codes, correct "
                "them or list them under the schema's `missing`."
            )
