"""What a site keeps between requests: of each kind, only the latest, and only while it holds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fedmental.config.settings import DataSettings, as_list
from fedmental.deployment.policy import Site

Value = TypeVar("Value")

_latest: dict[tuple[Path, str], tuple[object, Any]] = {}


def remembered(site: Site, kind: str, key: object, make: Callable[[], Value]) -> Value:
    """Made again if the `key` or one of the site's files has changed."""
    data = site.own_data()
    files = map(Path, [data["path"], data["split_keys"], *as_list(data.get("schema"))])
    stamps = [(one.stat().st_mtime_ns, one.stat().st_size) for one in files if one.exists()]
    place = site.folder, kind
    if place not in _latest or _latest[place][0] != (key, stamps):
        _latest.pop(place, None)  # So that the old and the new are never both in memory.
        _latest[place] = (key, stamps), make()
    return _latest[place][1]


def remembered_reading(
    site: Site, settings: DataSettings, read: Callable[[DataSettings], Value]
) -> Value:
    return remembered(site, "reading", (read, settings), lambda: read(settings))


def forget(site: Site) -> None:
    for place in [place for place in _latest if place[0] == site.folder]:
        del _latest[place]
