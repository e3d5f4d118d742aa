"""The report's tables of cost, audits and explanations."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from jinja2.filters import do_filesizeformat

from fedmental.runs.folder import EXPLANATION
from fedmental.runs.stored_result import Result
from fedmental.tools.reports.audit_findings import NOT_ATTACKED, breaks_sensitivity, chance_found
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import NOTHING, WITHHELD, epsilon_text, number
from fedmental.tools.reports.screening import calibration_error

DRIFT = {"kept": "Top words kept", "health_share": "Health words", "emotion_share": "Emotion words"}
_AUDITED = {
    "claimed_epsilon": "Epsilon claimed",
    "epsilon_lower_bound": "Epsilon at least",
    "sensitivity_ratio": "Sensitivity ratio",
    "label_recovery": "Labels read",
    "label_baseline": "Commonest label",
    "token_recovery": "Tokens read",
    "token_baseline": "Commonest token",
    "answer_recovery": "Answers read",
    "answer_baseline": "Commonest answer",
    "membership_auc": "Membership AUC",
    "membership_tpr_at_1_percent_fpr": "Members found at 1% false alarms",
}


def cost_table(study: StudyResults) -> Table:
    """Tabulate each setting's client updates, traffic and calibration error."""
    rows = []
    is_sent = False
    for cell in study.cells:
        updates = _by_seed(cell, lambda result: result.cost.client_updates)
        sent = _by_seed(cell, lambda result: result.cost.bytes_up)
        is_sent |= any(sent)
        rows.append(
            [
                cell.label,
                " / ".join(map(str, cell.first.counts.values())),
                f"{fmean(updates):,.0f}" if updates else WITHHELD,
                do_filesizeformat(fmean(sent)) if sent else WITHHELD,
                f"{fmean(sent):,.0f}" if sent else WITHHELD,
                number(cell.first.cost.client_parameters, ",.0f"),
                number(calibration_error(cell)),
            ]
        )
    sizes = "Train / validation / test"
    traffic = ["Client updates", "Sent up", "Bytes sent up"]
    is_scored = any(row[-1] != NOTHING for row in rows)
    titles = []
    notes = ["Means over runs."] if any(len(cell.runs) > 1 for cell in study.cells) else []
    if is_sent:
        titles.append("traffic")
        notes.append("Bytes are what would travel if each client were a device of its own.")
    if any(WITHHELD in row[2:] for row in rows):
        notes.append("With secure noise, traffic is withheld: it would tell how many were sampled.")
    if is_scored:
        titles.append("calibration error")
        notes.append(
            "Calibration error is the mean gap between predicted probability and observed share, "
            "in ten equal bins. Few people make it larger."
        )
    return Table(
        "cost",
        " and ".join(titles).capitalize(),
        " ".join(notes),
        ["Run", sizes, *traffic, "A split client's parameters", "Calibration error"],
        rows,
        # The participant flow has the sizes.
        csv_only={sizes, "Bytes sent up", *(() if is_sent else traffic)},
        is_shown=bool(titles),
    )


def _by_seed(cell: Cell, pick: Callable[[Result], float | None]) -> list[float]:
    return [value for seed in cell.seeds.values() if (value := seed.stored(pick)) is not None]


def audit_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate what attacks recovered, if any run was audited."""
    audits = {cell.label: audit for cell in study.cells if (audit := cell.audit)}
    keys = [
        key
        for key in _AUDITED
        if key == "label_recovery"
        or any(one.get(key) is not None for one in audits.values())
        or (key == "token_recovery" and any(key in one for one in audits.values()))
    ]
    rows = [[label, *(_audited(one, key) for key in keys)] for label, one in audits.items()]
    note = (
        "What attacks recovered from one seed of each run. These are lower bounds: a better "
        "attack may recover more, and what was not attacked may still leak. A membership AUC of "
        "0.50 is chance. Its interval, and the bound on epsilon, are at 95% confidence."
    )
    if "sensitivity_ratio" in keys:
        note += " A sensitivity ratio above 1 breaks the claimed epsilon."
    if any(one.get("label_attack") == "nearest" for one in audits.values()):
        note += (
            " With synthetic respondents, the commonest label and answer give way to the same "
            "attack on people outside training."
        )
    assumptions = {one.get("epsilon_assumption") or "" for one in audits.values()} - {""}
    if assumptions:
        note += f" The bound assumes that {'; or that '.join(sorted(assumptions))}."
    yield Table("audit", "What leaks", note, ["Run", *(_AUDITED[key] for key in keys)], rows)


def _audited(audit: dict[str, Any], key: str) -> str:
    value = audit.get(key)
    text = number(value, ".2f")
    if value is None:
        return NOT_ATTACKED if key.endswith(("_recovery", "_lower_bound")) else text
    if key == "claimed_epsilon":
        return epsilon_text(value, audit.get("noise"), ".2f")
    if key == "sensitivity_ratio" and breaks_sensitivity(value):
        return f"{value:.4f} (BROKEN)"
    if key == "epsilon_lower_bound" and value > (audit["claimed_epsilon"] or math.inf):
        return f"{text} (BROKEN)"
    if key == "membership_auc" and "membership_auc_interval" in audit:
        low, high = audit["membership_auc_interval"]
        attack = "LiRA" if audit["membership_attack"] == "lira" else "loss"
        return f"{text} ({low:.2f} to {high:.2f}, {attack})"
    if key == "membership_tpr_at_1_percent_fpr":
        return f"{text} (chance {chance_found(audit):.2f})"
    return text


def drift(study: StudyResults) -> dict[Cell, dict[str, Any]]:
    """Compare each explained setting's top words with those of its model without noise."""
    # The last class is the one at risk, where that is known.
    explained = {
        cell: list(own["classes"].values())[-1]
        for cell in study.cells
        if (own := cell.extra(EXPLANATION)) and "classes" in own
    }
    words = {cell: {one["word"] for one in own["words"]} for cell, own in explained.items()}
    plain = [cell for cell in explained if cell.is_joint and not cell.trust]
    for cell, own in explained.items():
        own["kept"] = None
        if alike := [one for one in plain if (one.model, one.data) == (cell.model, cell.data)]:
            theirs = words[max(alike, key=lambda one: one.setting == "centralized")]
            own["kept"] = len(words[cell] & theirs) / max(len(theirs), 1)
    return explained


def explanation_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate the top words and their drift, if any run was explained."""
    if not (drifts := drift(study)):
        return
    rows = []
    for cell, own in drifts.items():
        fraction = cell.config["federation"]["fraction"] if cell.setting == "federated" else None
        shares = [number(own[key], ".0%") for key in DRIFT]
        rows.append([cell.label, number(fraction, "g"), *shares])
    note = (
        "Of the 50 words that push hardest towards the last class. A marker model can only name "
        "words from its own lists. "
    )
    notice = next(iter(drifts)).extra(EXPLANATION)["notice"]
    title = "How the top words drift from the model without noise"
    yield Table("drift", title, note + notice, ["Run", "Client fraction", *DRIFT.values()], rows)
    rows = [
        [cell.label, name, ", ".join(word["word"] for word in own["words"])]
        for cell in drifts
        for name, own in cell.extra(EXPLANATION)["classes"].items()
    ]
    yield Table("words", "Top words by class", notice, ["Run", "Class", "Words"], rows, grouped=1)
