"""Write an analysis as a CSV table, a page with a forest plot, and a record."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from fedmental.privacy.caveats import SEEDED, meaning
from fedmental.runs.predictions import write_rows
from fedmental.tools.reports import plot_style
from fedmental.tools.statistics.analysis import Findings, Row
from fedmental.tools.statistics.description import MEAN, MISSING
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.terms import INTERCEPT

RECORD, PAGE = "analysis.json", "report.html"
TABLES = {"describe": "table.csv", "regress": "coefficients.csv"}
UNWEIGHTED = (
    "These figures are unweighted. They describe the people in the files, and are no estimates for "
    "a population that was sampled with weights, strata or clusters."
)
_NO_GUARANTEE = "There is no noise, so nothing here has a guarantee of privacy."
_MOST_PLOTTED = 60


def record_of(
    request: Request,
    found: Findings,
    privacy: dict[str, Any] | None,
    notes: Sequence[str],
    warnings: Sequence[str],
) -> dict[str, Any]:
    """Return what `analysis.json` holds. `notes` and `warnings` are those of reading the data."""
    return {
        "format": 1,
        **asdict(request),
        "rows": found.rows,
        "notes": [UNWEIGHTED, *found.notes, *notes],
        "warnings": [*warnings, *[SEEDED] * bool(privacy and privacy["noise"] == "seeded")],
        "privacy": privacy,
    }


def files_of(record: dict[str, Any]) -> dict[str, bytes]:
    """Return the table, the page and the record, by file name."""
    write_rows(table := io.StringIO(), record["rows"])
    texts = {
        TABLES[record["command"]]: table.getvalue(),
        PAGE: _page(record),
        RECORD: json.dumps(record, indent=2, allow_nan=False) + "\n",
    }
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def shown_table(record: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of the table as a person reads it."""
    rows = record["rows"]
    if record["command"] == "regress":
        headings = ["Term", "Coefficient (95% interval)"]
        cells = [[row["term"], _interval(row, "estimate", "low", "high")] for row in rows]
        if "odds_ratio" in rows[0]:
            headings.append("Odds ratio (95% interval)")
            cells = [
                [*own, _interval(row, "odds_ratio", "odds_low", "odds_high", no_effect=1)]
                for own, row in zip(cells, rows, strict=True)
            ]
        return headings, cells
    groups = list(dict.fromkeys(row["group"] for row in rows))
    lines: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        form = (4, "g") if row["answer"] == MEAN else (1, "%")
        lines.setdefault((row["question"], row["answer"]), []).append(
            _interval(row, "share", "low", "high", form)
        )
    return ["Question", "Answer", *groups], [[*key, *own] for key, own in lines.items()]


def _interval(
    row: Row, value: str, low: str, high: str, form: tuple[int, str] = (3, "g"), no_effect: int = 0
) -> str:
    """Return a figure with the digits to show its interval's width, and its side of no effect."""
    if row[value] is None:
        return "withheld"
    fewest, kind = form
    if row[low] is None:
        return f"{row[value]:.12g} (everybody)"
    figures = [row[value], row[low], row[high]]
    for digits in range(fewest, 13):
        texts = [f"{one:.{digits}{kind}}" for one in figures]
        read = [float(text.replace("%", "e-2")) for text in texts]
        if all(
            abs(shown - one) <= (row[high] - row[low]) / 20 + 1e-12 * abs(one)
            and (kind == "%" or abs(shown - one) <= abs(one - no_effect) / 4 + 1e-12)
            for shown, one in zip(read, figures, strict=True)
        ):
            break
    return "{} ({} to {})".format(*texts)


