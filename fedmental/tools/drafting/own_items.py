"""Find the columns that a drafted outcome was worked out from, where it is itself a column."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.headers import column_key
from fedmental.data.surveys.answers import answer_text, as_number
from fedmental.data.surveys.sheet import open_sheet
from fedmental.tools.drafting.draft import Column, Draft
from fedmental.tools.drafting.instruments import is_ready_made_total

Values = NDArray[np.float64]

_MOST_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 3000, 500, 30
_AGREEING = 0.98  # A few totals are mistyped, or prorated.
_TOTAL = r"\d*(total|tot|sum|score|mean|avg|severity|level|cat|positive)\w*"


def own_items(draft: Draft, outcome: Column, settings: DataSettings) -> list[str]:
    """Return the items that an outcome sums or bands, and other columns that hold their total."""
    others = [one for one in draft.columns if one is not outcome and not one.box][:_MOST_COLUMNS]
    values = _values(draft, [outcome, *others], settings)
    target = values.pop(outcome.name)
    found = set()
    for stem, items in _families(draft, others):
        total = np.sum([values[item] for item in items], axis=0)
        is_named = re.fullmatch(f"{stem}{_TOTAL}|(total|sum){stem}\\d*", column_key(outcome.name))
        if (stem and is_named) or _follows_from(target, total):
            found |= {*items, *(one for one, own in values.items() if _follows_from(own, total))}
    # `phq_total` is the longest form's, and not that of the PHQ-4, which has items of the GAD-7.
    if forms := [one for one in draft.totals if is_ready_made_total(outcome.name, one)]:
        named = [one for one in forms if str(len(one.items)) in outcome.name]
        found.update(max(named or forms, key=lambda one: len(one.items)).items)
    sums = {one: own for one, own in values.items() if _follows_from(target, own)}
    for name, own in ({outcome.name: target} | sums).items():
        if items := _summands(own, {one: rest for one, rest in values.items() if one != name}):
            found |= {name, *items}
    return [one.name for one in draft.columns if one.name in found and one is not outcome]


def _values(draft: Draft, columns: list[Column], settings: DataSettings) -> dict[str, Values]:
    """Read the first rows as numbers. An answer in words counts as its position."""
    with open_sheet(draft.file, [one.name for one in columns], settings, Notes()) as sheet:
        rows = [cells for _, cells in islice(sheet.rows, _MOST_ROWS)]
    values = {}
    for column in columns:
        at = sheet.find(column.source or column.name) or 0
        cells = [str(row[at]) if at < len(row) else "" for row in rows]
        known: dict[str, float | None] = dict.fromkeys(map(answer_text, column.missing))
        if column.cut_off is None and not column.numbers:
            for place, (answer, codes) in enumerate(column.coding.items()):
                known |= dict.fromkeys(map(answer_text, (answer, *codes)), place)
        texts = {cell: answer_text(cell) for cell in set(cells)}
        numbers = {cell: known.get(text, as_number(text)) for cell, text in texts.items()}
        values[column.name] = np.array([numbers[cell] for cell in cells], dtype=float)
    return values


def _families(draft: Draft, columns: list[Column]) -> Iterator[tuple[str, list[str]]]:
    """Yield the items of known instruments, and numbered columns with the name that they share."""
    names = {one.name for one in columns}
    yield from (("", one.items) for one in draft.totals if names.issuperset(one.items))
    numbered: dict[str, list[str]] = {}
    for column in columns:
        if match := re.fullmatch(r"(\D+?)(q|item)?\d+[a-z]?", column_key(column.name)):
            numbered.setdefault(match[1], []).append(column.name)
    yield from ((stem, items) for stem, items in numbered.items() if len(items) > 1)


def _follows_from(column: Values, total: Values) -> bool:
    """Whether a column is a total, its cut-off or its bands: one value for each run of totals."""
    both = ~np.isnan(column + total)
    column, total = column[both], total[both]
    if len(column) < _FEWEST_ROWS or len(np.unique(total)) < 3:
        return False
    pairs, counts = np.unique(np.column_stack([total, column]), axis=0, return_counts=True)
    order = np.lexsort((-counts, pairs[:, 0]))
    usual = order[np.unique(pairs[order, 0], return_index=True)[1]]
    steps = pairs[usual, 1]
    runs = 1 + np.count_nonzero(np.diff(steps))
    is_banded = 1 < runs == len(np.unique(steps)) and (runs <= 10 or _is_monotonic(steps))
    beyond_commonest = len(column) - np.unique(column, return_counts=True)[1].max()
    return bool(
        is_banded and len(column) - counts[usual].sum() <= (1 - _AGREEING) * 2 * beyond_commonest
    )


def _is_monotonic(steps: Values) -> bool:
    return bool((np.diff(steps) >= 0).all() or (np.diff(steps) <= 0).all())


def _summands(total: Values, values: dict[str, Values]) -> list[str]:
    """Return the columns of which a total is a sum or a mean, some perhaps reversed."""
    given = ~np.isnan(total)
    names = [name for name, own in values.items() if np.isnan(own[given]).sum() < given.sum() / 2]
    if len(names) < 2 or len(np.unique(total[given])) < 3:
        return []
    total, table = total[given], np.column_stack([values[name][given] for name in names])
    # Blanks count as 0, as in a spreadsheet's sum. Rows that this does not fit are set aside.
    table = np.column_stack([np.nan_to_num(table), np.ones(len(total))])
    fits = np.ones(len(total), dtype=bool)
    for _ in range(4):
        if fits.sum() < len(names) + _FEWEST_ROWS:
            return []
        weights = np.linalg.lstsq(table[fits], total[fits])[0]
        errors = np.abs(table @ weights - total)
        if np.mean(errors < 0.01 * total.std()) > 0.8:
            is_used = np.abs(weights) * table.std(axis=0) > 0.005 * total.std()
            items = [name for name, used in zip(names, is_used, strict=False) if used]
            added = [name for name in items if weights[names.index(name)] > 0]
            if len(added) == 1 and np.nanstd(values[added[0]]) > 1.5 * total.std():
                return added  # It is itself an item, and that is the total.
            return items if len(items) > 1 else []
        fits = errors <= np.quantile(errors, 0.85)
    return []
