"""Change one person in the run's own file, and compare what moves with what the ledger assumes.

An epsilon rests on a bound on how far one person can move a release. Clipping gives that bound
only if nothing in their rows changes how anybody else is read, split, featurised or trained.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fedmental.config.settings import Config
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.system.cache import scratch_cache, sharing
from fedmental.tools.auditing.neighbours import Neighbours, RandomisedRows, Respondents, Users

_DECIMALS = 4  # Beyond these lies the rounding of 32-bit weights.


def sensitivity_ratio(config: Config) -> float | None:
    """The largest move of a release, before noise, over the move that its ledger assumes.

    Above 1, the epsilon does not hold. At most 1 proves nothing, since only a few changes are
    tried. The ledger allots the whole bound to the person who changed, so where others move as
    well, the ratio is 1 plus their move. None without an epsilon.
    """
    if config.privacy.epsilon is None:
        return None
    with neighbours_of(config) as neighbours:
        ratios = [neighbours.ratio(change) for change in neighbours.changes()]
    measured = [ratio for ratio in ratios if ratio is not None]
    if not measured:
        raise InputError(
            f"{config.name}: no file with one person changed could be trained on, so sensitivity "
            "was not measured. Check that the config still runs on its data."
        )
    return round(max(measured), _DECIMALS)


@contextmanager
def neighbours_of(config: Config) -> Iterator[Neighbours]:
    """Their files, and whatever is cached of them, are deleted at the end."""
    # Two files can be compared only under the same draws, and a secure run's are secret.
    config = replace(config, privacy=replace(config.privacy, noise="seeded"))
    is_randomised = mechanism_of(config).name == "randomised-response"
    kind = Users if config.task == "posts" else RandomisedRows if is_randomised else Respondents
    with scratch_folder() as folder:
        yield kind(config, folder)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder for changed copies of the data. It is deleted with their caches."""
    with (
        tempfile.TemporaryDirectory(prefix="fedmental-") as folder,  # Only its owner can enter.
        scratch_cache(Path(folder, "cache")),
        sharing(),
        _unlogged(),
    ):
        yield Path(folder)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Warnings about a changed file would be taken as being about the user's own."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
