"""The section of a config that says how institutions take part."""

from dataclasses import dataclass
from typing import Literal

from fedmental.config.rules import require, require_positive

MAX_SITES = 10_000


@dataclass(frozen=True)
class SiteSettings:
    """Sites: each path, or each value of --data.site_column.

    Args:
        model: One `joint` model; each site's own, trained `alone` with no noise; or the joint one
            made `personal` at each site.
        as_clients: In a federated run, each site is one Flower client. Privacy stays by person.
        train_people: Use at most this many training people at each site.
        count: Cut the data into this many made-up sites.
        label_skew: Their Dirichlet concentration: 0.1 gives most sites one class, 100 the same mix.
        size_skew: The k-th made-up site's size goes as k to the minus this. 0 makes them equal.
    """

    model: Literal["joint", "alone", "personal"] = "joint"
    as_clients: bool = False
    train_people: int | None = None
    count: int | None = None
    label_skew: float | None = None
    size_skew: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "sites", "train_people", "label_skew")
        count = self.count
        require(count is None or 2 <= count <= MAX_SITES, "sites.count", count, f"2 to {MAX_SITES}")
        require(0 <= self.size_skew <= 10, "sites.size_skew", self.size_skew, "0 to 10")
        is_skewed = self.label_skew is not None or self.size_skew > 0
        require(bool(count) or not is_skewed, "sites.count", "not set", "given with a skew")
