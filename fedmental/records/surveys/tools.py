"""What Qualtrics, SurveyMonkey, Google Forms and REDCap add to their exports."""

import re
from collections.abc import Sequence
from typing import Any

from fedmental.records.headers import column_key, plain
from fedmental.records.surveys.answers import answer_text
from fedmental.records.surveys.sheet import Sheet

_OWN_COLUMN = re.compile(
    r"status|responsetype|progress|durationinseconds|finished|external(data)?reference"
    r"|distributionchannel|userlanguage|responseset|starttime|completiontime|unnamed0"
    r"|lastmodifiedtime|collectorid|customdata\d*|redcap\w+|eventname|repeatinst(rument|ance)\d*"
    r"|dataaccessgroup|surveyidentifier|qrecaptcha\w*|qrelevantid\w*|qballotboxstuffing"
)
_TIMING = re.compile(r"[_ ](first click|last click|page submit|click count)$|_do(_\w+)?$")
_FORM_STATE = re.compile(r"_complete$|^\w+ complete$|^complete\?( \(\d+\))?$")
_REDCAP = re.compile(r"^redcap[_ ]|___\w+$|\(choice=|^(event name|repeat instrument)$")
_WRITE_IN = re.compile(
    r"_text$|[_ ]oth(er)?_?(spec\w*|txt)?$| - text$|please (specify|describe|explain|state)"
    r"|^if other|\bspecify\W*$|\[other\]$"
)
_PREVIEWS = {
    "Status": ["survey preview", "survey test", "1", "2"],
    "DistributionChannel": ["preview", "test"],
}


def is_tools_own(name: str, is_redcap: bool) -> bool:
    text = plain(name)
    if _OWN_COLUMN.fullmatch(column_key(name)) or _TIMING.search(text):
        return True
    return is_redcap and bool(_FORM_STATE.search(text))


def is_from_redcap(sheet: Sheet) -> bool:
    names = list(map(plain, sheet.names))
    return names[0] == "record_id" or names[-1] == "complete?" or any(map(_REDCAP.search, names))


def is_from_qualtrics(sheet: Sheet) -> bool:
    return sheet.find("ResponseId") is not None and sheet.find("StartDate") is not None


def is_write_in(sheet: Sheet, at: int) -> bool:
    """The text box beside an answer such as "Other"."""
    if sheet.parts[at : at + 1] == ["Open-Ended Response"]:
        return True
    return any(_WRITE_IN.search(plain(text)) for text in (sheet.names[at], sheet.wordings[at]))


class Previews:
    """Finds the rows that Qualtrics records when a survey's author tries it."""

    def __init__(self, sheet: Sheet) -> None:
        self.invalid_if: dict[str, list[str]] = {}
        self._checks = []
        for name, marks in _PREVIEWS.items():
            at = sheet.find(name)
            if at is None:
                continue
            if not is_from_qualtrics(sheet):  # Elsewhere a status of 1 could mean anything.
                marks = [mark for mark in marks if mark.startswith("survey")]
            self._checks.append((at, sheet.names[at], marks))

    def include(self, cells: Sequence[Any]) -> bool:
        """Also notes, in `invalid_if`, how a schema would leave the row out."""
        for at, name, marks in self._checks:
            if answer_text(cells[at]) in marks:
                self.invalid_if[name] = marks
                return True
        return False
