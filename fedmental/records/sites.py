"""Read the column that says whose each row is."""

from fedmental.config.sites import MAX_SITES
from fedmental.errors import InputError
from fedmental.records.headers import cell_text
from fedmental.records.labels import label_text

MAX_SITE_CHARACTERS = 80


def site_key(name: object) -> str:
    """The same for every spelling of a site, so no order of the rows can change it."""
    key = label_text(name)
    return "" if key == "-" else key


class SiteNames:
    """Each site's name as it was first written, in any of a task's files."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def of(self, cell: object, place: str) -> str:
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


class SiteBook:
    """Collects one site for each id of a file, and refuses a second."""

    def __init__(self, names: SiteNames) -> None:
        self.sites: dict[str, str] = {}
        self._names = names
        self._places: dict[str, str] = {}

    def note(self, person: str, cell: object, place: str) -> str:
        """The row's site. `person` is empty where the row has no id."""
        site = self._names.of(cell, place)
        if not person:
            return site
        first_place = self._places.setdefault(person, place)
        if self.sites.setdefault(person, site) != site:
            raise InputError(
                f"{place}: this id is at another site at {first_place}. Give each person one "
                "site. If each site numbers its own people, put the site's name in their ids, or "
                "give a file a site."
            )
        return site
