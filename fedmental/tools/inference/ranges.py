"""Find the numbers in a new file that lie outside what a model has learnt."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedmental.data.surveys.survey import Survey
from fedmental.data.surveys.values import wild_numbers
from fedmental.features.borrowing import Array
from fedmental.features.survey_columns import Field
from fedmental.features.transfer import slices

Ranges = dict[tuple[str, str], tuple[float, float]]


def learnt_ranges(fields: Sequence[Field], centre: Array) -> Ranges:
    """Return, by survey and question, the range in which a linear model has seen numbers."""
    ranges: Ranges = {}
    for field, at in zip(fields, slices([len(one.columns) for one in fields]), strict=True):
        shares = centre[at][:-1]
        if not field.knots or shares.max() <= 0:
            continue
        # Only a private run's noise makes a share negative, so that shows the noise's size.
        seen = np.flatnonzero(shares > min(max(-2 * shares.min(), 1e-6), 0.2 * shares.max()))
        ends = (-np.inf, *field.knots[1:-1], np.inf)  # An outer knot takes all that is beyond it.
        low, high = min(ends[seen[0]], field.knots[-1]), max(ends[seen[-1]], field.knots[0])
        widened = (low - abs(low) / 2, high + abs(high) / 2)  # New people reach a little further.
        ranges |= dict.fromkeys(field.asked_as.items(), widened)
    return ranges


def stray_numbers(survey: Survey, name: str, ranges: Ranges) -> tuple[Counter[str], int]:
    """Count a question's numbers outside its learnt range, or with none, far from all the others.

    Also returns how many numbers it has. Reading has already enforced a schema's own range.
    """
    question = survey.schema.questions.get(name)
    if not (question and question.number) or question.is_bounded:
        return Counter(), 0
    given = Counter(
        filter(None, (one.answers[survey.positions[name]] for one in survey.respondents))
    )
    if learnt := ranges.get((survey.name, name)):
        strays = [text for text in given if not learnt[0] <= float(text) <= learnt[1]]
    else:
        strays = wild_numbers(given)
    return Counter({text: given[text] for text in strays}), given.total()
