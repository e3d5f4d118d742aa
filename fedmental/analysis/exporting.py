"""Tables and figures as files. Names from users' files stay text in each format."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from fedmental.runs.predictions import write_cells

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


@dataclass(frozen=True)
class Table:
    """`baselines` are the numbers of rows to set apart."""

    name: str
    title: str
    note: str
    headings: list[str]
    rows: list[list[str]]
    baselines: set[int] = field(default_factory=set)
    is_prose: bool = False


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    note: str
    figure: Figure


def export(parts: Sequence[Table | Chart], folder: Path) -> dict[str, str]:
    """Returns each chart's SVG, in base64."""
    folder.mkdir(exist_ok=True)
    images = {}
    for part in parts:
        path = folder / part.name
        if isinstance(part, Table):
            with path.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
                write_cells(file, [part.headings, *part.rows])
            path.with_suffix(".tex").write_text(_latex(part), encoding="utf-8")
        else:
            part.figure.savefig(path.with_suffix(".svg"), metadata={"Date": None})
            part.figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
            images[part.name] = base64.b64encode(path.with_suffix(".svg").read_bytes()).decode()
    return images


def _latex(table: Table) -> str:
    head, *rows = (
        " & ".join(" ".join(cell.split()).translate(_LATEX) for cell in row) + r" \\"
        for row in (table.headings, *table.rows)
    )
    columns = "l" + "r" * (len(table.headings) - 1)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    return "\n".join([*lines, head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