def _page(record: dict[str, Any]) -> str:
    privacy = record["privacy"]
    protection = [_NO_GUARANTEE]
    if privacy and privacy["noise"] == "seeded":
        protection = [
            f"The intervals include the noise of epsilon {privacy['epsilon']:.3g} (simulated).",
            "That noise is seeded, so nothing here has a guarantee of privacy.",
        ]
    elif privacy:
        protection = [
            "The intervals include the noise.",
            *meaning(privacy["epsilon"], privacy["delta"], privacy["unit"], privacy["trust"]),
        ]
    headings, lines = shown_table(record)
    with matplotlib.rc_context(plot_style.STYLE):
        figure, caption = (
            _coefficient_plot(record["rows"])
            if record["command"] == "regress"
            else _share_plot(record["rows"])
        )
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    templates = Environment(
        loader=PackageLoader("fedmental.tools.statistics", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    return templates.get_template("page.html").render(
        title=f"What goes with {record['outcome']}" if record["outcome"] else "Who was studied",
        record=record,
        protection=protection,
        headings=headings,
        lines=lines,
        caption=caption,
        image=base64.b64encode(image.getvalue()).decode(),
        table=TABLES[record["command"]],
    )


def _forest(labels: Sequence[str], lines: int) -> tuple[Figure, Any]:
    figure, (axes,) = plot_style.panels(1, 1.2 + 0.14 * len(labels) * (1 + lines**0.7))
    axes.set_yticks(range(len(labels)), [plot_style.shortened(label, 60) for label in labels])
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.grid(axis="x", color="#eeeeee")
    return figure, axes


def _coefficient_plot(rows: list[Row]) -> tuple[Figure, str]:
    is_odds = "odds_ratio" in rows[0]
    keys = ("odds_ratio", "odds_low", "odds_high") if is_odds else ("estimate", "low", "high")
    drawn = [row for row in rows if row["term"] != INTERCEPT and row["estimate"] is not None]
    figure, axes = _forest([row["term"] for row in drawn], 1)
    for at, row in enumerate(drawn):
        value, low, high = (row[key] for key in keys)
        _draw(axes, at, value, low, high, 0)
    axes.axvline(int(is_odds), color="#555555", linewidth=0.8)
    axes.set_xlabel("Odds ratio" if is_odds else "Change in the outcome")
    axes.ticklabel_format(axis="x", useOffset=False)
    if is_odds and any(not 0.5 < row[key] < 2 for row in drawn for key in keys):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return (
        figure,
        "Each dot is a term's estimate, with the others held fixed, and its line is the 95% "
        "interval. A number's is for one unit.",
    )


def _share_plot(rows: list[Row]) -> tuple[Figure, str]:
    drawn = [
        row for row in rows if row["answer"] not in (MEAN, MISSING) and row["share"] is not None
    ]
    every = list(dict.fromkeys((row["question"], row["answer"]) for row in drawn))
    places = {key: at for at, key in enumerate(every[:_MOST_PLOTTED])}
    groups = list(dict.fromkeys(row["group"] for row in drawn))[:14]
    figure, axes = _forest([f"{question}: {answer}" for question, answer in places], len(groups))
    for row in drawn:
        at = places.get((row["question"], row["answer"]))
        if at is not None and row["group"] in groups:
            number = groups.index(row["group"])
            place = at + 0.7 * ((number + 0.5) / len(groups) - 0.5)
            dot = _draw(axes, place, row["share"], row["low"], row["high"], number)
            dot.set_label(row["group"])
    axes.set(xlim=(0, 1), xlabel="Share of those who answered")
    if len({line.get_label() for line in axes.lines} & set(groups)) > 1:
        plot_style.legend(figure)
    more = f" The first {_MOST_PLOTTED} answers are drawn." * (len(every) > _MOST_PLOTTED)
    return figure, f"Each dot is an answer's share, and its line is the 95% interval.{more}"


def _draw(axes: Any, place: float, value: float, low: float, high: float, number: int) -> Any:
    colour = plot_style.colour(number)
    axes.plot([low, high], [place, place], color=colour)
    return axes.plot(value, place, "o", color=colour, markersize=4)[0]
