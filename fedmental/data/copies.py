"""Find files that hold another file's rows, under whatever ids and in whatever order.

Different people often answer a short survey alike. So rows are a copy only where two samples of
one population would hardly ever have so much in common.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise
from pathlib import Path

_CHANCE = 1e-4  # Of calling any of a command's files a copy that is none.
_LEAST_SHARE = 0.1  # Less can be quotations or retweets.
_LEAST_WORDS = 8
_MOST_HOLDERS = 30

_Rows = Sequence[Hashable]


@dataclass(frozen=True, eq=False)
class Contents:
    """A file's answers or posts, by column, and each row's id, which is empty if it has none.

    Files with one `link` already say which of their rows are the same person.
    """

    path: Path
    ids: Sequence[str]
    columns: Mapping[str, Sequence[str | None]]
    link: str = ""


@dataclass(frozen=True)
class Overlap:
    """Rows of `copy` that are also in `of`.

    `is_whole` says that `copy` holds nothing else, and `by_id` that the rows have the same ids.
    """

    copy: Contents
    of: Contents
    rows: int
    is_whole: bool
    by_id: bool

    def __str__(self) -> str:
        return (
            f"{self.copy.path.name}: {self.rows:,} of its {len(self.copy.ids):,} rows are also in "
            f"{self.of.path.name}, as in a copy or another download"
        )


def overlaps(files: Sequence[Contents], id_form: Callable[[str], str]) -> Iterator[Overlap]:
    """Yield each pair of files that share more rows than chance explains."""
    if len(files) < 2:
        return

    @cache
    def rows_of(file: Contents, columns: frozenset[str]) -> list[int]:
        return list(map(hash, zip(*(file.columns[name] for name in sorted(columns)), strict=True)))

    # Of two equal files, the one with the longer name is the copy: `survey (1).csv`.
    ordered = sorted(files, key=lambda f: (-len(f.ids), -len(f.columns), len(f.path.name), f.path))
    chance = _CHANCE / math.comb(len(files), 2)
    for large, small in _candidates(ordered, rows_of):
        shared = frozenset(large.columns.keys() & small.columns.keys())
        is_linked = large.link and large.link == small.link
        if is_linked or len(shared) <= min(len(large.columns), len(small.columns)) / 2:
            continue
        theirs, ours = (
            list(zip(map(id_form, one.ids), rows_of(one, shared), strict=True))
            for one in (large, small)
        )
        alike = {pair for pair in set(theirs).intersection(ours) if pair[0]}
        left, own = ([pair[1] for pair in one if pair not in alike] for one in (theirs, ours))
        rows = len(ours) - len(own) + (Counter(left) & Counter(own)).total()
        is_whole = rows == len(ours) and len(shared) == len(small.columns)
        words = sum(len(str(small.columns[name][0]).split()) for name in shared)
        if not own or _is_copied(own, left, words, chance):
            yield Overlap(small, large, rows, is_whole, by_id=not own)


def times_repeated(file: Contents, id_form: Callable[[str], str]) -> int:
    """Return how often a file holds all of its rows as other people's: 2 if it was pasted twice."""
    rows = zip(file.ids, zip(*file.columns.values(), strict=True), strict=True)
    people = {(id_form(own) or at, row) for at, (own, row) in enumerate(rows)}
    counts = Counter(row for _, row in people).values()
    # By chance, each count is even at most half of the time.
    return math.gcd(*counts) if 0.5 ** len(counts) < _CHANCE / 100 else 1


def _candidates(
    files: Sequence[Contents], rows_of: Callable[[Contents, frozenset[str]], list[int]]
) -> list[tuple[Contents, Contents]]:
    """List the pairs to compare: all, or among many files those that have a rare row in common."""
    files = [file for file in files if file.ids]
    if len(files) <= _MOST_HOLDERS:
        return list(combinations(files, 2))
    holders = defaultdict(list)
    for at, file in enumerate(files):
        rows = rows_of(file, frozenset(file.columns))
        for row in {*rows, hash(tuple(sorted(rows)))}:
            holders[row].append(at)
    rare = (own for own in holders.values() if len(own) <= _MOST_HOLDERS)
    pairs = {pair for own in rare for pair in combinations(own, 2)}
    return [(files[one], files[other]) for one, other in sorted(pairs)]


def _is_copied(small: _Rows, large: _Rows, words: int, chance: float) -> bool:
    """Test against the hypothesis that the pooled rows were dealt to the two files at random."""
    ours, theirs = Counter(small), Counter(large)
    if (ours & theirs).total() < _LEAST_SHARE * len(small):
        return False
    from scipy.stats import binom

    pooled, total = ours + theirs, len(small) + len(large)
    share = len(small) / total
    # A row that occurs twice has one in each file at most half of the time.
    twice = [row for row, count in pooled.items() if count == 2]
    apart = sum(ours[row] == 1 for row in twice)
    if binom.sf(apart - 1, len(twice), 2 * share * len(large) / (total - 1)) < chance / 100:
        return True
    if not ours <= theirs:
        return False
    counts = list(pooled.values())
    each = binom.logpmf if ours == theirs else binom.logcdf
    within = each([count // 2 for count in counts], counts, share).sum()
    if within - binom.logpmf(len(small), total, share) < math.log(chance):
        return True
    # Too few rows for those tests can still be too long to agree by chance.
    repeated = sum(count for count in theirs.values() if count > 1) / len(large)
    if words >= _LEAST_WORDS and len(ours) > 2 and repeated ** len(ours) < chance:
        return True
    # Too few answers can still come in the same order. A sorted file's order tells nothing.
    steps, starts = Counter(pairwise(small)), Counter(small[:-1])
    order = sum(count * math.log(count / starts[row]) for (row, _), count in steps.items())
    return small in (large[: len(small)], large[-len(small) :]) and order < 2 * math.log(chance)
