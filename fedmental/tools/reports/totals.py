"""The most that one person can have spent over all the private runs of a study."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fedmental.errors import InputError
from fedmental.runs.stored_result import Privacy, Result
from fedmental.tools.reports.formatting import epsilon_text

_USUAL_DELTA = 1e-5


def total_spent(results: Sequence[Result]) -> dict[str, Any] | None:
    """Compose the runs' ledgers into `epsilon`, `epsilon_replace` and `delta`, or return None.

    A person is taken to train in every run, except in the one fold of a seed that tests them.
    `runs` is how many runs that is, and `open_runs` counts those with no epsilon. `noise` is
    seeded if any run's is.
    """
    from strategies.accounting import total_epsilon  # Slow, and only private studies need it.

    settings = defaultdict(list)
    for result in results:
        if result.privacy and not _adapts_a_received_model(result, results):
            key = (result.name, result.data.checksum, result.seed, result.folds)
            settings[key].append((result.privacy, result.fold))
    ledgers: list[Privacy] = []
    for (*_, folds), own in settings.items():
        spent = sorted((ledger for ledger, _ in own), key=lambda ledger: ledger.epsilon)
        has_every_fold = folds == len(own) == len({fold for _, fold in own})
        ledgers += spent[1:] if has_every_fold else spent
    if not ledgers:
        return None
    delta = min((one.delta for one in ledgers if one.delta), default=0.0)
    charges = [charge for ledger in ledgers for charge in _charges(ledger)]
    try:
        epsilon = total_epsilon(charges, delta or _USUAL_DELTA, replaced=False)
        epsilon_replace = total_epsilon(charges, delta or _USUAL_DELTA, replaced=True)
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        names = "; ".join(dict.fromkeys(name for name, *_ in settings))
        raise InputError(
            f"result.json: `privacy.releases` is damaged in one of these runs: {names}. Restore "
            "it, or run again."
        ) from error
    return {
        "epsilon": epsilon,
        "epsilon_replace": epsilon_replace,
        "delta": delta,
        "noise": "seeded" if any(one.noise == "seeded" for one in ledgers) else "secure",
        "runs": len(ledgers),
        "open_runs": sum(not result.privacy for result in results),
    }


def _adapts_a_received_model(result: Result, results: Sequence[Result]) -> bool:
    """Whether it is a site's personal model, beside the joint one that the site was sent.

    No client sent an update for either in its own run, and both carry the same ledger.
    """

    def is_received(one: Result, kind: str) -> bool:
        is_idle = one.setting in ("federated", "split") and one.cost.client_updates == 0
        return is_idle and one.site_model == kind

    return is_received(result, "personal") and any(
        is_received(one, "joint") and one.privacy == result.privacy for one in results
    )


def _charges(ledger: Privacy) -> list[dict[str, Any]]:
    is_listed = ledger.delta and ledger.epsilon_replace is not None
    return ledger.releases if is_listed else [{"epsilon": ledger.epsilon, "count": 1}]


def total_in_words(total: dict[str, Any]) -> str:
    """Put the result of `total_spent` in a sentence or two."""
    text = (
        f"Each epsilon is that of one run. One person may be trained on in {total['runs']:,} of "
        f"these private runs, and so spend a total epsilon of up to "
        f"{epsilon_text(total['epsilon'], total['noise'])}, at delta {total['delta']:g}, or "
        f"{epsilon_text(total['epsilon_replace'], total['noise'])} for their data replaced."
    )
    if total["open_runs"]:
        text += " No total covers the runs that have no epsilon."
    return text
