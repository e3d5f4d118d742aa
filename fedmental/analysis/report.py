"""`fedmental report`: one self-contained page for the runs in a folder."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmental.analysis import charts, other_tables, score_tables
from fedmental.analysis.cells import read_study, unfinished
from fedmental.analysis.exporting import Chart, Table, export
from fedmental.analysis.findings import TRUSTS, findings
from fedmental.config.settings import PathLike
from fedmental.runs.folder import CONFIG

FILES = "report-files"


def report(folder: PathLike) -> Path:
    """Write `report.html` in a run folder, or in a folder above several. Returns its path.

    Its tables also go to `report-files/` as CSV and LaTeX, and its figures as SVG and PDF.
    """
    study = read_study(folder)
    with matplotlib.rc_context(charts.STYLE):
        parts: list[Table | Chart] = [
            *charts.trade_off(study),
            *score_tables.score_tables(study),
            *charts.heat_maps(study),
            *score_tables.difference_tables(study),
            *score_tables.tuning_tables(study),
            *score_tables.part_tables(study),
            *charts.learning_curves(study),
            *charts.history_lengths(study),
            other_tables.cost_table(study),
            *charts.reliability(study),
            *other_tables.audit_tables(study),
            *charts.word_drift(study),
            *other_tables.explanation_tables(study),
        ]
        images = export(parts, Path(folder, FILES))
    runs = [run for cell in study.cells for run in cell.runs]
    results = [run.result for run in runs]
    configs = [(run.folder.relative_to(folder) / CONFIG).as_posix() for run in runs]
    templates = Environment(
        loader=PackageLoader("fedmental.analysis", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html").render(
        title=study.manifest.get("name") or (study.cells[0].label if len(study.cells) == 1 else ""),
        findings=list(findings(study)),
        parts=parts,
        images=images,
        synthetic=[result["data"]["synthetic"] for result in results],
        ledgers=[result["privacy"] for result in results if result["privacy"]],
        caveats=_caveats(results),
        trusts=TRUSTS,
        warnings=dict.fromkeys(text for result in results for text in result["data"]["warnings"]),
        unfinished=unfinished(folder, study.manifest),
        commands=[study.manifest["command"]]
        if study.manifest
        else [shlex.join(["fedmental", "run", config]) for config in configs],
        versions=results[0].get("versions", {}),
    )
    path = Path(folder, "report.html")
    path.write_text(page, encoding="utf-8")
    return path


def _caveats(results: Sequence[dict[str, Any]]) -> list[str]:
    """What the runs' epsilons rest on."""
    ledgers = [result["privacy"] for result in results if result["privacy"]]
    return list(dict.fromkeys(text for ledger in ledgers for text in ledger.get("warnings", ())))
