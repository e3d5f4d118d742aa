"""The most that one person can have spent over all the private runs of a study."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

_USUAL_DELTA = 1e-5


def total_spent(results: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Compose the runs' ledgers into `epsilon`, `epsilon_replace` and `delta`, or return None.

    A person is taken to train in every run, except in the one fold of a seed that tests them.
    `runs` is how many runs that is, and `open_runs` counts those with no epsilon.
    """
    from strategies.accounting import total_epsilon  # Slow, and only private studies need it.

    settings = defaultdict(list)
    for result in results:
        if result["privacy"]:
            settings[result["name"], result["seed"], result.get("folds")].append(result)
    ledgers = []
    for (_, _, folds), own in settings.items():
        own.sort(key=lambda result: result["privacy"]["epsilon"])
        has_every_fold = folds == len(own) == len({result.get("fold") for result in own})
        ledgers += [result["privacy"] for result in (own[1:] if has_every_fold else own)]
    if not ledgers:
        return None
    delta = min((one["delta"] for one in ledgers if one["delta"]), default=0.0)
    charges = [charge for ledger in ledgers for charge in _charges(ledger)]
    return {
        "epsilon": total_epsilon(charges, delta or _USUAL_DELTA, replaced=False),
        "epsilon_replace": total_epsilon(charges, delta or _USUAL_DELTA, replaced=True),
        "delta": delta,
        "runs": len(ledgers),
        "open_runs": sum(not result["privacy"] for result in results),
    }


def _charges(ledger: dict[str, Any]) -> list[dict[str, Any]]:
    is_listed = ledger["delta"] and ledger.get("epsilon_replace") is not None
    return ledger["releases"] if is_listed else [{"epsilon": ledger["epsilon"], "count": 1}]


def total_in_words(total: dict[str, Any]) -> str:
    """Put the result of `total_spent` in a sentence or two."""
    text = (
        f"Each epsilon is that of one run. One person may be trained on in {total['runs']:,} of "
        f"these private runs, and so spend a total epsilon of up to {total['epsilon']:.3g} (delta "
        f"{total['delta']:g}; {total['epsilon_replace']:.3g} for their data replaced)."
    )
    if total["open_runs"]:
        text += " No total covers the runs that have no epsilon."
    return text
