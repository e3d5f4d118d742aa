"""What a run is measured against: its own model without protection, and the best open model."""

from typing import Any

from fedmental.tools.reports.cells import Cell, Cohort
from fedmental.tools.reports.comparability import extra_blocks_key


def non_private_baseline(cell: Cell, cohort: Cohort) -> Cell | None:
    """Find the setting with the same model, features and test people, and no epsilon.

    A centralized one is preferred. A private run may also have one in its own setting. Only joint
    models have a baseline or are one, since the others also differ in what each site learns from.
    """
    if not (cell.is_protected and cell.is_joint):
        return None

    settings = ("centralized", cell.setting) if cell.trust else ("centralized",)
    candidates = [
        other
        for other in cohort.cells
        if not other.trust
        and other.is_joint
        and other.setting in settings
        and other.model == cell.model
        and _operating_target(other) == _operating_target(cell)
        # A baseline that had fewer people to learn from would flatter the protection.
        and other.training_cap >= cell.training_cap
    ]

    def preference(baseline: Cell) -> tuple[Any, ...]:
        return (
            not baseline.is_constant,
            has_same_blocks(baseline, cell),
            baseline.setting == "centralized",
            baseline.training_cap == cell.training_cap,
            rare_class_options(baseline) == rare_class_options(cell),
            baseline.validation,
        )

    return max(candidates, key=preference, default=None)


def best_open(cohort: Cohort) -> Cell | None:
    """Find the joint setting with no epsilon that scores best on validation.

    Choosing by test scores would flatter it.
    """

    def merit(cell: Cell) -> tuple[bool, float, bool]:
        return not cell.is_constant, cell.validation, cell.setting == "centralized"

    rivals = [cell for cell in cohort.cells if cell.is_joint and not cell.trust]
    return max(rivals, key=merit, default=None)


def has_same_blocks(one: Cell, other: Cell) -> bool:
    """Whether two settings of one model also read the same optional blocks of features."""
    return extra_blocks_key(one.config) == extra_blocks_key(other.config)


def rare_class_options(cell: Cell) -> tuple[Any, str]:
    """Return a setting's class weights and decision rule, which both change macro-F1."""
    weights = cell.config["trainer"].get("class_weights", "none")
    return weights, cell.config.get("decision", {}).get("rule", "likeliest")


def _operating_target(cell: Cell) -> list[float | None]:
    decision = cell.config.get("decision", {})
    return [decision.get("specificity"), decision.get("sensitivity")]
