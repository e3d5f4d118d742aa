"""Leave out the rows of totals, means and tallies that people add to a spreadsheet.

A model wrote the word lists.
"""

import re
from collections import Counter, deque
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import Any

from fedmental.data.corpus import Notes
from fedmental.data.headers import Row, cell_text, plain

_TOTAL = r"(grand |sub-?|column )?(totals?|sums?|summe|gesamt|insgesamt|totale|totaal|suma|somme)"
_STATISTIC = (
    r"means?|averages?|avg|median|mode|sd|se|std|st\.? ?dev|std\.? dev\w*|standard deviation"
    r"|variance|min(imum)?|max(imum)?|counts?|n|tally|summary|overall|all|percent(age)?|%|\d\d%"
    r"|mittelwert|durchschnitt|moyenne|media|promedio"
)
_IS_TOTAL = re.compile(rf"{_TOTAL}\W*")
_LABEL = re.compile(rf"({_TOTAL}|{_STATISTIC})([ :=(.].{{0,25}})?")
_FIGURE = re.compile(r"(-?\d{1,15}(?:[.,](\d+))?)( ?%| \(.*\))?|#div/0!|\w{1,12} ?[:=] ?\d+")
_FEWEST_ROWS = 5
_AHEAD = 20
_MOST_CELLS = 10**6


def without_totals(
    rows: Iterator[Row], width: int, under_blank: Container[int], notes: Notes
) -> Iterator[Row]:
    """Yield the rows that are somebody's. `under_blank` has those that follow a blank one."""
    above: deque[Sequence[Any]] = deque(maxlen=_MOST_CELLS // max(width, 1))
    ahead = deque(islice(rows, _AHEAD))
    answers: set[str] = set()
    is_below = was_apart = False
    while ahead:
        number, cells = ahead.popleft()
        ahead.extend(islice(rows, 1))
        first = next(filter(None, map(cell_text, cells)), "")[:60].casefold()
        # A file with a blank line after every row sets none apart.
        is_apart = is_below or (number in under_blank and not was_apart)
        was_apart = number in under_blank
        is_labelled = first not in answers and bool(_LABEL.fullmatch(first))
        if first and (is_apart or is_labelled or len(ahead) < _FEWEST_ROWS):
            others = above if len(above) >= _FEWEST_ROWS else [*above, *(one for _, one in ahead)]
            if _is_total(cells, others, is_apart, is_last=not ahead):
                notes.drop("rows of totals")
                is_below = True
                continue
            if is_labelled:
                answers.add(first)
        is_below = not first
        above.append(cells)
        yield number, cells


def _is_total(
    cells: Sequence[Any], others: Sequence[Sequence[Any]], is_apart: bool, is_last: bool
) -> bool:
    """Whether a row holds only figures about the `others`, and at most two words to name them."""
    filled = {at: text for at, cell in enumerate(cells) if (text := plain(cell_text(cell)[:200]))}

    def column(at: int) -> Counter[str]:
        texts = (cell_text(row[at])[:200].casefold() for row in others if at < len(row))
        return Counter(filter(None, texts))

    def is_joined(at: int) -> bool:  # The sum of a column of text, in pandas.
        start = plain("".join(cell_text(row[at])[:200] for row in islice(others, 3)))[:200]
        return len(others) >= _FEWEST_ROWS and bool(start) and filled[at].startswith(start)

    words = [at for at, text in filled.items() if not (_FIGURE.fullmatch(text) or is_joined(at))]
    if len(words) > 2 or any(len(filled[at]) > 40 for at in words):
        return False
    figures = [at for at in filled if at not in words]
    label = next((at for at in words if _LABEL.fullmatch(filled[at])), None)
    if words and label is None and not is_apart:
        return False
    computed = sum(_is_computed(filled[at], column(at)) or is_joined(at) for at in figures)
    if label is not None and filled[label] not in (own := column(label)):
        if any(filled[at] in column(at) or " " in filled[at] for at in words if at != label):
            return computed > len(figures) / 2
        among_ids = sum(bool(re.search(r"\d", text)) for text in own) >= 0.9 * len(own)
        is_total = bool(_IS_TOTAL.fullmatch(filled[label])) and (is_last or len(own) == own.total())
        is_named = among_ids or is_total or (is_apart and len(filled) < len(cells))
        if is_named and (len(words) == 1 or computed):
            return True
        return computed > len(figures) / 2
    if is_apart:
        return computed > len(figures) / 2 and not any(filled[at] in column(at) for at in words)
    if len(filled) == computed == 1 < len(cells):
        return all(_is_computed(text, column(at), is_alone=True) for at, text in filled.items())
    return computed == len(figures) > 1 and not words


def _is_computed(text: str, column: Counter[str], is_alone: bool = False) -> bool:
    """Whether a figure is no answer in its column, but a count of words, a sum, count or mean.

    One that `is_alone` in its row, with no other sign of a total, must be the sum or the mean.
    """
    if text in column or column.total() < _FEWEST_ROWS:
        return False
    numbers = Counter[float]()
    for cell, count in column.items():
        if (found := _FIGURE.fullmatch(cell)) and found[1] and not found[3]:
            numbers[float(found[1].replace(",", "."))] += count
    figure = _FIGURE.fullmatch(text)
    if not figure or not figure[1] or figure[3]:
        figures = sum(column[cell] for cell in column if _FIGURE.fullmatch(cell))
        return figures == numbers.total() and not is_alone
    if numbers.total() < column.total() / 2:
        return not (numbers or is_alone)
    value = float(figure[1].replace(",", "."))
    if value in numbers or value == max(numbers) + 1:  # The next id is also the count.
        return False
    total = sum(number * count for number, count in numbers.items())
    rounding = max(0.51 * 10 ** -len(figure[2] or ""), 1e-9 * abs(value))
    exact = [total, total / numbers.total(), numbers.total(), *numbers.values()]
    if is_alone:
        return any(abs(value - one) <= rounding for one in exact[: 2 if figure[2] else 1])
    is_fraction = not value.is_integer() and all(number.is_integer() for number in numbers)
    return is_fraction or any(abs(value - one) <= rounding for one in exact)
