"""The report's opening: what the runs found, in plain words."""

from collections.abc import Iterator, Sequence

from fedmental.runs.stored_result import Scored
from fedmental.tools.reports.audit_findings import audit_summary, baseline_name
from fedmental.tools.reports.baselines import best_open, has_same_blocks, non_private_baseline
from fedmental.tools.reports.cells import Cell, Cohort, StudyResults
from fedmental.tools.reports.comparison import grouped, with_replaced
from fedmental.tools.reports.differences import Comparison, cost, why_no_cost
from fedmental.tools.reports.formatting import ANLS, NOT_TESTABLE, has_spread, span
from fedmental.tools.reports.paired import Difference
from fedmental.tools.reports.screening import screening

TRUSTS = {
    "central": "a trusted server",
    "site": "only each survey's own site trusted",
    "distributed": "no trusted server, but enough honest nodes",
    "local": "nobody trusted",
}
_SETTINGS = {
    "centralized": "Pooling the data",
    "federated": "Federating, with no guarantee",
    "split": "Split learning, with no guarantee",
    "prompted": "Prompting, with no training",
}

Finding = tuple[str, list[str]]
"""A sentence, and those that stand under it."""


def findings(study: StudyResults, anls: str = ANLS) -> Iterator[Finding]:
    """Say what the runs found, in a sentence for each kind of training.

    Among runs of one kind, the best on validation is described, and one that has a non-private
    baseline is preferred. `anls` is what to call a survey's main score.
    """
    for cohort in study.cohorts:
        sentences = [" ".join(_about(lead, own, study, anls)) for lead, own in _jobs(cohort)]
        yield " ".join(_opening(cohort, anls)), sentences
    audit = study.cells[0].audit if len(study.cells) == 1 else None
    if audit:
        yield "What attacks found:", audit_summary(audit)


def _opening(cohort: Cohort, anls: str) -> Iterator[str]:
    constant = _score(cohort.cells[0], anls, "constant")
    yield f"On {cohort.name}, a constant answer scores {constant}."
    best = best_open(cohort)
    if best and len(cohort.cells) > 1 and not best.is_constant:
        score = _score(best, anls)
        yield f"The best open model on validation is {best.label}, which scores {score}."


def _score(cell: Cell, anls: str, part: Scored = "test") -> str:
    if cell.metric == "anls":
        return f"{cell.mean(part):.2f} {anls} and {cell.mean(part, 'macro_f1'):.2f} macro-F1"
    return f"{cell.mean(part):.2f}" + " (macro-F1)" * (part == "constant")


def _jobs(cohort: Cohort) -> Iterator[tuple[str, Sequence[Cell]]]:
    alone = [cell for cell in cohort.cells if cell.site_model == "alone"]
    if alone:
        yield "Each site training alone", alone
    yield from _jobs_among([cell for cell in cohort.cells if cell.is_joint])
    personal = [cell for cell in cohort.cells if cell.site_model == "personal"]
    for lead, rivals in _jobs_among(personal):
        yield f"{lead}, then made personal at each site", rivals


def _jobs_among(cells: Sequence[Cell]) -> Iterator[tuple[str, Sequence[Cell]]]:
    for setting, lead in _SETTINGS.items():
        own = [cell for cell in cells if cell.setting == setting and not cell.trust]
        if own:
            yield lead, own
    for trust, words in TRUSTS.items():
        own = [cell for cell in cells if cell.trust == trust]
        epsilons = sorted({cell.epsilon or 0 for cell in own})
        ends = epsilons[:1]
        if trust == "local" and len(epsilons) > 1:
            ends.append(epsilons[-1])  # Local noise seldom works at the smallest epsilon.
        for end in ends:
            alike = [cell for cell in own if (cell.epsilon or 0) == end]
            for rivals in grouped(alike, lambda cell: cell.epsilon_text):  # Secure or simulated.
                epsilon = with_replaced(rivals[0].epsilon_text, rivals[0].first)
                yield f"At epsilon {epsilon}, with {words}", rivals


def _about(lead: str, rivals: Sequence[Cell], study: StudyResults, anls: str) -> Iterator[str]:
    cohort = study.cohort(rivals[0])

    def merit(cell: Cell) -> tuple[bool, bool, float]:
        return not cell.is_constant, non_private_baseline(cell, cohort) is not None, cell.validation

    cell = max(rivals, key=merit)
    yield f"{lead}: {_score(cell, anls)} ({cell.label})."
    if cell.is_constant:
        yield "It gives everyone the same answer."
    else:
        yield from _found(cell, cohort)
    if cell.is_protected and cell.is_joint:
        found = cost(cell, cohort)
        if found:
            yield from _cost(found, study.margin, anls)
        else:
            yield f"Its cost is not measured: {why_no_cost(cell, cohort)}."
    audit = cell.audit
    if audit and audit["label_recovery"] is not None and len(study.cells) > 1:
        yield (
            f"The server read {audit['label_recovery']:.0%} of labels, where "
            f"{baseline_name(audit)} gets {audit['label_baseline']:.0%}."
        )


def _found(cell: Cell, cohort: Cohort) -> Iterator[str]:
    if len(cell.targets) == 1 and cell.predictions[0].at_risk:
        sensitivity, specificity, _ = screening(cell, cell.targets[0], cohort)
        if sensitivity and specificity:
            yield (
                f"It flags {sensitivity['value']:.0%} of those at risk, and "
                f"{1 - specificity['value']:.0%} of the others."
            )
    if cohort.is_near_chance(cell):
        yield "Its answers are not clearly better than chance."


def _cost(found: Comparison, margin: float, anls: str) -> Iterator[str]:
    which = "same" if has_same_blocks(found.cell, found.other) else "nearest"
    baseline = f"{found.other.label}, the {which} model without the protection"
    caveats = "; ".join(found.cost_caveats())
    if not found.is_testable or found.has_weak_reference:
        yield f"Its cost is {NOT_TESTABLE}: {caveats}."
        return
    gap = _gap(found.main)
    if found.cell.metric == "anls":
        gap += f" in {anls} and {_gap(found.differences[1])} in macro-F1"
    verdict = ""
    if found.is_equivalent(margin):
        verdict = f": equivalent within {margin:g}"
    elif found.main.interval and not any(one.is_clear for one in found.differences):
        verdict = ": neither a difference nor equivalence is shown"
    yield f"Against {baseline}, the difference is {gap}{verdict}."
    if caveats:
        yield f"Note: {caveats}."


def _gap(found: Difference) -> str:
    is_shown = found.interval and has_spread(found.interval)
    return f"{found.value:+z.3f}" + (f" (95% interval {span(found.interval)})" if is_shown else "")
