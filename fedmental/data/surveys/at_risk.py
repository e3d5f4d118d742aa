"""Name the answer at risk of a survey's outcomes, and refuse one that is in doubt."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.answers import answer_text
from fedmental.data.surveys.items import outcome_groups
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Survey
from fedmental.errors import InputError


def named_answers(coding: dict[str, list[str]], names: Sequence[str]) -> list[str]:
    """Return the answers that `names` gives, by their words or else by a code."""
    spelt = {answer_text(code): answer for answer, codes in coding.items() for code in codes}
    spelt |= {answer_text(answer): answer for answer in coding}
    found = {spelt.get(answer_text(name)) for name in names}
    return [answer for answer in coding if answer in found]


def choose_at_risk(codings: Sequence[dict[str, list[str]]], names: Sequence[str]) -> list[str]:
    """Return the answer of each outcome that `--data.at_risk` names, or an empty text.

    Raises InputError for a name that no outcome with two answers has, and if it names both.
    """
    pairs = [coding if len(coding) == 2 else {} for coding in codings]
    for name in names:
        if not any(named_answers(pair, [name]) for pair in pairs):
            offered = ", ".join(dict.fromkeys(repr(one) for pair in pairs for one in pair))
            raise InputError(
                f"--data.at_risk: no outcome with two answers has {name!r}. "
                + (f"Choose from: {offered}." if offered else "Leave it out.")
            )
    chosen = [named_answers(pair, names) for pair in pairs]
    for own in chosen:
        if len(own) > 1:
            raise InputError(
                f"--data.at_risk: names both {own[0]!r} and {own[1]!r} of one outcome. Name one, "
                "or give each outcome its own `at_risk` in the schema."
            )
    return ["".join(own) for own in chosen]


def with_at_risk(surveys: Sequence[Survey], names: Sequence[str]) -> list[Survey]:
    """Write `--data.at_risk` into the surveys' schemas, which a run stores."""
    codings = [
        one.schema.coding_of(one.schema.field_of(name))
        for one in surveys
        for name in one.schema.outcomes
    ]
    chosen, found = iter(choose_at_risk(codings, names)), []
    for survey in surveys:
        outcomes = {
            name: outcome.model_copy(update={"at_risk": next(chosen) or outcome.at_risk})
            for name, outcome in survey.schema.outcomes.items()
        }
        schema = survey.schema.model_copy(update={"outcomes": outcomes})
        found.append(replace(survey, schema=schema) if names else survey)
    return found


def check_at_risk(schemas: Sequence[Schema]) -> None:
    """Refuse an outcome whose order and words disagree, and a shared one that has two meanings."""
    at_risk, doubts = {}, []
    for schema in schemas:
        for name, outcome in schema.outcomes.items():
            taken = at_risk[f"{schema.name}/{name}"] = schema.at_risk_of(name)
            worded = at_risk_answer(schema.answers_of(schema.field_of(name)))
            if worded and worded != taken and not outcome.at_risk:
                doubts.append(
                    f"The schema {schema.name}, outcome {name!r}: its order puts {taken!r} at "
                    f"risk, and its words {worded!r}. Give the outcome `at_risk: {worded}`, or "
                    f"give --data.at_risk {shlex.quote(worded)}."
                )
    for group in outcome_groups(schemas) if len(schemas) > 1 and not doubts else ():
        if len({answer_text(at_risk[name] or "") for name in group}) > 1:
            doubts.append(
                f"{' and '.join(group)} are one item, with different answers at risk. Give them "
                "the same `at_risk`."
            )
    if doubts:
        raise InputError(" ".join(doubts))
