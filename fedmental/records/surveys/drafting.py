"""`fedmental schema`: draft a schema for a survey that has none."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fedmental.config.settings import PathLike, as_list
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.paths import only_table
from fedmental.records.readers import data_settings
from fedmental.records.surveys.answers import MISSING, answer_text
from fedmental.records.surveys.guessing import guess_answers, is_id, reason_to_drop
from fedmental.records.surveys.schema import MAX_OUTCOME_ANSWERS
from fedmental.records.surveys.sheet import Sheet, open_sheet
from fedmental.records.table import column_key

_HEADING = (
    "# A draft. Check what is dropped, the order of answers and the wording, which models read.\n"
    "# Add codes that mean no answer, such as -99, under `missing`.\n"
)


def schema(
    path: PathLike, outcomes: Sequence[str] = (), drop: Sequence[str] = (), **data: Any
) -> str:
    """A schema for the table, as YAML. `outcomes` and `drop` name columns.

    Keywords are the options `--data.sheet`, `--data.encoding` and `--data.reader`.
    """
    notes = Notes()
    settings = data_settings(**data)
    file = only_table(Path(path).expanduser(), settings)
    outcomes, drop = (as_list(x if isinstance(x, str) else list(x)) for x in (outcomes, drop))
    with open_sheet(file, [*outcomes, *drop], settings, notes) as sheet:
        values = [Counter[str]() for _ in sheet.names]
        for _, cells in sheet.rows:
            for counts, cell in zip(values, cells, strict=False):
                if (text := answer_text(cell)) not in MISSING:
                    counts[text] += 1
    notes.log()
    if not any(values):
        raise InputError(f"{file}: has no rows below the header. Give the survey's answers.")
    asked = [_column(sheet, name, "--outcome") for name in outcomes]
    unwanted = {_column(sheet, name, "--drop") for name in drop}
    if unwanted.intersection(asked):
        raise InputError(f"{file}: a column is both an --outcome and a --drop. Choose one.")

    head: dict[str, Any] = {"format": 1, "name": _slug(file.name.split(".")[0])}
    questions, dropped = {}, defaultdict(list)
    for at, (name, counts) in enumerate(zip(sheet.names, values, strict=True)):
        wording = " ".join(sheet.wordings[at].replace("_", " ").split())[:500]
        answers = guess_answers(counts, is_outcome=at in asked)
        if at in asked and not (answers and "answers" in answers and len(counts) > 1):
            raise InputError(
                f"{file}, column {name!r}: has {len(counts)} different answers, and an outcome "
                f"needs 2 to {MAX_OUTCOME_ANSWERS}. Group them into bands, or name another."
            )
        reason = "As asked." if at in unwanted else reason_to_drop(name, wording, counts, answers)
        if at not in asked and "id" not in head and at not in unwanted and is_id(name, counts):
            head["id"] = name
        elif at in asked or not reason:
            repeat = name.removeprefix(" ".join(sheet.wordings[at].split()))
            suffix = repeat if re.fullmatch(r" \(\d+\)", repeat) else ""
            questions[name] = {"wording": (wording + suffix) or name, **(answers or {})}
        elif counts or wording:
            dropped[reason].append(name)
    if len(questions) <= 1 and asked:
        raise InputError(
            f"{file}: no column but the outcome looks like a closed question. Check the header "
            "row; for free text, use a posts/ config."
        )

    targets = {
        sheet.names[at]: {"ask": _ask(questions[sheet.names[at]]["wording"])} for at in asked
    }
    text = _HEADING + _yaml(head, flow=False) + ("drop:\n" if dropped else "")
    for reason, names in dropped.items():
        text += f"# {reason}\n" + _yaml(names, flow=False)
    if not targets:
        text += "# Name the outcomes before a run: draft again with --outcome COLUMN.\n"
    return text + _yaml({"questions": questions, "outcomes": targets}, flow=None)


def _column(sheet: Sheet, name: str, option: str) -> int:
    if (at := sheet.find(name)) is not None:
        return at
    worded = [at for at, text in enumerate(sheet.wordings) if column_key(text) == column_key(name)]
    if len(worded) != 1:
        raise InputError(
            f"{sheet.path}, header: no one column is named {name!r}. Check {option}; "
            "`fedmental schema PATH` with no options lists the names."
        )
    return worded[0]


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.casefold()).strip("-")[:60] or "survey"


def _ask(wording: str) -> str:
    return f'What did this person answer to "{wording}"?'


def _yaml(content: Any, flow: bool | None) -> str:
    return yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True, width=100, default_flow_style=flow
    )
