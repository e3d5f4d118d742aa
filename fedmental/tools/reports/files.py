"""Tables and figures as files. Names from users' files stay text in each format."""

import base64
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fedmental.runs.predictions import write_cells
from fedmental.tools.reports.formatting import NO_SPREAD, NO_SPREAD_NOTE, NOTHING
from fedmental.tools.reports.numbers import as_numbers

# pdfLaTeX has these only in mathematics.
_CAPITALS = "Gamma Delta Theta Xi Pi Sigma Upsilon Phi Psi Omega".split()
_GREEK = [*map(str.lower, _CAPITALS), *"alpha beta zeta eta iota kappa mu nu rho tau chi".split()]
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {'"': "''", "\u2212": "$-$", "≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$"}
    | {"∞": r"$\infty$", "\u03f5": r"$\epsilon$", "\u03b5": r"$\varepsilon$"}
    | {unicodedata.lookup(f"greek small letter {name}"): f"$\\{name}$" for name in _GREEK}
    | {unicodedata.lookup(f"greek capital letter {name}"): f"$\\{name}$" for name in _CAPITALS}
    | {"λ": r"$\lambda$", "Λ": r"$\Lambda$"}  # Unicode spells these "lamda".
)
_TEXT_COLUMNS = {
    *("Run", "Against", "Data", "Outcome", "Who", "Part", "Group", "Class", "Words"),
    *("Screening for", "Truth", "Cause", "Warning", "Strategy", "Best open model"),
    *(
        "Site",
        "Way",
        "Setting",
        "Model",
        "Task",
        "Method",
        "Metric",
        "Client fraction",
        "Privacy budget",
    ),
}
_IDLE = {"", NOTHING, "0", "0 Bytes"}
CAVEAT = "Caveat"
"""As a table's last heading, what must be read with a row. It is shown under it."""


@dataclass(frozen=True)
class Line:
    """One row as a reader sees it, with any caveat that stands under it."""

    cells: list[str]
    caveat: str
    is_baseline: bool
    bold: set[int]


@dataclass(frozen=True)
class Reading:
    """A table as the page and LaTeX show it. `spans` stand above so many headings each."""

    headings: list[str]
    is_text: list[bool]
    lines: list[Line]
    spans: list[tuple[str, int]]


@dataclass(frozen=True)
class Table:
    """One table of the report, which leaves it out if it has no rows.

    `baselines` are the numbers of rows to set apart. The CSV has everything, for scripts. The page
    and LaTeX leave out empty rows and columns, and those that are `csv_only`. The page leaves out
    the whole table unless it `is_shown`. The first `grouped` columns do not repeat a value.
    If it `is_spanned`, headings such as "BERT: F1" are shown in two rows. `bold` holds rows and
    columns. Any `numbers` are the CSV, in place of the rows.
    """

    name: str
    title: str
    note: str
    headings: list[str]
    rows: list[list[str]]
    baselines: set[int] = field(default_factory=set)
    csv_only: set[str] = field(default_factory=set)
    grouped: int = 0
    is_shown: bool = True
    is_spanned: bool = False
    bold: set[tuple[int, int]] = field(default_factory=set)
    numbers: Sequence[Sequence[Any]] = ()

    @property
    def full_note(self) -> str:
        """The table's note, which also explains "no spread" if a cell says that."""
        cells = (cell for row in self.rows for cell in row)
        is_flat = any(cell == NO_SPREAD or cell.endswith(f"({NO_SPREAD})") for cell in cells)
        return f"{self.note} {NO_SPREAD_NOTE}" if is_flat else self.note

    def for_reading(self) -> Reading:
        """Return the rows and columns that the page and LaTeX show."""
        columns = [
            at
            for at, heading in enumerate(self.headings)
            if heading not in {CAVEAT, *self.csv_only}
            and any(self._shown(at, one) for one in self.rows)
        ]
        numbers = [at for at in columns if self.headings[at] not in _TEXT_COLUMNS]
        lines = []
        above: list[str] = []
        for number, row in enumerate(self.rows):
            if numbers and all(row[at] in _IDLE for at in numbers):
                continue
            cells = [self._shown(at, row, above) for at in columns]
            caveat = row[-1] if self.headings[-1] == CAVEAT else ""
            bold = {place for place, at in enumerate(columns) if (number, at) in self.bold}
            lines.append(Line(cells, caveat, number in self.baselines, bold))
            above = row
        headings = [self.headings[at] for at in columns]
        spans = []
        if self.is_spanned:
            tops = [heading.rpartition(": ")[0] for heading in headings]
            spans = [(top, len(list(own))) for top, own in groupby(tops)]
            headings = [heading.rpartition(": ")[2] for heading in headings]
        return Reading(headings, [at not in numbers for at in columns], lines, spans)

    def _shown(self, at: int, row: list[str], above: Sequence[str] = ()) -> str:
        if at < self.grouped and row[: at + 1] == above[: at + 1]:
            return ""
        # Text columns hold users' names, and somebody may call a class "n/a".
        is_empty = row[at] == NOTHING and self.headings[at] not in _TEXT_COLUMNS
        return "" if is_empty else row[at]


