"""A model's predictions as arrays: one set for posts, and one for each outcome of a survey.

Runs, sites, `evaluate` and the report all hold predictions in this form, and `scores.score`
scores them. Confusion counts, which are all that a site sends, are predictions with a weight.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from fedmental.metrics.anls import anls_table
from fedmental.metrics.confusion import NOT_ALLOWED, Matrix, confusion_matrix
from fedmental.metrics.decision import Array, Decision

Columns = dict[str, Array]


@dataclass(frozen=True)
class Target:
    """The classes of one outcome that are screened for, against the rest."""

    outcome: str
    classes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The outcome and its classes, as a report prints them."""
        classes = " or ".join(self.classes)
        return f"{self.outcome}: {classes}" if self.outcome else classes


@dataclass(frozen=True, eq=False)
class Predictions:
    """The true and the predicted class of each person, for one outcome.

    Attributes:
        outcome: `survey/outcome`, or empty for posts.
        classes: The class names, in the order of their numbers.
        at_risk: The classes that are screened for. It may be empty.
        columns: Arrays of equal length. `truth` and `prediction` are class numbers, and a
            prediction may be `NOT_ALLOWED`. Optional are `probabilities` (a column a class),
            `loss` (the cross-entropy), `anls` (surveys only), `weight` (how many people the row
            stands for), `person` (whose row it is; without it, each row is a person), and any
            that describe the person, such as `group` and `site`.
        is_severity: Whether the classes are ordered levels, whose neighbours earn half in ANLS.
        shared_as: A name that the same outcome has in every survey or site that asks it. Their
            people are scored together. It is empty if no other asks it.
    """

    outcome: str
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]
    columns: Columns = field(default_factory=dict)
    is_severity: bool = False
    shared_as: str = ""

    def __len__(self) -> int:
        return len(self.columns["prediction"])

    @property
    def people(self) -> Array:
        """Whose each row is."""
        return self.columns.get("person", np.arange(len(self)))

    def count_people(self, rows: Array | slice = slice(None)) -> int:
        """Count the different people in these rows, or in all."""
        return len(np.unique(self.people[rows]))

    @property
    def has_probabilities(self) -> bool:
        """Whether each class has a probability. Generated answers and counts have none."""
        return "probabilities" in self.columns

    @property
    def is_constant(self) -> bool:
        """Whether everybody got the same prediction."""
        return bool(np.ptp(self.columns["prediction"]) == 0)

    @property
    def matrix(self) -> Matrix:
        """The confusion matrix, with a last column for answers that are not allowed."""
        columns = self.columns
        return confusion_matrix(
            columns["truth"], columns["prediction"], len(self.classes), columns.get("weight")
        )

    @property
    def targets(self) -> list[Target]:
        """What to screen for: the at-risk classes, or else each class in turn.

        With two classes and none at risk, only the second is taken, since the first mirrors it.
        """
        if self.at_risk:
            return [Target(self.outcome, self.at_risk)]
        classes = self.classes if len(self.classes) > 2 else self.classes[1:]
        return [Target(self.outcome, (name,)) for name in classes]

    def numbers(self, names: Sequence[str]) -> list[int]:
        """Return the numbers of the named classes."""
        return [number for number, name in enumerate(self.classes) if name in names]

    def is_case(self, target: Target) -> Array:
        """Mark the rows whose true class is one of the target's."""
        return np.isin(self.columns["truth"], self.numbers(target.classes))

    def is_flagged(self, target: Target) -> Array:
        """Mark the rows whose predicted class is one of the target's."""
        return np.isin(self.columns["prediction"], self.numbers(target.classes))

    def risk(self, target: Target) -> Array:
        """Return each row's probability of being in one of the target's classes."""
        summed = self.columns["probabilities"][:, self.numbers(target.classes)].sum(axis=1)
        return summed.clip(0, 1)

    def take(self, rows: Array) -> "Predictions":
        """Return only these rows, given as numbers or as a mask."""
        return replace(self, columns={name: own[rows] for name, own in self.columns.items()})

    def with_columns(self, **columns: ArrayLike) -> "Predictions":
        """Return a copy with these columns added or replaced."""
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        return replace(self, columns=self.columns | arrays)

    def with_logits(self, logits: Array, decision: Decision) -> "Predictions":
        """Add what a model predicts under a decision rule, and its loss if the truth is known."""
        logs = decision.log_probabilities(logits)
        decided = self.with_columns(prediction=decision.answers(logits), probabilities=np.exp(logs))
        if "truth" not in self.columns:
            return decided
        return decided.with_columns(loss=-logs[np.arange(len(logs)), self.columns["truth"]])

    def with_anls(self) -> "Predictions":
        """Add each row's ANLS. An answer that is not allowed gets 0, as its text is not known."""
        table = anls_table(self.classes, self.is_severity)
        return self.with_columns(anls=table[self.columns["truth"], self.columns["prediction"]])

    def with_counts(self, matrix: Matrix) -> "Predictions":
        """Return the predictions that a confusion matrix stands for: a weighted row a cell."""
        truths, predictions = np.indices(matrix.shape).reshape(2, -1)
        predictions[predictions == len(self.classes)] = NOT_ALLOWED
        columns = {"truth": truths, "prediction": predictions, "weight": matrix.ravel()}
        return replace(self, columns=columns)

    def baseline(self, answers: str | Sequence[str]) -> "Predictions":
        """Return what a fixed guess predicts for the same people: one class, or one for each row.

        For posts the guess is given all the probability, so a constant's AUROC is 0.5.
        """
        numbers = [self.classes.index(answer) for answer in np.atleast_1d(answers).tolist()]
        guesses = np.broadcast_to(numbers, len(self))
        columns = {name: own for name, own in self.columns.items() if name != "probabilities"}
        guessed = replace(self, columns=columns | {"prediction": guesses})
        if "anls" in columns:
            return guessed.with_anls()
        if self.has_probabilities:
            return guessed.with_columns(probabilities=np.eye(len(self.classes))[guesses])
        return guessed

    def true_counts(self) -> dict[str, float]:
        """Count the people in each true class."""
        return dict(zip(self.classes, self.matrix.sum(axis=1).tolist(), strict=True))


