"""`fedmental report`: one self-contained page for the runs in a folder."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmental.analysis.comparison import find_runs, run_labels, score_tables
from fedmental.analysis.curves import learning_curves
from fedmental.config.settings import PathLike
from fedmental.runs.folder import CONFIG, RESULT


def report(folder: PathLike) -> Path:
    """Write `report.html` in a run folder, or in a folder above several. Returns its path."""
    runs = find_runs(folder)
    labels = run_labels(runs, folder)
    results = [run.result for run in runs]
    templates = Environment(
        loader=PackageLoader("fedmental.analysis", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html").render(
        runs=list(zip(labels, results, strict=True)),
        tables=score_tables(results, labels),
        curves=base64.b64encode(learning_curves(runs, labels)).decode(),
        synthetic=[result["data"]["synthetic"] for result in results],
        private=any(result["privacy"] for result in results),
        warnings=dict.fromkeys(text for result in results for text in result["data"]["warnings"]),
        unfinished=[
            path.parent.relative_to(folder).as_posix()
            for path in sorted(Path(folder).rglob(CONFIG))
            if not path.with_name(RESULT).exists() and "wandb" not in path.relative_to(folder).parts
        ],
    )
    path = Path(folder, "report.html")
    path.write_text(page, encoding="utf-8")
    return path
