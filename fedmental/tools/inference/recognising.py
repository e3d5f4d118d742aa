"""Find the people of a run in another file.

An id proves nothing by itself, since other files also number from 1. Nor do a short survey's
answers, and leaving out everybody who answers like a training person would bias the scores. So
each kind of match counts only if the file has far more of them than chance would give.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap, zip_longest
from operator import ne

from scipy.stats import binom

from fedmental.runs.people import SEPARATOR, Hashed, Person, RunPeople, hashed, salted

_SIGNIFICANCE = 1e-3
_TRIALS = 10_000  # Pairs of strangers, to measure how often two people agree by chance.
_SURE_BITS = 64  # So rare that it allows for answers and words that depend on each other.
_SAMPLE_ROWS, _SAMPLE_PARTS = 10, 200  # Enough to tell how common each word or answer is.
_ENOUGH_ROWS = 5
_FEWEST_DIFFERENCES = 4
_FEWEST_IN_A_COPY = 20


def sides_in_run(people: Mapping[str, Person], run: RunPeople, ids_prove: bool) -> dict[str, str]:
    """Return the side that each recognised person of one file had in the run."""
    file = _Comparison(people, run)
    by_id = file.by_id(ids_prove)
    has_ids = any(people[key].has_id for key in by_id)
    return file.by_rows([key for key in people if key not in by_id], has_ids) | by_id


def _beyond_chance(hits: int, tries: int, chance: float) -> bool:
    return bool(hits and binom.sf(hits - 1, tries, chance) < _SIGNIFICANCE)


def _parts(row: str) -> Iterator[tuple[int, str]]:
    """Number a row's first words or answers."""
    return enumerate(row.split(SEPARATOR, _SAMPLE_PARTS)[:_SAMPLE_PARTS])


def _first_side(people: Sequence[Hashed]) -> str:
    return min((one.side for one in people), key=["train", "validation", "test"].index)


