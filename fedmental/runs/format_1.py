"""Read a format 1 `result.json` with what is now known of its epsilon."""

from typing import Any

_PARTITION = (
    "This run is of format 1, and its epsilon holds only if the partition is public. Train again "
    "with --data.partition keyed and, for surveys, --data.duplicates keep."
)


def corrected_privacy(privacy: dict[str, Any]) -> dict[str, Any]:
    warnings = [_PARTITION]
    epsilon = privacy["epsilon"]
    planned = privacy.get("target_epsilon") or epsilon
    if epsilon < 0.99 * planned:
        warnings.append(
            f"A run stopped early and stored an epsilon of {epsilon:.3g}. What holds is the "
            f"planned {planned:g}."
        )
        # Its ledger lists only the releases that were made.
        known = {"epsilon": planned, "epsilon_replace": None}
    elif privacy["trust"] == "local":
        known = {"epsilon_replace": epsilon}
    else:
        from strategies.accounting import Ledger  # Slow, and only these runs need it.

        ledger = Ledger()
        ledger.load_state_dict(privacy)
        known = {"epsilon_replace": ledger.epsilon_replace(privacy["delta"])}
    return privacy | known | {"rests_on_partition": True, "warnings": warnings}
