"""The most that one person can have spent over all the private runs of a study."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fedmental.tools.reports.formatting import epsilon_text, is_simulated

_USUAL_DELTA = 1e-5


def total_spent(results: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Compose the runs' ledgers into `epsilon`, `epsilon_replace` and `delta`, or return None.

    A person is taken to train in every run, except in the one fold of a seed that tests them.
    `runs` is how many runs that is, and `open_runs` counts those with no epsilon. `noise` is
    seeded if any run's is.
    """
    from strategies.accounting import total_epsilon  # Slow, and only private studies need it.

    settings = defaultdict(list)
    for result in results:
        if result["privacy"] and not _adapts_a_received_model(result, results):
            data = result["data"]["checksum"]
            settings[result["name"], data, result["seed"], result.get("folds")].append(result)
    ledgers = []
    for (*_, folds), own in settings.items():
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
        "noise": "seeded" if any(map(is_simulated, ledgers)) else "secure",
        "runs": len(ledgers),
        "open_runs": sum(not result["privacy"] for result in results),
    }


def _adapts_a_received_model(result: dict[str, Any], results: Sequence[dict[str, Any]]) -> bool:
    """Whether it is a site's personal model, beside the joint one that the site was sent.

    No client sent an update for either in its own run, and both carry the same ledger.
    """

    def is_received(one: dict[str, Any], kind: str) -> bool:
        is_idle = one["setting"] in ("federated", "split") and one["cost"]["client_updates"] == 0
        return is_idle and one.get("site_model") == kind

    return is_received(result, "personal") and any(
        is_received(one, "joint") and one["privacy"] == result["privacy"] for one in results
    )


def _charges(ledger: dict[str, Any]) -> list[dict[str, Any]]:
    is_listed = ledger["delta"] and ledger.get("epsilon_replace") is not None
    return ledger["releases"] if is_listed else [{"epsilon": ledger["epsilon"], "count": 1}]


def total_in_words(total: dict[str, Any]) -> str:
    """Put the result of `total_spent` in a sentence or two."""
    text = (
        f"Each epsilon is that of one run. One person may be trained on in {total['runs']:,} of "
        f"these private runs, and so spend a total epsilon of up to "
        f"{epsilon_text(total['epsilon'], total)}, at delta {total['delta']:g}, or "
        f"{epsilon_text(total['epsilon_replace'], total)} for their data replaced."
    )
    if total["open_runs"]:
        text += " No total covers the runs that have no epsilon."
    return text