def commonest(counts: Mapping[str, float], in_order: Iterable[str]) -> str:
    """Return the class that a constant baseline answers. A tie goes to the first of `in_order`."""
    return max(in_order, key=lambda name: counts.get(name, 0))


def constant_baselines(
    tested: Sequence[Predictions], counts: Sequence[Mapping[str, float]]
) -> list[Predictions]:
    """Answer each outcome with the commonest class in its `counts`.

    An outcome that several surveys share is scored once, and so gets one answer in all of them.
    """
    totals: dict[str, Array] = {}
    for one, own in zip(tested, counts, strict=True):
        key = one.shared_as or one.outcome
        totals[key] = totals.get(key, 0) + np.array([own.get(name, 0) for name in one.classes])
    guesses = []
    for one in tested:
        pooled = dict(zip(one.classes, totals[one.shared_as or one.outcome], strict=True))
        in_order = one.classes if one.outcome else sorted(one.classes)
        guesses.append(one.baseline(commonest(pooled, in_order)))
    return guesses


def split_by(tested: Sequence[Predictions], column: str) -> dict[str, list[Predictions]]:
    """Group the rows by a column's values, in one pass, since there may be thousands of sites."""
    found: dict[str, list[Predictions]] = {}
    for part in tested:
        rows_of: dict[str, list[int]] = {}
        for row, value in enumerate(part.columns.get(column, ())):
            rows_of.setdefault(value, []).append(row)
        for value, rows in rows_of.items():
            found.setdefault(value, []).append(part.take(np.array(rows)))
    return found


def concatenate(parts: Iterable[Predictions]) -> list[Predictions]:
    """Join the predictions that have the same `outcome`, such as those of several folds."""
    by_outcome: dict[str, list[Predictions]] = {}
    for part in parts:
        by_outcome.setdefault(part.outcome, []).append(part)
    return [_joined(by_outcome[outcome]) for outcome in sorted(by_outcome)]


def pool_shared(parts: Iterable[Predictions]) -> list[Predictions]:
    """Join the people of each outcome that several surveys or sites share.

    Such surveys have the same answers in the same order, though each may spell them its own way.
    """
    groups: dict[str, list[Predictions]] = {}
    for part in parts:
        groups.setdefault(part.shared_as or part.outcome, []).append(part)
    pooled = []
    for first, *others in groups.values():
        if first.shared_as:
            others = [replace(one, classes=first.classes, at_risk=first.at_risk) for one in others]
        pooled.append(_joined([first, *others]))
    return pooled


def _joined(parts: Sequence[Predictions]) -> Predictions:
    if len(parts) == 1:
        return parts[0]
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    columns = [_renumbered(part, classes) for part in parts]
    shared = [name for name in columns[0] if all(name in own for own in columns)]
    joined = {name: np.concatenate([own[name] for own in columns]) for name in shared}
    at_risk = max((part.at_risk for part in parts), key=len)
    return replace(parts[0], classes=classes, at_risk=at_risk, columns=joined)


def _renumbered(part: Predictions, classes: tuple[str, ...]) -> Columns:
    """Number a part's classes as in `classes`. An old run knows only the classes that it met."""
    if part.classes == classes:
        return part.columns
    places = [classes.index(name) for name in part.classes]
    numbers = np.array([*places, NOT_ALLOWED])  # Which is -1, so it finds itself.
    changed = {name: numbers[part.columns[name]] for name in ("truth", "prediction")}
    if part.has_probabilities:
        changed["probabilities"] = np.zeros((len(part), len(classes)))
        changed["probabilities"][:, places] = part.columns["probabilities"]
    return part.columns | changed
