"""What a run is measured against: its own model without protection, and the best open model."""

import math
from typing import Any

from fedmental.reports.cells import Cell, Cohort


def open_twin(cell: Cell, cohort: Cohort) -> Cell | None:
    """The same model and features, with no epsilon, tested on the same people.

    A pooled twin comes first. A private run may also have one in its own setting. Only joint
    models have a twin or are one: the others also differ in what each site learns from.
    """
    if not (cell.is_protected and cell.is_joint):
        return None

    def preference(twin: Cell) -> tuple[Any, ...]:
        return (
            not twin.is_constant,
            twin.setting == "centralized",
            _training_cap(twin) == _training_cap(cell),
            rare_class_options(twin) == rare_class_options(cell),
            twin.mean("validation"),
        )

    return max((one for one in cohort.cells if _is_twin(one, cell)), key=preference, default=None)


def _is_twin(other: Cell, cell: Cell) -> bool:
    settings = ("centralized", cell.setting) if cell.trust else ("centralized",)
    return (
        not other.trust
        and other.is_joint
        and other.setting in settings
        and other.model == cell.model
        and _operating_target(other) == _operating_target(cell)
        # A twin that had fewer people to learn from would flatter the protection.
        and _training_cap(other) >= _training_cap(cell)
    )


def best_open(cohort: Cohort) -> Cell | None:
    """Of the joint runs with no epsilon, on validation. Test scores would flatter the choice."""

    def merit(cell: Cell) -> tuple[bool, float, bool]:
        return not cell.is_constant, cell.mean("validation"), cell.setting == "centralized"

    rivals = [cell for cell in cohort.cells if cell.is_joint and not cell.trust]
    return max(rivals, key=merit, default=None)


def rare_class_options(cell: Cell) -> tuple[Any, str]:
    weights = cell.config["trainer"].get("class_weights", "none")
    return weights, cell.config.get("decision", {}).get("rule", "likeliest")


def _operating_target(cell: Cell) -> list[float | None]:
    decision = cell.config.get("decision", {})
    return [decision.get("specificity"), decision.get("sensitivity")]


def _training_cap(cell: Cell) -> float:
    return cell.config["data"].get("train_samples") or math.inf
