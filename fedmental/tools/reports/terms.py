"""Explain the report's terms where they first appear, and choose a name for ANLS."""

import re

from fedmental.metrics.scores import known
from fedmental.tools.reports.cells import StudyResults
from fedmental.tools.reports.files import Chart, Table
from fedmental.tools.reports.formatting import ANLS

_TERMS = {
    "constant answer": "The constant answer is the commonest one in training, given to everybody.",
    "validation": "Validation people are held out of training to choose the model. Test people are "
    "held out to score it.",
    "seed": "A seed fixes which people train and which are tested, and any other chance in a run.",
    "macro recall": "Macro recall is the share of each class that is found, "
    "averaged over the classes.",
    "at-risk recall|sensitivity": "Sensitivity, or at-risk recall, is the share of those "
    "at risk who are flagged.",
    "specificity": "Specificity is the share of those not at risk who are left alone.",
    "precision": "Precision is the share of those flagged who are at risk.",
    "AUROC": "AUROC is the chance that somebody at risk is ranked above somebody who is not. "
    "Guessing gives 0.5.",
    "AUPRC": "AUPRC is the precision, averaged over all thresholds.",
    "ANLS": "ANLS is accuracy with part credit for an answer that is nearly right.",
    "bootstrap": "A bootstrap draws the test people again and again, to see how far a score "
    "varies.",
    "calibration": "Calibration is how well predicted risks match how often things happen.",
    "federat": "In federated training, data stays with its holders, who send updates to a server.",
    "one person replaced": "The epsilon for one person replaced puts all kinds of "
    "trust on one scale.",
    "membership": "Membership AUC is how well an attacker can tell who was in training. Guessing "
    "gives 0.5.",
    "delta": "Delta is the small chance that the bound of epsilon fails.",
}


class Glossary:
    """Hands out each term's explanation once, for the first text that uses it."""

    def __init__(self) -> None:
        self._left = dict(_TERMS)

    def explain(self, *texts: str) -> str:
        """Return the explanations of the terms that these texts are the first to use."""
        text = " ".join(texts)
        used = [term for term in self._left if re.search(rf"\b({term})", text, re.IGNORECASE)]
        return " ".join(self._left.pop(term) for term in used)

    def explain_part(self, part: Table | Chart) -> str:
        """Do the same for what a table or a chart shows."""
        headings = part.for_reading().headings if isinstance(part, Table) else []
        return self.explain(part.title, part.note, *headings)


def anls_name(study: StudyResults) -> str:
    """Return "accuracy" if that is all that ANLS is in these runs, as with no part credit."""
    each = [known(one.scores(of)) for one in study.results for of in ("test", "constant")]
    gaps = [abs(scores["anls"] - scores["accuracy"]) for scores in each if "anls" in scores]
    return "accuracy" if gaps and max(gaps) < 1e-9 else ANLS
