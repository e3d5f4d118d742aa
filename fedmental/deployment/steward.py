"""`fedmental spent`: what a site's people have spent, on which runs, and what is left."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.deployment.ledger_file import LEDGER, most_spent, read_ledger
from fedmental.deployment.policy import Site


def spent(folder: PathLike) -> dict[str, Any]:
    """Each epsilon is that of the person who has spent most. It names nobody."""
    site = Site.open(Path(folder))
    policy = site.policy
    ledger = read_ledger(site.folder / LEDGER)
    unexplained = {person: Counter(own) for person, own in ledger["spent"].items()}
    runs = []
    for record in ledger["runs"].values():
        histories: dict[str, Counter[str]] = {}
        for name, times in record["charges"].items():
            for person, count in times.items():
                histories.setdefault(person, Counter())[name] = count
                unexplained[person][name] -= count
        has_no_noise = record.get("has_no_noise", False)
        runs.append(
            {key: record[key] for key in ("begun", "label", "config")}
            | {"people": len(histories), "has_no_noise": has_no_noise}
            | {"epsilon": most_spent(histories.values(), policy)}
        )
    earlier = [+own for own in unexplained.values() if +own]
    if earlier:
        unnamed = {"begun": "", "label": "runs that format 1 did not name", "config": ""}
        counted = {"people": len(earlier), "epsilon": most_spent(earlier, policy)}
        runs.insert(0, unnamed | counted | {"has_no_noise": False})
    most = most_spent(ledger["spent"].values(), policy)
    return {
        "site": policy.name,
        "cap": policy.epsilon,
        "delta": policy.delta,
        "neighbours": policy.neighbours,
        "people": len(ledger["spent"]),
        "spent": most,
        "left": None if policy.epsilon is None else max(policy.epsilon - most, 0.0),
        "runs": runs,
    }


def format_spent(found: dict[str, Any]) -> str:
    lines = [
        f"{found['site']}: {found['people']:,} people have been charged. The most that one has "
        f"spent is epsilon {found['spent']:.3g} (delta {found['delta']:g}, {found['neighbours']} "
        "neighbours)."
    ]
    for run in found["runs"]:
        name = " ".join(filter(None, (run["begun"], run["label"], run["config"])))
        costs = [f"epsilon {run['epsilon']:.3g}, {run['people']:,} people"] if run["people"] else []
        if run["has_no_noise"]:
            costs.append("updates that the site did not noise, which no epsilon here covers")
        lines.append(f"  {name}: {'; and '.join(costs)}")
    if found["cap"] is None:
        return "\n".join([*lines, "The policy sets no cap."])
    left = (
        f"Of the cap of {found['cap']:g}, {found['left']:.3g} is left. Epsilons add up to less "
        "than their sum, so a dearer run may fit: the coordinator's --dry-run tells."
    )
    return "\n".join([*lines, left])