class _Comparison:
    """One file's people beside a run's."""

    def __init__(self, people: Mapping[str, Person], run: RunPeople) -> None:
        self.people, self.known, self.salt = people, run.people, run.salt
        self.hashes = {key: hashed(one, run.salt) for key, one in people.items()}
        self.with_id: dict[str, list[Hashed]] = defaultdict(list)
        self.holders: dict[str, list[int]] = defaultdict(list)
        for at, one in enumerate(run.people):
            self.with_id[one.id].append(one)
            for row in set(one.rows):
                self.holders[row].append(at)
        rows = [row for one in people.values() for row in dict(one.rows[:_SAMPLE_ROWS])]
        self.rows, self.parts = len(rows), Counter(p for row in rows for p in _parts(row))

    def by_id(self, ids_prove: bool) -> dict[str, str]:
        """Recognise those who have both the id and the rows of one of the run's people."""
        paired = [key for key, one in self.hashes.items() if one.id in self.with_id]
        own = [self.hashes[key] for key in paired]
        namesakes = [self.with_id[one.id] for one in own]
        same = [self._agreeing(*pair) for pair in zip(own, namesakes, strict=True)]
        hits, tries = sum(map(bool, same)), len(paired)
        is_proved = False
        if hits:
            draw = random.Random(0)
            strangers = [(draw.choice(own), draw.choice(namesakes)) for _ in range(_TRIALS)]
            strangers = [(one, others) for one, others in strangers if one.id != others[0].id]
            chance = sum(bool(self._agreeing(*pair)) for pair in strangers) + 1
            # Two files that are sorted alike also agree between neighbouring ids.
            neighbours = zip(own, namesakes[2:], strict=False)
            nearby = sum(bool(self._agreeing(*pair)) for pair in neighbours)
            is_proved = _beyond_chance(hits, tries, chance / (len(strangers) + 1)) and (
                hits == tries or _beyond_chance(hits, tries, nearby / tries)
            )
        found = {}
        for key, others, agreeing in zip(paired, namesakes, same, strict=True):
            if ids_prove and self.people[key].has_id:
                found[key] = _first_side(others)
            elif agreeing and (is_proved or self._is_rare(key, agreeing[0], tries)):
                found[key] = _first_side(agreeing)
        return found

    def _agreeing(self, one: Hashed, others: Sequence[Hashed]) -> list[Hashed]:
        """Keep those who have all of `one`'s rows, or the reverse, or share one of their own."""
        rows, found = Counter(one.rows), []
        for other in others:
            if shared := rows.keys() & other.rows:
                theirs = Counter(other.rows)
                is_own = any(len(self.holders[row]) == 1 for row in shared)
                found += [other] * (is_own or rows <= theirs or theirs <= rows)
        return found

    def by_rows(self, keys: Sequence[str], has_ids: bool) -> dict[str, str]:
        """Recognise people by their rows alone. `has_ids` says that others were found by id."""
        twins = {key: twin for key in keys if (twin := self._twin(self.hashes[key]))}
        # How often one of the run's own people would be taken for another (Good 1953).
        mistaken = sum(bool(self._twin(one, at)) for at, one in enumerate(self.known))
        chance = (mistaken + 0.5) / (len(self.known) + 1)
        hits = len({(twin.id, twin.whole) for twin in twins.values()})
        is_proved = hits > 3 * chance * len(keys) and _beyond_chance(hits, len(keys), chance)
        alike: dict[str, list[Hashed]] = defaultdict(list)
        for one in self.known:
            alike[one.whole].append(one)
        sides = {whole: Counter(one.side for one in own) for whole, own in alike.items()}
        lone = sum(len(own) == 1 for own in alike.values()) / len(self.known)
        share = 0.0  # Of these people, how many are the run's.
        if not has_ids and self._is_extract(alike, lone):
            is_proved, share = True, 1.0
        elif is_proved and not has_ids:
            share = min(len(twins) / len(keys) / max(lone, chance), 1.0)
        pairs = math.inf if mistaken else len(keys) * len(self.known)
        found = {
            key: twin.side
            for key, twin in twins.items()
            if is_proved
            or self._is_rare(key, twin, math.inf)
            or (self._is_rare(key, twin, pairs) and self._is_unlike_others(key))
        }
        # People with the same rows can stand in for each other, so each side loses its share.
        owed: dict[str, float] = defaultdict(float)
        for key in sorted(keys, key=lambda key: (self.hashes[key].whole, self.hashes[key].id)):
            if key not in found and (others := alike.get(whole := self.hashes[key].whole)):
                weight = 1.0 if self._is_rare(key, others[0], math.inf) else share
                owed[""] += 1 - weight
                for side, count in sides[whole].items():
                    owed[side] += weight * count / len(others)
                side = max(owed, key=owed.__getitem__)
                owed[side] -= 1
                found |= {key: side} if side else {}
        return found

    def _twin(self, one: Hashed, itself: int | None = None) -> Hashed | None:
        """Return the person of the run who alone has much of what `one` wrote or answered."""
        rows = set(one.rows)
        few = (own for row in sorted(rows) if len(own := self.holders.get(row, ())) <= 2)
        others = ([at for at in own if at != itself] for own in few)
        for at, shared in Counter(own[0] for own in others if len(own) == 1).most_common(1):
            fewest = min(len(rows), len(set(self.known[at].rows)))
            if shared >= min(fewest / 2, _ENOUGH_ROWS):
                return self.known[at]
        return None

    def _is_extract(self, alike: Mapping[str, Sequence[Hashed]], lone: float) -> bool:
        """Whether the file is the run's data or a part of it.

        `lone` is the share of the run's people whom nobody else resembles, which is also how often
        a new person would resemble none of them.
        """
        counts = Counter(one.whole for one in self.hashes.values())
        if not counts.keys() <= alike.keys():
            return False
        if counts == {whole: len(own) for whole, own in alike.items()}:
            return counts.total() >= _FEWEST_IN_A_COPY
        people = sum(min(count, len(alike[whole])) for whole, count in counts.items())
        has_lone = sum(len(alike[whole]) == 1 for whole in counts) >= people * lone / 2
        return has_lone and (1 - lone) ** people < _SIGNIFICANCE

    def _is_unlike_others(self, key: str) -> bool:
        """Whether nobody else in the file has nearly this row, as many have at a scale's end."""
        return all(
            sum(starmap(ne, zip_longest(_parts(row), _parts(theirs)))) >= _FEWEST_DIFFERENCES
            for other, person in self.people.items()
            if other != key
            for theirs, _ in person.rows[:1]
            for row, _ in self.people[key].rows[:1]
        )

    def _is_rare(self, key: str, other: Hashed, pairs: float) -> bool:
        """Whether the rows that two people share would not recur in so many pairs of strangers."""
        shared = {row for row, _ in self.people[key].rows if salted(self.salt, row) in other.rows}
        counts = (self.parts[part] for row in shared for part in _parts(row))
        bits = sum(math.log2((self.rows + 2) / (count + 1)) for count in counts)
        return bits >= min(math.log2(pairs / _SIGNIFICANCE), _SURE_BITS)
