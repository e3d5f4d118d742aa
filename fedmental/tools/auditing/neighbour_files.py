"""Write a run's data again as CSV tables, whole or with one person changed."""

import csv
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import TypeVar

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Corpus, Notes, User
from fedmental.data.headers import cell_text, column_key
from fedmental.data.people import comparable_id
from fedmental.data.posts.loading import read_sources
from fedmental.data.posts.partition import left_out_sources
from fedmental.data.surveys.ids import own_id
from fedmental.data.surveys.matching import survey_tables
from fedmental.data.surveys.schema import Question, dump_schema
from fedmental.data.surveys.sheet import Sheet, open_sheet
from fedmental.data.surveys.survey import Survey, Surveys
from fedmental.errors import InputError

T = TypeVar("T")
Person = tuple[int, str]
"""The number of a path or survey, and who they are within it. The same in every copy."""

# A CSV reader skips an empty row, which would renumber the people below it.
_ROW_NUMBER = "row number in the copy"


@dataclass(frozen=True)
class Change:
    """A person's new posts, or their new answers in the order of the schema's questions.

    `cells` then overwrites columns by name, and each of their rows is written `times` times.
    """

    person: Person
    content: tuple[str | None, ...] | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    times: int = 1


class Copy:
    """Tables that can be written with any change. `files` names their originals."""

    def __init__(self, data: DataSettings, files: Iterable[str], folder: Path) -> None:
        self.files, self._folder = list(files), folder
        same = bool(data.same_people)  # The run has settled who is who.
        self._data = replace(data, sheet=None, encoding="utf-8", reader=None, same_people=same)

    def read(self, change: Change | None, config: Config, reader: Callable[[Config], T]) -> T:
        """Write the tables with this change, and give `reader` the config that reads them."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            paths = list(self._write_tables(Path(folder), change))
            return reader(replace(config, data=replace(self._data, path=paths)))

    def accepted(
        self, changes: Mapping[str, Change], config: Config, reader: Callable[[Config], T]
    ) -> dict[str, T]:
        """Read the tables with each change in turn. A file that is refused releases nothing."""
        found = {}
        for name, change in changes.items():
            with suppress(InputError):
                found[name] = self.read(change, config, reader)
        return found

    def _write_tables(self, folder: Path, change: Change | None) -> Iterator[str]:
        raise NotImplementedError


class PostsCopy(Copy):
    """Every user as the reader found them, before cleaning, exclusions and classes."""

    def __init__(self, data: DataSettings, corpus: Corpus, folder: Path) -> None:
        super().__init__(data, corpus.sources, folder)
        self._sources = read_sources(data, Notes(), labelled=True)
        # The stratified partition goes by ids, which a copy keeps only if it writes them down.
        self._by_key = data.partition == "keyed" or bool(data.split_keys)
        self.has_ids = [not source.rows for source in self._sources.values()]
        is_timed = any(user.times for user in corpus.users)
        self._data = replace(
            self._data,
            user_column=None,
            text_column=None,
            label_column=None,
            group_column=None,
            time_column=None if is_timed else UNREAD,
            speaker=None,
            speaker_column=UNREAD,
            row_per_user=self._by_key and not any(self.has_ids),
        )
        # A table has no layout to say which labels are at risk.
        if any(source.at_risk for source in self._sources.values()):
            levels = {user.level for user in corpus.users if user.label in corpus.at_risk}
            self._data = replace(self._data, at_risk=[*sorted(levels)] or data.at_risk)
        if data.site_column:
            self._data = replace(self._data, site_column="site")
        elif data.left_out and len(self._sources) > 1:
            left_out = map(self._file_of, left_out_sources(corpus, data))
            self._data = replace(self._data, left_out=list(left_out))

    def _file_of(self, source: str) -> str:
        """Users are sorted by their source's name, so the copies must sort alike."""
        return f"{sorted(self._sources).index(source):06d}.csv"

    def person(self, user: User, corpus: Corpus) -> Person:
        """Return a user's identity, which is the same in every copy."""
        return list(corpus.sources).index(user.source), self._name(user)

    def _name(self, user: User) -> str:
        return user.key if self._by_key else user.id

    def _write_tables(self, folder: Path, change: Change | None) -> Iterator[str]:
        for number, name in enumerate(self._sources):
            yield _write(folder / self._file_of(name), self._rows(number, name, change))

    def _rows(self, number: int, name: str, change: Change | None) -> Iterator[list[str]]:
        source = self._sources[name]
        yield ["user_id", "text", "label", "site", "time"]
        is_same = self._data.same_people and self.has_ids[number]
        for user_id, own_posts in source.posts.items():
            user = self._name(User(name, user_id, (), row=source.rows.get(user_id, 0)))
            own = Change((number, user))
            if change and change.person[1] == user and (is_same or change.person[0] == number):
                own = change
            posts = [post.text for post in own_posts] if own.content is None else own.content
            times = json.dumps(list(islice(cycle(post.time for post in own_posts), len(posts))))
            level = own.cells.get("label", source.levels.get(user_id, ""))
            site = own.cells.get("site", source.sites.get(user_id, ""))
            # A line a post, so that a changed history moves the line numbers below it.
            yield from [[user, json.dumps(posts, indent=0), level, site, times]] * own.times


