"""The report's opening: what the runs found, in plain words."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fedmental.analysis.cells import Cell, StudyResults
from fedmental.analysis.comparison import when_replaced
from fedmental.analysis.leaks import audit_summary, measured
from fedmental.analysis.score_tables import paired_differences
from fedmental.analysis.statistics import equivalence_p
from fedmental.runs.folder import AUDIT

TRUSTS = {
    "central": "a trusted server",
    "distributed": "no trusted server, but enough honest nodes",
    "local": "nobody trusted",
}
_SETTINGS = {
    "centralized": "Pooling the data",
    "federated": "Federating, with no guarantee",
    "split": "Split learning, with no guarantee",
    "prompted": "Prompting, with no training",
}


def findings(study: StudyResults) -> Iterator[str]:
    """Where several runs do the same job, the one that is best on validation speaks for them."""
    groups: dict[str, list[Cell]] = {}
    for cell in study.cells:
        groups.setdefault(cell.data, []).append(cell)
    for cells in groups.values():
        data = ", ".join(cells[0].first["data"]["sources"])
        constant = cells[0].mean("constant")
        yield f"On {data}, a constant answer scores {constant:.2f} ({cells[0].metric_name})."
        for setting, lead in _SETTINGS.items():
            if own := [
                cell for cell in cells if cell.first["setting"] == setting and not cell.trust
            ]:
                yield _sentence(lead, own, study)
        for trust, words in TRUSTS.items():
            if own := [cell for cell in cells if cell.trust == trust]:
                epsilons = [cell.epsilon or 0 for cell in own]
                # Local noise seldom works at the smallest epsilon, so both ends are told.
                for end in sorted({min(epsilons), *[max(epsilons)] * (trust == "local")}):
                    alike = [cell for cell in own if cell.epsilon == end]
                    replaced = when_replaced(alike[0].first["privacy"])
                    yield _sentence(f"At epsilon {end:g}{replaced}, with {words}", alike, study)
    if len(study.cells) == 1 and (audit := study.cells[0].extra(AUDIT)):
        yield from audit_summary(audit)


def _sentence(lead: str, rivals: Sequence[Cell], study: StudyResults) -> str:
    cell = max(rivals, key=lambda one: one.mean("validation"))
    text = f"{lead}: {cell.mean():.2f} ({cell.label})"
    if (pooled := study.reference(cell)) and (gaps := paired_differences(cell, pooled)):
        gap, p = fmean(gaps), equivalence_p(gaps, study.margin)
        text += f", {abs(gap):.3f} {'below' if gap < 0 else 'above'} {pooled.label}"
        if p is not None and p < 0.05:
            text += f" and equivalent to it within {study.margin:g}"
    if all(run.result.get("constant_answer") for run in cell.runs):
        text += ". It gives everyone the same answer"
    audit = cell.extra(AUDIT)
    if audit and measured(audit)["label_recovery"] is not None and len(study.cells) > 1:
        text += (
            f". The server read {audit['label_recovery']:.0%} of labels, where guessing gets "
            f"{audit['label_baseline']:.0%}"
        )
    return f"{text}."
