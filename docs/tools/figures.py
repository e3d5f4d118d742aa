"""Draw the manual's pictures into docs/figures.

The charts read the CSV files there. `benchmarks/privacy_cost.py` writes `privacy-cost.csv`, and
`split-grid.csv` has the test scores of `studies/survey-claims`.
"""

import csv
from pathlib import Path
from statistics import fmean

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FOLDER = Path(__file__).parents[1] / "figures"
BLUE, GREEN, ORANGE, GREY = "#0072B2", "#009E73", "#D55E00", "#555555"
LINES = {
    "central": ("posts/dp: a trusted server adds the noise", BLUE, "o"),
    "local": ("posts/dp: each user adds their own noise", GREEN, "s"),
    "paper": ("The FedMental paper's method: each user adds noise", ORANGE, "^"),
}
LEVELS = {"open": "No privacy (posts/linear)", "constant": "Always giving the commonest answer"}
# Each setting's title, what the server has, what is sent to it, and what each site does.
SETTINGS = (
    (
        "Centralized",
        "Trains the model\non everybody's data",
        "posts or\nanswers",
        "Sends\nits data",
    ),
    ("Federated", "Averages\nthe updates", "model\nupdates", "Trains on\nits data"),
    (
        "Differentially private",
        "Sums the updates,\nwith noise",
        "clipped\nupdates",
        "Trains on\nits data",
    ),
    ("Split", "Trains the rest\nof the model", "first layer's\noutput", "Trains the\nfirst layer"),
)


def privacy_cost() -> Figure:
    """Plot macro-F1 against epsilon, between the open model and the constant answer."""
    with (FOLDER / "privacy-cost.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    figure = Figure(figsize=(8.4, 3.1), layout="constrained")
    panel = figure.subplots()
    for line, (label, colour, marker) in LINES.items():
        epsilons = [float(row["epsilon"]) for row in rows if row["line"] == line]
        scores = [float(row["macro_f1"]) for row in rows if row["line"] == line]
        panel.plot(epsilons, scores, color=colour, marker=marker, label=label.replace(": ", ":\n"))
    for row in rows:
        if row["line"] in LEVELS:
            score = float(row["macro_f1"])
            panel.axhline(score, color=GREY, linestyle=":")
            panel.text(min(epsilons), score + 0.012, LEVELS[row["line"]], color=GREY)
    panel.set(xscale="log", ylim=(0.3, 0.85), ylabel="Macro-F1 (higher is better)")
    panel.set_xlabel("Epsilon (lower is more private)")
    panel.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
    panel.minorticks_off()
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, labelspacing=1.2)
    return figure


def settings() -> Figure:
    """Draw what two sites send to a server in each of the four settings."""
    figure = Figure(figsize=(9.6, 2.5), layout="constrained")
    for panel, (title, server, sent, site) in zip(figure.subplots(1, 4), SETTINGS, strict=True):
        panel.set(title=title, xlim=(0, 1), ylim=(0, 1))
        panel.set_axis_off()
        _box(panel, 0.5, 0.82, "Server", server, BLUE)
        panel.text(0.5, 0.47, sent, ha="center", va="center", color=ORANGE)
        for start, end in ((0.2, 0.27), (0.8, 0.73)):
            arrow = {"arrowstyle": "->", "color": ORANGE, "linewidth": 1.5}
            panel.annotate("", (end, 0.64), (start, 0.31), arrowprops=arrow)
        for centre in (0.26, 0.74):
            _box(panel, centre, 0.14, "Site", site, GREEN)
    return figure


def split_grid() -> Figure:
    """Plot each method's ANLS in each cell of the grid that was run, with a dot for each seed."""
    with (FOLDER / "split-grid.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    methods = {
        "lora": ("Centralized", BLUE),
        "fedavg": ("Federated", GREEN),
        "split": ("Split", ORANGE),
    }
    cells = dict.fromkeys((row["schemas"], row["volume"]) for row in rows)
    figure = Figure(figsize=(8.4, 3.1), layout="constrained")
    panels = figure.subplots(1, len(cells), sharey=True)
    for panel, (schemas, volume) in zip(panels, cells, strict=True):
        own = [row for row in rows if row["schemas"] == schemas]
        for at, (config, (_, colour)) in enumerate(methods.items()):
            scores = [float(row["anls"]) for row in own if row["config"] == f"surveys/{config}"]
            panel.plot([at] * len(scores), scores, "o", color=colour, alpha=0.5)
            panel.hlines(fmean(scores), at - 0.25, at + 0.25, color=colour)
        constant = fmean(float(row["constant"]) for row in own)
        panel.axhline(constant, color=GREY, linestyle=":", label="Constant answer")
        panel.set_xticks(range(len(methods)), [name for name, _ in methods.values()])
        panel.set_title(f"Surveys: {schemas}. Volumes: {volume}", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Test ANLS", ylim=(0.3, 0.9))
    panels[0].legend(frameon=False, loc="lower left")
    return figure


def _box(panel: Axes, x: float, y: float, name: str, job: str, colour: str) -> None:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": colour}
    panel.text(x, y, f"$\\bf{{{name}}}$\n{job}", ha="center", va="center", bbox=frame)


def main() -> None:
    """Write the pictures, the same bytes each time."""
    mpl.rcParams["svg.hashsalt"] = "fedmental"
    for name, draw in (
        ("privacy-cost", privacy_cost),
        ("settings", settings),
        ("split-grid", split_grid),
    ):
        draw().savefig(FOLDER / f"{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