@dataclass(frozen=True)
class Chart:
    """One figure of the report. Two that are `is_narrow` stand side by side."""

    name: str
    title: str
    note: str
    figure: Figure
    is_narrow: bool = False


def export(
    parts: Sequence[Table | Chart],
    folder: Path,
    caveats: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> dict[str, str]:
    """Write tables as CSV and LaTeX, and figures as SVG and PDF.

    A table's note and the `caveats` go under its LaTeX, and in a text file beside its CSV.
    So do the `warnings` on the data, which in LaTeX are comments.
    Returns each figure's SVG, in base64.
    """
    folder.mkdir(exist_ok=True)
    images = {}
    for part in parts:
        path = folder / part.name
        if isinstance(part, Table):
            foot = " ".join([part.full_note, *caveats])
            notes = " ".join([foot, *warnings])
            rows = part.numbers or as_numbers(part.headings, part.rows, _TEXT_COLUMNS | {CAVEAT})
            with path.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
                write_cells(file, rows)
            path.with_suffix(".txt").write_text(f"{part.title}. {notes}\n", encoding="utf-8")
            latex = _latex(part.for_reading(), f"{part.title}. {foot}")
            latex += "".join(f"% {' '.join(one.split())}\n" for one in warnings)
            path.with_suffix(".tex").write_text(latex, encoding="utf-8")
        else:
            part.figure.savefig(path.with_suffix(".svg"), metadata={"Date": None})
            part.figure.set_layout_engine("none")  # It is laid out, which is half of the work.
            part.figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
            images[part.name] = base64.b64encode(path.with_suffix(".svg").read_bytes()).decode()
    return images


def _latex(table: Reading, notes: str) -> str:
    columns = "".join("l" if is_text else "r" for is_text in table.is_text)

    def row(cells: Sequence[str], bold: Collection[int] = ()) -> str:
        texts = [re.sub(r"(^|[ (])-(?=\d)", r"\1$-$", _escaped(cell)) for cell in cells]
        marked = (rf"\textbf{{{one}}}" if at in bold else one for at, one in enumerate(texts))
        return " & ".join(marked) + r" \\"

    def across(text: str) -> str:
        small = rf"\footnotesize {_escaped(text)}"
        return rf"\multicolumn{{{len(columns)}}}{{p{{0.95\linewidth}}}}{{{small}}} \\"

    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if table.spans:
        tops = (rf"\multicolumn{{{count}}}{{c}}{{{_escaped(top)}}}" for top, count in table.spans)
        lines.append(" & ".join(tops) + r" \\")
    lines += [row(table.headings), r"\midrule"]
    for line in table.lines:
        lines.append(row(line.cells, line.bold))
        if line.caveat:
            lines.append(across(f"Note: {line.caveat}."))
    lines += [r"\bottomrule", across(notes), r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
