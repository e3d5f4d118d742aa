"""Decide which of a model's classes each label of a new file of posts means."""

import re

from fedmental.config.settings import as_list
from fedmental.data.corpus import Source
from fedmental.data.labels import _at_risk, _listed, label_text
from fedmental.errors import InputError
from fedmental.runs.stored_model import StoredModel

_CSSRS = {"supportive", "indicator", "ideation", "behavior", "attempt"}


def map_labels(
    stored: StoredModel, name: str, source: Source, levels: set[str], told: bool
) -> dict[str, str]:
    """Map each label of a new file to one of the model's classes.

    `told` says that `data.at_risk` was given for this file. Raises InputError rather than guess.
    """
    classes = set(stored.classes)
    stated = {label_text(label) for label in as_list(stored.config.data.at_risk)}
    told = told and bool(stated)
    if levels <= classes and not told:
        return {level: level for level in levels}
    if len(classes) != 2 or len(stored.at_risk) != 1:
        cause = "--data.at_risk needs a model with two classes, one of them at risk"
        if not told:
            cause = f"the labels {_listed(levels - classes)} are not the model's"
        raise InputError(
            f"{name}: {cause}. Use its classes ({_listed(classes)}) as labels, or leave people "
            "out with --data.exclude_labels."
        )
    if told and not stated <= levels:
        raise InputError(
            f"{name}: no user has the label {_listed(stated - levels)} given in --data.at_risk. "
            f"Choose from: {_listed(levels)}."
        )
    risks: dict[str, bool | None] = {level: level in stated for level in levels}
    if not told:
        risks = {level: _risk(stored, source, level, levels, stated) for level in levels}
    unclear = {level for level, risk in risks.items() if risk is None}
    if unclear:
        raise InputError(
            f"{name}: cannot tell which of the model's classes ({_listed(classes)}) is meant by "
            f"{_listed(unclear)}. Name all of this file's at-risk labels with --data.at_risk, or "
            "leave people out with --data.exclude_labels."
        )
    (risky,) = stored.at_risk
    (other,) = classes - {risky}
    return {level: risky if risk else other for level, risk in risks.items()}


def _risk(
    stored: StoredModel, source: Source, level: str, levels: set[str], stated: set[str]
) -> bool | None:
    """Whether a label means at risk, or None if that would be a guess.

    `stated` has the labels that the run was told are at risk.
    """
    usual = _usual_risk(source, level, levels)
    if level in stored.classes:
        # A run on 1 and 2 and a file of 0 and 1 share a name, and mean opposites by it.
        named = level in stored.at_risk
        return named if usual in (None, named) else None
    if level in stated:
        return True
    if stated <= set(stored.classes):
        return usual
    # The run merged levels by a line of its own, which the usual meanings must not overrule.
    seen = set(stored.run.result.get("recall_by_label", ())) if stored.run else set()
    if level in _CSSRS and stated & _CSSRS:
        return False
    if level in seen and (levels & stated or not usual):
        return False
    same_scale = level in seen or levels & stated or all(map(str.isdigit, stated | {level}))
    return None if usual and same_scale else usual


def _usual_risk(source: Source, level: str, levels: set[str]) -> bool | None:
    found = _at_risk(source, {level}, set())
    if found is not None:
        return bool(found)
    denied = {one: re.sub(r"^(not|non|no)[ _-]?", "", one) for one in levels}
    for negative, positive in denied.items():
        if negative != positive and {negative, positive} == levels:
            return level == positive
    return None