@dataclass(frozen=True)
class _SurveyTable:
    """`columns` says where each of the schema's questions is."""

    survey: Survey
    names: list[str]
    rows: list[list[str]]
    columns: list[int]
    id_column: int | None
    separator: str


class SurveysCopy(Copy):
    """Every cell of each survey's file, also of the rows and columns that the reader drops."""

    def __init__(self, data: DataSettings, surveys: Surveys, folder: Path) -> None:
        super().__init__(data, (survey.file for survey in surveys.surveys), folder)
        self._tables, schemas, keys = [], [], []
        for number, survey in enumerate(surveys.surveys):
            schemas.append(str(folder / f"{number}.yaml"))
            Path(schemas[-1]).write_text(dump_schema(survey.schema), "utf-8")
            if surveys.synthetic:
                self._tables.append(_table(survey, _generated_sheet(survey)))
                continue
            assert survey.path is not None
            questions = list(map(survey.schema.column_of, survey.schema.questions))
            with open_sheet(survey.path, questions, data, Notes()) as sheet:
                self._tables.append(_table(survey, sheet))
                if None in map(sheet.find, questions):
                    raise InputError(
                        f"{survey.file}: changed while it was being read. Audit the run again."
                    )
            if given := as_list(data.split_keys):
                keys.append(given[survey_tables(data, Notes()).index(survey.path)])
        self._data = replace(self._data, schema=schemas, split_keys=keys or None)

    def _write_tables(self, folder: Path, change: Change | None) -> Iterator[str]:
        for number, table in enumerate(self._tables):
            rows = _survey_rows(table, change if change and change.person[0] == number else None)
            yield _write(folder / f"{number}.csv", rows, table.separator)


def _generated_sheet(survey: Survey) -> Sheet:
    questions = survey.schema.questions
    names = [survey.schema.id or "id", *questions]
    rows = ([one.id, *_cells(questions, one.answers)] for one in survey.respondents)
    return Sheet(Path(survey.file), names, names, enumerate(rows, 1), "row")


def _table(survey: Survey, sheet: Sheet) -> _SurveyTable:
    schema = survey.schema
    found = map(sheet.find, map(schema.column_of, schema.questions))
    columns = [at for at in found if at is not None]
    width = len(sheet.names)
    rows = [[cell_text(cell) for cell in cells[:width]] for _, cells in sheet.rows]
    id_column = sheet.find(schema.id) if schema.id else None
    return _SurveyTable(survey, sheet.names, rows, columns, id_column, sheet.separator or ",")


def _survey_rows(table: _SurveyTable, change: Change | None) -> Iterator[list[str]]:
    yield [*table.names, _ROW_NUMBER]
    for count, row in enumerate(table.rows, 1):
        name = "" if table.id_column is None else own_id(row[table.id_column])
        cells = [*row, str(count)]
        if change and comparable_id(change.person[1]) == comparable_id(name or f"row-{count}"):
            if change.content is None:
                continue
            told = _cells(table.survey.schema.questions, change.content)
            for at in table.columns:
                cells[at] = ""
            for at, cell in zip(table.columns, told, strict=True):
                cells[at] = ";".join(filter(None, [cells[at], cell]))  # Boxes share a column.
            for column, cell in change.cells.items():
                names = map(column_key, table.names)
                cells = [
                    cell if name == column_key(column) else old
                    for old, name in zip_longest(cells, names)
                ]
            yield from [cells] * (change.times - 1)
        yield cells


def _cells(questions: Mapping[str, Question], answers: Sequence[str | None]) -> list[str]:
    """Answers end with the bands of scales, which have no cells."""
    return list(map(_spelling, questions.values(), answers))


def _spelling(question: Question, answer: str | None) -> str:
    """An answer's own wording may be another answer's code."""
    if answer is None:
        return ""
    if question.box:
        return question.box if answer == "yes" else ""
    spellings = [text for text, meant in question.spellings().items() if meant == answer]
    return spellings[0] if spellings else answer


def _write(path: Path, rows: Iterable[list[str]], separator: str = ",") -> str:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return str(path)
