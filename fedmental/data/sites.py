"""Read or simulate each person's site, and choose whom each site trains on."""

from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

import numpy as np

from fedmental.config.sections import MAX_SITES, SiteSettings
from fedmental.config.settings import DataSettings, as_list
from fedmental.data.headers import cell_text, plain
from fedmental.data.labels import label_text
from fedmental.data.partition import draw, seed_key, side_at
from fedmental.errors import InputError

MAX_SITE_CHARACTERS = 80


def site_key(name: object) -> str:
    """Normalise a site's name, so that neither its spelling nor the rows' order matters."""
    key = label_text(name)
    return "" if key == "-" else key


class SiteNames:
    """Remembers each site's name as it was first written, in any of a task's files."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def of(self, cell: object, place: str) -> str:
        """Return the name of a cell's site. Raises InputError if it is blank or no site's name."""
        key = site_key(cell)
        if not key:
            raise InputError(
                f"{place}: the site is blank, or a mark such as NA. Fill it in on every row, or "
                "leave out --data.site_column."
            )
        if key in self._names:
            return self._names[key]
        is_name = len(key) <= MAX_SITE_CHARACTERS and not isinstance(cell, dict | list)
        if not is_name or len(self._names) == MAX_SITES:
            raise InputError(
                f"{place}: these are not sites: the limits are {MAX_SITES:,} sites and "
                f"{MAX_SITE_CHARACTERS} characters. Name the column with --data.site_column."
            )
        self._names[key] = " ".join(cell_text(cell).encode(errors="replace").decode().split())
        return self._names[key]


def made_up_sites(
    people: Iterable[tuple[str, str]], settings: SiteSettings, data: DataSettings, seed: int
) -> dict[tuple[str, str], str]:
    """Assign each person, given by their key and label, to a simulated site.

    With `--sites.label_skew`, each label's shares over the sites are drawn from a Dirichlet
    distribution, after Hsu et al. (2019). A site that gets nobody to train on takes half of the
    largest, unless sites decide who trains: one person's label must not decide that for another.
    """
    assert settings.count is not None
    sizes = np.arange(1, settings.count + 1) ** -float(settings.size_skew)
    sizes /= sizes.sum()
    digits = len(str(settings.count))

    @cache
    def bounds(label: str) -> list[float]:
        shares = sizes
        if settings.label_skew is not None:
            generator = np.random.default_rng([seed, seed_key(label)])
            shares = generator.dirichlet(settings.label_skew * len(sizes) * sizes)
        return np.cumsum(shares)[:-1].tolist()

    members: list[list[tuple[str, str]]] = [[] for _ in sizes]
    for key, label in dict.fromkeys(people):
        place = np.searchsorted(bounds(label), draw(seed, "site", key), side="right")
        members[place].append((key, label))

    def trains(person: tuple[str, str]) -> bool:
        return side_at(draw(seed, "side", person[0]), data) == "train"

    for own in () if settings.may_be_empty or settings.train_people or data.left_out else members:
        if not any(map(trains, own)):
            largest = max(members, key=len)
            largest.sort(key=lambda one: (not trains(one), draw(seed, "order", one[0])))
            own += largest[1::2]
            del largest[1::2]
    return {one: f"site-{at:0{digits}d}" for at, own in enumerate(members, 1) for one in own}


def file_sites(sources: Iterable[str]) -> dict[str, str]:
    """Name a site for each source: its path without the extension, unless two would be alike."""
    stems = {source: PurePosixPath(source).with_suffix("").as_posix() for source in sources}
    return stems if len(set(stems.values())) == len(stems) else {name: name for name in stems}


def left_out_sites(sites: set[str], data: DataSettings) -> set[str]:
    """Return the sites that `--data.left_out` holds out for testing, ignoring letter case."""
    known = {plain(site): site for site in sorted(sites)}
    found = set()
    for name in as_list(data.left_out):
        if plain(name) not in known:
            listed = ", ".join(list(known.values())[:30])
            raise InputError(f"--data.left_out: no site is called {name!r}. Choose from: {listed}.")
        found.add(known[plain(name)])
    if found == sites:
        raise InputError("--data.left_out leaves no site to train on. Name fewer.")
    return found


def first_at_each_site(
    people: Iterable[tuple[str, str]], cap: int, seed: int
) -> set[tuple[str, str]]:
    """Choose at most `cap` people at each site, from (site, key) pairs.

    The choice depends only on the keys and the seed.
    """
    keys_at: dict[str, set[str]] = {}
    for site, key in people:
        keys_at.setdefault(site, set()).add(key)
    return {
        (site, key)
        for site, keys in keys_at.items()
        for key in sorted(keys, key=lambda key: (draw(seed, "order", key), key))[:cap]
    }


def rows_by_site(sites: Iterable[str]) -> dict[str, list[int]]:
    """Group row numbers by site, with the sites in sorted order."""
    rows: dict[str, list[int]] = {}
    for row, site in enumerate(sites):
        rows.setdefault(site, []).append(row)
    return dict(sorted(rows.items()))
