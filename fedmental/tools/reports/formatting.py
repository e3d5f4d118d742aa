"""Numbers as the report's tables show them."""

import re
from collections.abc import Iterable, Mapping
from statistics import fmean

from fedmental.metrics.withholding import FEWEST_SCORED
from fedmental.tools.reports.intervals import Interval

ANLS = "ANLS"
NOTHING = "n/a"
NOT_TESTABLE = "not testable"
WITHHELD = "withheld"
WITHHELD_NOTE = (
    f"A site, source or outcome of under {FEWEST_SCORED} test people is withheld, and so is any "
    "that would give it away by subtraction."
)
SIMULATED = " (simulated)"
NO_SPREAD = "no spread"
NO_SPREAD_NOTE = f'"{NO_SPREAD.capitalize()}": the resamples agree, which is not certainty.'
_IN_LABEL = re.compile(r"\bepsilon \d[\d.e+-]*+(?! \(simulated)")


def number(value: float | None, form: str = ".3f") -> str:
    """Format a number, or "n/a" for None."""
    return NOTHING if value is None else format(value, f"z{form}")  # Never "-0.000".


def epsilon_text(value: float | None, noise: str | None, form: str = ".3g") -> str:
    """Format an epsilon, as "1 (simulated)" if its noise is seeded, which protects nobody."""
    return number(value, form) + SIMULATED * (value is not None and noise == "seeded")


def epsilon_label(label: str, noise: str | None) -> str:
    """Do the same for an epsilon in a run's label, which a sweep puts there."""
    return _IN_LABEL.sub(rf"\g<0>{SIMULATED}", label) if noise == "seeded" else label


def mean(values: Iterable[float | None]) -> str:
    """Format the mean of the values that are known, or "n/a" if none is."""
    known = [value for value in values if value is not None]
    return number(fmean(known) if known else None)


def mean_count(counts: Iterable[float | None]) -> str:
    """Do the same for counts of people, whose mean need not be whole."""
    known = [count for count in counts if count is not None]
    return f"{fmean(known):,.1f}".removesuffix(".0") if known else NOTHING


def has_spread(interval: Interval) -> bool:
    """Whether an interval has any width."""
    return interval[1] - interval[0] > 1e-9


def span(interval: Interval | None, form: str = ".3f") -> str:
    """Format an interval. One with no width is "no spread", since it is not certainty."""
    if interval is None:
        return NOTHING
    if not has_spread(interval):
        return NO_SPREAD
    return f"{number(interval[0], form)} to {number(interval[1], form)}"


def with_span(value: float | None, interval: Interval | None) -> str:
    """Format a number, with its interval in brackets if it has one."""
    if value is None or interval is None:
        return number(value)
    return f"{number(value)} ({span(interval)})"


def estimate_text(estimate: Mapping[str, float]) -> str:
    """Format a `value` with its interval, from `low` to `high`."""
    return with_span(estimate["value"], (estimate["low"], estimate["high"]))


def p_value(p: float | None) -> str:
    """Format a p-value, as "<0.001" if it is smaller."""
    return "<0.001" if p is not None and p < 0.001 else number(p)


def counted(count: int, thing: str) -> str:
    """Format a count with its noun, such as "1 run" or "3 runs"."""
    return f"{count:,} {thing}" if count == 1 else f"{count:,} {thing}s"
