"""How many of each class fall on each side, and whether that is enough to conclude anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fedmental.config.settings import DataSettings

ClassCounts = dict[str, dict[str, int]]
"""By side, then by class."""

# With ten people, a recall's 95% interval is still about 0.25 either way.
FEWEST = 10


def count_classes(sides: Mapping[str, Iterable[str]], classes: Sequence[str]) -> ClassCounts:
    counters = {side: Counter(labels) for side, labels in sides.items()}
    return {side: {name: own[name] for name in classes} for side, own in counters.items()}


def scarcity_warnings(counts: ClassCounts, data: DataSettings, outcome: str = "") -> list[str]:
    """At most one for each side. A side that has nobody at all was left out on purpose."""
    remedies = {
        "train": "the model can hardly learn it. Add people, or merge classes",
        "validation": "the kept model and its operating point are partly luck. Average over "
        "--data.folds 5 or several seeds",
        "test": "its scores mean little. Test everybody once, with a sweep and --data.folds 5",
    }
    if data.folds:
        remedies["test"] = "this fold's scores mean little alone. Read them over all folds"
        remedies["validation"] = "the kept model and its operating point are partly luck"
    warnings = []
    for side, own in counts.items():
        name = min(own, key=own.__getitem__)
        if own[name] < FEWEST and any(own.values()):
            which = f"{name!r} to {outcome}" if outcome else f"the class {name!r}"
            warnings.append(
                f"Too few: the {side} side has under {FEWEST} people with {which}, so "
                f"{remedies[side]}."
            )
    return warnings
