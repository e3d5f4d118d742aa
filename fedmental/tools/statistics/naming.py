"""Resolve what a regression names: variables, cut-offs, and reference and at-risk answers."""

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress

from fedmental.data.headers import column_key, plain
from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.answers import YES_NO, answer_text, as_number
from fedmental.data.surveys.at_risk import named_answers
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Respondent, Survey
from fedmental.errors import InputError
from fedmental.tools.drafting.instruments import means_total, total_name
from fedmental.tools.drafting.outcomes import split_cut_off
from fedmental.tools.statistics.variables import Layout, Variable


def find_variable(layout: Layout, name: str, option: str) -> Variable:
    """Return the variable with this name. For a cut-off that the layout lacks, it makes one."""
    if made := [one for one in layout.variables if one.name == name and ">=" in name]:
        return made[0]
    is_whole = _has(layout, name)
    base, cut_off = (name, None) if is_whole else split_cut_off(name)
    scales = {
        column_key(own): list(scale.bands.items())
        for schema in layout.schemas
        for own, scale in schema.scales.items()
    }
    bands = scales.get(column_key(base), [])
    if not is_whole and cut_off is None and [band for band, _ in bands] == list(YES_NO):
        name, cut_off = total_name(base).replace(" total", " positive"), bands[0][1] + 1
        if _has(layout, name):
            return layout.find(name, option)
    fields = {field for schema in layout.schemas for field in (*schema.fields, *schema.outcomes)}
    columns = {
        own: one.answers
        for one in layout.questions
        for own in (one.name, *one.other_names)
        if own in fields or one.answers
    }
    if means_total(base, cut_off, columns) or (bands and cut_off is not None):
        try:
            variable = layout.find(total_name(base), option)
        except InputError as error:
            raise InputError(
                f"{option}: {base!r} names a scale, and no schema has its total. Give the schema a "
                "scale of all its items, or name one column exactly as the file spells it."
            ) from error
    else:
        variable = layout.find(base, option)
    return variable if cut_off is None else _cut(layout, variable, cut_off, name, option)


def with_reference(layout: Layout, name: str) -> tuple[Variable, int | None]:
    """Return a predictor, and the position of the reference answer that follows its `=`, if any."""
    signs = [at for at, sign in enumerate(name) if sign == "=" and name[at - 1] != ">"]
    for at in [] if _has(layout, name) else signs:
        variable = None
        with suppress(InputError):
            variable = find_variable(layout, name[:at].strip(), "--predictors")
        if variable is None:
            continue
        if variable.bounds or variable.values:
            raise InputError(
                f"--predictors: {variable.name!r} is a number, and has no reference answer. Give "
                "its name alone."
            )
        (answer,) = _answers(layout, variable, [name[at + 1 :].strip()], "--predictors")
        return variable, variable.answers.index(answer)
    return find_variable(layout, name, "--predictors"), None


def at_risk_of(layout: Layout, outcome: Variable, names: Sequence[str]) -> list[str]:
    """Return the answers whose odds are modelled, or none for a linear regression.

    `names` come first, then the schemas' `at_risk`, the words, and the order in a schema's outcome.
    """
    if names:
        named = _answers(layout, outcome, names, "--data.at_risk")
        if len(named) == len(outcome.answers):
            raise InputError(f"--data.at_risk: names every answer to {outcome.name!r}. Name fewer.")
        return named
    if len(outcome.answers) != 2:
        return []
    own = [
        (schema.at_risk_of(name) or "", bool(one.at_risk))
        for schema, field in _fields(layout, outcome)
        for name, one in schema.outcomes.items()
        if schema.field_of(name) == field
    ]
    found = [answer for answer, is_declared in own if is_declared]
    found = found or [one for one in [at_risk_answer(outcome.answers)] if one]
    found = named_answers(_coding(layout, outcome), found or [answer for answer, _ in own])
    if len(found) != 1:
        first, second = map(shlex.quote, outcome.answers)
        raise InputError(
            f"--outcome: cannot tell which answer to {outcome.name!r} is at risk. Give "
            f"--data.at_risk {first} or --data.at_risk {second}."
        )
    return found


def _has(layout: Layout, name: str) -> bool:
    """Whether a variable has just this name."""
    return any(plain(name) in map(plain, (one.name, *one.other_names)) for one in layout.variables)


def _fields(layout: Layout, variable: Variable) -> list[tuple[Schema, str]]:
    """Return a variable's field in each schema that asks it."""
    fields = variable.surveys if isinstance(variable.surveys, dict) else {}
    return [
        (schema, field)
        for schema in layout.schemas
        if isinstance(field := fields.get(schema.name), str) and field in variable.other_names
    ]


def _coding(layout: Layout, variable: Variable) -> dict[str, list[str]]:
    """Map a variable's answers to their codes in the schemas."""
    codings = [schema.coding_of(field) for schema, field in _fields(layout, variable)]
    return {
        answer: [code for coding in codings for code in coding.get(answer, ())]
        for answer in variable.answers
    }


def _answers(layout: Layout, variable: Variable, names: Sequence[str], option: str) -> list[str]:
    """Return a variable's answers with these names. The error lists none, as one may be rare."""
    coding = _coding(layout, variable)
    for name in names:
        if not named_answers(coding, [name]):
            remedy = "Spell it as the file does" if coding else "Cut it in two, as in 'score>=10'"
            raise InputError(f"{option}: {variable.name!r} has no answer {name!r}. {remedy}.")
    return named_answers(coding, names)


def _cut(layout: Layout, number: Variable, cut_off: float, name: str, option: str) -> Variable:
    """Return a variable that is yes where a number, or an answer's code, reaches the cut-off."""
    questions = [schema.questions.get(field) for schema, field in _fields(layout, number)]
    made = {one.cut_off if one else None for one in questions}
    if made == {cut_off}:
        return number
    codes = {
        answer_text(answer): {as_number(answer_text(one)) for one in (answer, *own)} - {None}
        for answer, own in _coding(layout, number).items()
    }
    if made - {None} or any(len(own) != 1 for own in codes.values()):
        raise InputError(
            f"{option}: cannot cut {number.name!r} at {cut_off:g}, since its answers are read as "
            "words. Give its name alone; --data.at_risk names an outcome's answers at risk."
        )

    low, high = number.bounds or (-math.inf, math.inf)
    if not low < cut_off <= high:
        raise InputError(
            f"{option}: {number.name!r} runs from {low:g} to {high:g}. Cut it within that range."
        )

    def read(survey: Survey, one: Respondent) -> str | None:
        given = number.read(survey, one)
        if given is None:
            return None
        (value,) = codes[answer_text(given)] if codes else (given,)
        return "yes" if float(value or 0) >= cut_off else "no"

    return Variable(name, (), tuple(YES_NO), None, read, number.surveys)
