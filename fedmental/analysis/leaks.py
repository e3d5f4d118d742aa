"""An audit in plain sentences."""

from collections.abc import Iterator
from typing import Any


def audit_summary(audit: dict[str, Any]) -> list[str]:
    return [
        *_recovery(audit),
        f"The released model tells training from test data with an AUC of "
        f"{audit['membership_auc']:.2f}, where 0.50 is chance. At 1% false alarms it finds "
        f"{audit['membership_tpr_at_1_percent_fpr']:.0%} of those it was trained on.",
        _epsilon(audit["claimed_epsilon"], audit["epsilon_lower_bound"]),
        "These figures are lower bounds: a better attack may recover more.",
    ]


def _recovery(audit: dict[str, Any]) -> Iterator[str]:
    if "token_recovery" in audit:
        yield f"The server reads {audit['token_recovery']:.0%} of tokens from the activations."
    for kind, what in (("answer", "true survey answers"), ("label", "true labels")):
        if (share := audit.get(f"{kind}_recovery")) is not None:
            yield (
                f"The server reads {share:.0%} of {what} from what it is sent. The commonest "
                f"guess gets {audit[f'{kind}_baseline']:.0%}."
            )
    if audit["setting"] == "centralized":
        yield "The data is pooled, so whoever trains sees all that was collected."


def _epsilon(claimed: float | None, bound: float | None) -> str:
    if claimed is None or bound is None:
        return "The run has no privacy guarantee."
    verdict = "which is within" if bound <= claimed else "which BREAKS"
    return (
        f"Canaries show that epsilon is at least {bound:.2f}, at 95% confidence, {verdict} the "
        f"claim of {claimed:.3g}."
    )
