"""An audit in plain sentences."""

from collections.abc import Iterator
from typing import Any

from fedmental.tools.reports.formatting import epsilon_text

NOT_ATTACKED = "not attacked"
_SENSITIVITY_TOLERANCE = 1e-4  # For floating point's own error.


def breaks_sensitivity(ratio: float) -> bool:
    """Whether one person moved a release further than the ledger assumes."""
    return ratio > 1 + _SENSITIVITY_TOLERANCE


def chance_found(audit: dict[str, Any]) -> float:
    """Return the share of members that guessing finds at 1% false alarms.

    With few test people it is well above 1%.
    """
    others = audit["counts"]["test"]
    return (others // 100 + 1) / (others + 1)


def baseline_name(audit: dict[str, Any]) -> str:
    """Name the baseline that the share of recovered labels or answers is compared with."""
    if audit.get("label_attack") == "nearest":
        return "the same attack on people outside training"
    return "the commonest guess"


def audit_summary(audit: dict[str, Any]) -> list[str]:
    """Describe what an audit found, in a few sentences."""
    if "command" in audit:  # A table or a regression has no model to attack.
        of_files = (
            one.replace("export", "output").replace("its weights' values", "its noisy figures")
            for one in _export(audit)
        )
        return [*_sensitivity(audit), *of_files]
    return [
        *_verdict(audit),
        *_recovery(audit),
        _membership(audit),
        _epsilon(audit),
        *_sensitivity(audit),
        *_export(audit),
        "These figures are lower bounds: a better attack may recover more.",
    ]


def _verdict(audit: dict[str, Any]) -> Iterator[str]:
    """Say first whether the tests of a claimed epsilon passed, if any was made."""
    claimed, bound = audit["claimed_epsilon"], audit["epsilon_lower_bound"]
    ratio, differences = audit.get("sensitivity_ratio"), audit.get("export_differences")
    if claimed is None or (bound is None and ratio is None):
        return
    if (bound or 0) > claimed or breaks_sensitivity(ratio or 0) or differences:
        yield "The audit found that this run's guarantee does not hold."
    else:
        epsilon = epsilon_text(claimed, audit.get("noise"))
        yield f"The audit found no sign that the epsilon of {epsilon} is wrong."


def _recovery(audit: dict[str, Any]) -> Iterator[str]:
    if reason := audit.get("token_not_attacked"):
        yield f"Tokens and answers were {NOT_ATTACKED}: {reason}."
    elif "token_recovery" in audit:
        text = f"The server reads {audit['token_recovery']:.0%} of tokens from the activations."
        if "token_baseline" in audit:
            text += f" The commonest token makes up {audit['token_baseline']:.0%}."
        yield text
    source = "what it is sent"
    if audit.get("label_attack") == "sums":
        source = f"the secure sums of {audit['label_rounds']} rounds"
    for kind, what in (("answer", "true survey answers"), ("label", "true labels")):
        share = audit.get(f"{kind}_recovery")
        if share is not None:
            yield (
                f"The server reads {share:.0%} of {what} from {source}. "
                f"{baseline_name(audit).capitalize()} gets {audit[f'{kind}_baseline']:.0%}."
            )
    if audit["label_recovery"] is None:
        reason = audit.get("label_not_attacked") or "no attack applies to this run"
        yield f"Labels were {NOT_ATTACKED}: {reason}."


def _membership(audit: dict[str, Any]) -> str:
    attack = "its loss"
    if audit.get("membership_attack") == "lira":
        attack = f"{audit['reference_models']} reference models (LiRA)"
    auc = f"{audit['membership_auc']:.2f}"
    if "membership_auc_interval" in audit:
        low, high = audit["membership_auc_interval"]
        auc += f" (95% interval {low:.2f} to {high:.2f})"
    return (
        f"Attacked by {attack}, the released model tells training from test data with an AUC of "
        f"{auc}, where 0.50 is chance. At 1% false alarms it finds "
        f"{audit['membership_tpr_at_1_percent_fpr']:.0%} of those it was trained on, where chance "
        f"finds {chance_found(audit):.0%} with this many test people."
    )


def _epsilon(audit: dict[str, Any]) -> str:
    claimed, bound = audit["claimed_epsilon"], audit["epsilon_lower_bound"]
    if claimed is None:
        return "The run has no privacy guarantee."
    claim = epsilon_text(claimed, audit.get("noise"))
    if bound is None:
        return f"The claimed epsilon of {claim} was {NOT_ATTACKED}."
    verdict = "which is within" if bound <= claimed else "which BREAKS"
    text = (
        f"Canaries show that epsilon is at least {bound:.2f}, at 95% confidence, {verdict} the "
        f"claim of {claim}."
    )
    if audit.get("epsilon_assumption"):
        text += f" This assumes that {audit['epsilon_assumption']}."
    return text


def _sensitivity(audit: dict[str, Any]) -> Iterator[str]:
    ratio = audit.get("sensitivity_ratio")
    if ratio is None:
        return
    lead = "Changing one person in the file moved a release by up to"
    if breaks_sensitivity(ratio):
        yield f"{lead} {ratio:.4f} times what the ledger assumes, which BREAKS the claimed epsilon."
    else:
        yield f"{lead} {ratio:.2f} times what the ledger assumes, which is within the limit of 1."


def _export(audit: dict[str, Any]) -> Iterator[str]:
    if "export_changes" not in audit or audit["claimed_epsilon"] is None:
        return
    differences = audit["export_differences"]
    if differences is None:
        yield f"The export was {NOT_ATTACKED}: {audit['export_not_attacked']}."
    elif differences:
        shown = "; ".join(f"{one['change']} in {', '.join(one['files'])}" for one in differences)
        yield f"One person's data shows in the export, which BREAKS its guarantee: {shown}."
    else:
        yield (
            f"One person's data was changed in {audit['export_changes']} ways, and in the export "
            "only its weights' values changed."
        )
