"""Choose the groups whose figures are withheld, so that none follows from those that are shown."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from scipy.cluster.hierarchy import DisjointSet

FEWEST_SCORED = 5
"""The scores of a site, a source or an outcome with fewer test people would tell of each."""

Name = TypeVar("Name", bound=Hashable)
Place = tuple[str, str, str]
"""A site, a source and an outcome."""


def withheld(
    groups: Mapping[Name, Iterable[Hashable]], fewest: int, also: Iterable[Name] = ()
) -> set[Name]:
    """Return the groups to withhold from a table that also shows their total.

    `groups` has the people of each group. Those with under `fewest` are withheld, empty ones
    included, and so are those in `also`. The total less the shown groups gives the withheld ones
    together, so the next smallest join them until that is `fewest` people (complementary
    suppression). A person may be in several groups: the people who are in no shown group must
    then be enough too, or none.
    """
    people = {name: set(own) for name, own in groups.items()}
    hidden = {name for name, own in people.items() if len(own) < fewest} | set(also)
    if not hidden:
        return hidden
    shown = sorted(people.keys() - hidden, key=lambda name: (len(people[name]), str(name)))
    times_shown = Counter(person for name in shown for person in people[name])
    together = {person for name in hidden for person in people[name]}
    for name in shown:
        unseen = sum(not times_shown[person] for person in together)
        if len(together) >= fewest and not 0 < unseen < fewest:
            break
        hidden.add(name)
        together |= people[name]
        times_shown.subtract(people[name])
    return hidden


def withheld_in_all(
    tables: Sequence[Mapping[Name, Iterable[Hashable]]], fewest: int, also: Iterable[Name] = ()
) -> set[Name]:
    """Return the groups to withhold from several tables alike, such as of cases and of others."""
    hidden = set(also)
    while True:
        before = len(hidden)
        for table in tables:
            hidden |= withheld(table, fewest, hidden & table.keys())
        if len(hidden) == before:
            return hidden


def withheld_parts(rows: Iterable[tuple[Hashable, str, str, str]]) -> dict[str, set[str]]:
    """Return what to withhold of each `site`, `source` and `outcome`, given those of each test row.

    A row is its person and those three. One part may lie within another, as a survey's outcomes
    do. It is then withheld with the other, or else the other is one more total to subtract from.
    """
    people: dict[Place, set[Hashable]] = defaultdict(set)
    for person, site, source, outcome in rows:
        people[site, source, outcome].add(person)
    parts = [{place: place[kind] for place in people} for kind in range(3)]
    # The whole is a total too, and so are the sites that have some sources to themselves.
    totals: list[Mapping[Place, Any]] = [*parts, _linked(people), dict.fromkeys(people, "")]
    hidden: list[set[Any]] = [set() for _ in totals]
    nests = [
        (outer, inner, _nested(people, totals[outer], parts[inner]))
        for outer, inner in product(range(len(totals)), range(len(parts)))
        if outer != inner
    ]
    while True:
        before = sum(map(len, hidden))
        for outer, inner, nest in nests:
            for name, own in nest.items():
                also = (one for one in own if one is None or one in hidden[inner])
                found = set(own) if name in hidden[outer] else withheld(own, FEWEST_SCORED, also)
                hidden[inner] |= found - {None}
        if sum(map(len, hidden)) == before:
            return dict(zip(("site", "source", "outcome"), hidden, strict=False))


def _linked(places: Collection[Place]) -> dict[Place, Hashable]:
    """Give one name to all the places that a chain of shared sites and sources joins."""
    joined = DisjointSet([(kind, place[kind]) for place in places for kind in (0, 1)])
    for site, source, _ in places:
        joined.merge((0, site), (1, source))
    return {place: joined[0, place[0]] for place in places}


def _nested(
    people: Mapping[Place, set[Hashable]], outer: Mapping[Place, Any], inner: Mapping[Place, str]
) -> dict[Any, dict[str | None, set[Hashable]]]:
    """For each outer part, the people of the inner parts within it, and under None its others."""
    around = defaultdict(set)
    for place in people:
        around[inner[place]].add(outer[place])
    nest: dict[Any, dict[str | None, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    for place, own in people.items():
        is_within = len(around[inner[place]]) == 1
        nest[outer[place]][inner[place] if is_within else None] |= own
    return nest
