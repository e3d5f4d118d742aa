"""The report's first screen: the answer in three sentences, and one chart."""

from collections.abc import Iterator

from fedmental.tools.reports import plot_style
from fedmental.tools.reports.baselines import best_open, has_same_blocks
from fedmental.tools.reports.cells import Cell, Cohort, StudyResults, simulated_mark
from fedmental.tools.reports.differences import cost
from fedmental.tools.reports.files import Chart

_MOST_DRAWN = 12


def summary(study: StudyResults) -> list[str]:
    """Say in three sentences what guessing, the best open model and the most private one score.

    Where the runs were tested on several sets of people, this is of the set with the most runs.
    """
    cohort = _chief(study)
    opening = (
        f"On {cohort.name}, always giving the commonest answer scores "
        f"{cohort.cells[0].mean('constant', 'macro_f1'):.2f} in macro-F1, a score from 0 to 1 that "
        "counts every class equally."
    )
    private = [cell for cell in cohort.cells if cell.epsilon]
    others = [cell for cell in cohort.cells if not cell.epsilon]
    best = best_open(cohort) or max(others, key=lambda cell: cell.validation, default=None)
    sentences = [opening]
    if best:
        which = "The best model" if len(others) > 1 else "The model"
        sentences.append(f"{which} with no guarantee of privacy, {best.label}, {_scores(best)}.")
    if private:
        sentences += _private(private, cohort)
    else:
        sentences.append("No run here has differential privacy, so its cost is not measured.")
    return sentences[:3]


def _chief(study: StudyResults) -> Cohort:
    return max(study.cohorts, key=lambda cohort: len(cohort.cells))


def _scores(cell: Cell) -> str:
    alike = ", by giving everyone the same answer" * cell.is_constant
    return f"scores {cell.mean('test', 'macro_f1'):.2f}{alike}"


def _private(cells: list[Cell], cohort: Cohort) -> Iterator[str]:
    cell = min(cells, key=lambda one: (not one.is_joint, one.epsilon, -one.validation))
    lead = (
        f"At an epsilon of {cell.epsilon_text}, where a smaller epsilon means that one person's "
        f"data changes the model less, {cell.label} {_scores(cell)}"
    )
    found = cost(cell, cohort) if cell.is_joint else None
    if found and found.is_testable:
        without = found.other.mean("test", "macro_f1")
        which = "the same model" if has_same_blocks(cell, found.other) else found.other.label
        yield f"{lead}, against {without:.2f} for {which} without noise."
    else:
        yield f"{lead}."
        yield "To see what that costs, run the same model without noise, and report on both."


def overview(study: StudyResults) -> Chart:
    """Plot each setting's macro-F1 and its interval, beside the constant answer's."""
    cohort = _chief(study)
    cells = cohort.cells[:_MOST_DRAWN]
    figure, (panel,) = plot_style.panels(1, 0.9 + 0.24 * len(cells))
    has_intervals = False
    for at, cell in enumerate(cells):
        colour = plot_style.colour(int(bool(cell.epsilon)))
        interval = None if cell.is_constant else cohort.interval(cell, "macro_f1")
        if interval:
            has_intervals = True
            panel.plot(interval, [at, at], color=colour)
        panel.plot(cell.mean("test", "macro_f1"), at, "os"[bool(cell.epsilon)], color=colour)
    panel.axvline(cells[0].mean("constant", "macro_f1"), color="grey", linestyle=":")
    panel.set_yticks(range(len(cells)), [plot_style.shortened(cell.label, 50) for cell in cells])
    panel.set(xlim=(0, 1), ylim=(len(cells) - 0.5, -0.5), xlabel="Macro-F1 on test people")
    note = f"Orange squares have an epsilon{simulated_mark(cells)}, and blue dots have none."
    if has_intervals:
        note += " A line is the 95% interval: the range that other test people might give."
    note += " The dotted line is the commonest answer."
    if len(cells) < len(study.cells):
        note += f" It shows {len(cells)} of the {len(study.cells)} settings."
    return Chart("overview", "Scores at a glance", note, figure)
