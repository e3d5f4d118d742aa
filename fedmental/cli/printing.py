"""Print the commands' results for a person to read."""

from collections.abc import Sequence
from typing import Any

from fedmental.metrics.groups import FEWEST_IN_A_CLASS, FEWEST_IN_A_GROUP
from fedmental.runs.stored_result import Result
from fedmental.tools.reports.comparison import stored_scores
from fedmental.tools.reports.formatting import WITHHELD, epsilon_text, estimate_text, number

_MOST_LINES, _MOST_COLUMNS = 40, 6
_GROUP_SCORES = ("auroc", "sensitivity", "specificity", "mean_risk", "prevalence")


def print_answer_weights(found: dict[str, Any]) -> None:
    """Print the five answers that weigh most towards each class of each outcome."""
    for outcome, rows in found["outcomes"].items():
        # An answer that hardly anybody gave has a weight that is mostly noise.
        common = [row for row in rows if row["share"] >= 0.02]
        for name in rows[0]["weights"] if rows else ():
            print(f"{outcome}, towards {name}:")
            for row in sorted(common, key=lambda row: -row["weights"][name])[:5]:
                print(f"  {row['weights'][name]:+6.2f}  {row['question']}: {row['answer']}")
    print(found["notice"])


def print_scores(results: Sequence[Result]) -> None:
    """Print tables of the runs' test scores."""
    for tested, headings, rows in stored_scores(results):
        title = f"Scores on {'synthetic ' * results[0].data.synthetic}{tested}"
        if results[0].data.noised_scores:
            title += ", estimated from counts with noise"
        _print_table([text.replace(" ", "\n") for text in headings], rows, title)


def _print_table(headings: list[str], rows: list[list[str]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, title=title, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, width=200).print(table)


def print_evaluation(result: dict[str, Any]) -> None:
    """Print the result of `evaluate` or `recalibrate`, beside the constant baseline's scores."""
    columns = {"model": "test", "constant": "constant"}
    if "before" in result:
        columns = {"before": "before", "after": "test", "constant": "constant"}
    title = f"Scores on {result['people']:,} people"
    print(f"{title:28}" + "".join(f"{name:>10}" for name in columns))
    for name, score in result["test"].items():
        is_idle = score == {"anls": result["test"]["accuracy"], "not_allowed": 0}.get(name)
        if score is not None and not is_idle:
            print(
                f"{name:28}"
                + "".join(f"{number(result[key].get(name)):>10}" for key in columns.values())
            )
    print(f"The constant is {result['constant_from']}.", *result["notes"], sep="\n")
    for label, name in result.get("label_classes", {}).items():
        if label != name:
            print(f"The label {label!r} counts as {name!r}.")
    for target, own in result["calibration"].items():
        print(
            f"Calibration for {target}: the mean predicted risk is {own['mean_risk']:.3f}, and the "
            f"prevalence {own['prevalence']:.3f}. The Brier score is {own['brier']:.3f}."
        )
        if own["bins"]:
            pairs = (f"{one['mean_risk']:.2f}/{one['prevalence']:.2f}" for one in own["bins"])
            print(f"  Predicted/observed, from lowest risk to highest: {'  '.join(pairs)}")
    for column, rows in result.get("by_group", {}).items():
        _print_groups(column, rows, result["test"]["accuracy"] is not None)
    if "export" in result:
        print("The scores after are cross-validated: nobody is scored by a fit on themselves.")
        print(f"Export: {result['export']}")


def print_analysis(record: dict[str, Any]) -> None:
    """Print the table of `describe` or `regress`, and its notes."""
    from fedmental.tools.statistics.output import shown_table

    headings, lines = shown_table(record)
    _print_table(headings[:_MOST_COLUMNS], [line[:_MOST_COLUMNS] for line in lines[:_MOST_LINES]])
    if len(lines) > _MOST_LINES or len(headings) > _MOST_COLUMNS:
        print("The report has the whole table.")
    print(*record["notes"], sep="\n")
    if record["privacy"]:
        epsilon = epsilon_text(record["privacy"]["epsilon"], record["privacy"].get("noise"))
        print(f"This spent an epsilon of {epsilon}. The intervals include the noise.")


def _print_groups(column: str, rows: list[dict[str, Any]], has_decisions: bool) -> None:
    print(f"By {column}, with 95% intervals:")
    for row in rows:
        if "withheld" in row:
            print(f"  Groups withheld: {row['withheld']}, for {row['target']}")
            continue
        print(f"  {row['group']} ({row['people']:,} people), {row['target']}")
        for name in _GROUP_SCORES:
            own = row[name]
            if not row["mean_risk"] and name in ("auroc", "mean_risk"):
                continue  # The model gives no probabilities.
            if not has_decisions and name in ("sensitivity", "specificity"):
                continue
            text = estimate_text(own) if own else WITHHELD
            print(f"    {name:14}{text}")
    if any("withheld" in row or not row["prevalence"] for row in rows):
        print(
            f"  Withheld are groups of under {FEWEST_IN_A_GROUP} people, figures on under "
            f"{FEWEST_IN_A_CLASS} people of a class, and whatever would give those by subtraction."
        )
