"""A study of client fractions, in the layout of the FedMental paper's Tables 2 to 10."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from statistics import stdev

from fedmental.runs.stored_result import Scored
from fedmental.tools.reports.cells import Cell, Cohort, StudyResults
from fedmental.tools.reports.comparison import grouped
from fedmental.tools.reports.files import Table
from fedmental.tools.reports.formatting import NOTHING, number

_FRACTION, _EPSILON = "federation.fraction", "privacy.epsilon"
_SCORES = {"macro_recall": "Recall", "macro_f1": "F1"}
_NOTE = "Macro recall and macro-F1 on test users, in percent, as means over seeds."


def fraction_tables(study: StudyResults) -> Iterator[Table]:
    """Tabulate scores by fraction and model, by epsilon and fraction, and over seeds."""
    cells = [cell for cell in study.cells if cell.first.task == "posts"]
    varied = [cell for cell in cells if _FRACTION in cell.axes]
    for at, own in enumerate(grouped((one for one in varied if not one.trust), _table_of), 1):
        models = {_config(cell) for cell in own}
        pooled = [
            cell
            for cell in study.cohort(own[0]).cells
            if cell.setting == "centralized" and not cell.trust and cell.label in models
        ]
        title = ", ".join(["By client fraction", *_other_axes(own[0])])
        name = "fractions" + f"-{at}" * (at > 1)
        yield _pivot(name, title, "Client fraction", [*own, *pooled], _fraction, _config)
    private = [cell for cell in varied if cell.trust]
    for at, own in enumerate(grouped(private, lambda cell: (_config(cell), _table_of(cell))), 1):
        title = ", ".join(["By privacy budget", _config(own[0]), *_other_axes(own[0])])
        name = "budgets" + f"-{at}" * (at > 1)
        yield _pivot(name, title, "Privacy budget", own, lambda one: one.epsilon_text, _fraction)
    if varied and len(varied[0].seeds) > 1:
        yield _stability_table([one for one in study.cohorts if one.cells[0] in cells])


def _table_of(cell: Cell) -> object:
    return cell.data, _other_axes(cell)


def _config(cell: Cell) -> str:
    return cell.label.split(", ")[0]


def _fraction(cell: Cell) -> str:
    if cell.setting != "federated":
        return cell.setting.capitalize()
    return f"c = {100 * cell.config['federation']['fraction']:g}%"


def _other_axes(cell: Cell) -> list[str]:
    shown = (_FRACTION, _EPSILON, "setting", *cell.tuned)
    return [f"{axis} {value}" for axis, value in cell.axes.items() if axis not in shown]


def _pivot(
    name: str,
    title: str,
    corner: str,
    cells: Sequence[Cell],
    row_of: Callable[[Cell], str],
    column_of: Callable[[Cell], str],
) -> Table:
    """Lay out a recall and an F1 for each row and column, above the constant answer's."""
    placed = {(row_of(cell), column_of(cell)): cell for cell in cells}
    sides, tops = (list(dict.fromkeys(axis)) for axis in zip(*placed, strict=True))

    def scores(cell: Cell | None, part: Scored = "test") -> list[str]:
        return [number(100 * cell.mean(part, key), ".2f") if cell else NOTHING for key in _SCORES]

    rows = [
        [side, *(text for top in tops for text in scores(placed.get((side, top))))]
        for side in sides
    ]
    rows.append(["constant answer", *scores(cells[0], "constant") * len(tops)])
    headings = [corner, *(f"{top}: {score}" for top in tops for score in _SCORES.values())]
    return Table(name, title, _NOTE, headings, rows, {len(sides)}, is_spanned=True)


def _stability_table(cohorts: Sequence[Cohort]) -> Table:
    def spread(cell: Cell, part: Scored) -> str:
        scores = list(cell.scores(part).values())
        deviation = f" ± {stdev(scores):.4f}" if len(scores) > 1 else ""
        return f"{cell.mean(part):.4f}{deviation}"

    rows, constants = [], set()
    for cohort in cohorts:
        for cell in sorted(cohort.cells, key=lambda one: (bool(one.trust), one.setting)):
            encoder = PurePath(cell.config["features"]["encoder"] or "").name
            model = [_config(cell) + f" ({encoder})" * bool(encoder)]
            setting = "Centralized"
            if cell.setting == "federated":
                setting = "DP-FL" if cell.trust else "Standard FL"
                model += [cell.config["strategy"]["class_path"].rpartition(".")[2], _fraction(cell)]
            model += [f"epsilon {cell.epsilon_text}"] * bool(cell.trust) + _other_axes(cell)
            rows.append([setting, ", ".join(model), cohort.data_name, spread(cell, "test")])
        constants.add(len(rows))
        rows.append(["constant answer", "", cohort.data_name, spread(cell, "constant")])
    note = "Macro-F1 on test users: the mean and standard deviation over seeds."
    headings = ["Setting", "Model", "Task", "F1"]
    return Table("stability", "Stability over seeds", note, headings, rows, constants)
