"""Which site has each person, and whom each site trains on."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import PurePosixPath

import numpy as np

from fedmental.config.sites import SiteSettings
from fedmental.draws import draw, seed_key
from fedmental.errors import InputError
from fedmental.records.headers import plain


def made_up_sites(settings: SiteSettings, seed: int) -> Callable[[str, str], str]:
    """A person's site, from their own key and label alone (Hsu et al. 2019)."""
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

    def site_of(key: str, label: str) -> str:
        number = np.searchsorted(bounds(label), draw(seed, "site", key), side="right")
        return f"site-{number + 1:0{digits}d}"

    return site_of


def file_sites(sources: Iterable[str]) -> dict[str, str]:
    """Each path's site: its name without the extension, unless two would then be alike."""
    stems = {source: PurePosixPath(source).with_suffix("").as_posix() for source in sources}
    return stems if len(set(stems.values())) == len(stems) else {name: name for name in stems}


def named_sites(names: Sequence[str], sites: Iterable[str], option: str) -> set[str]:
    known = {plain(site): site for site in sorted(sites)}
    for name in names:
        if plain(name) not in known:
            listed = ", ".join(list(known.values())[:30])
            raise InputError(f"{option}: no site is called {name!r}. Choose from: {listed}.")
    return {known[plain(name)] for name in names}


def first_at_each_site(
    people: Iterable[tuple[str, str]], cap: int, seed: int
) -> set[tuple[str, str]]:
    """Of these sites and keys, at most `cap` a site. Who is taken follows from the keys."""
    keys_at: dict[str, set[str]] = {}
    for site, key in people:
        keys_at.setdefault(site, set()).add(key)
    return {
        (site, key)
        for site, keys in keys_at.items()
        for key in sorted(keys, key=lambda key: (draw(seed, "order", key), key))[:cap]
    }


def rows_by_site(sites: Iterable[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, site in enumerate(sites):
        rows.setdefault(site, []).append(row)
    return dict(sorted(rows.items()))
