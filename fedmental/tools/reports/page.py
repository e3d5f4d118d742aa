"""`fedmental report`: one self-contained page for the runs in a folder."""

import shlex
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmental.config.settings import PathLike
from fedmental.runs.folder import CONFIG
from fedmental.system.writing import write_files
from fedmental.tools.reports import caveats, charts, cost_tables, plot_style
from fedmental.tools.reports.cells import StudyResults, read_study, unfinished
from fedmental.tools.reports.collaboration import find_joinings
from fedmental.tools.reports.collaboration_section import (
    forest_plots,
    joining_findings,
    joining_tables,
    not_compared,
)
from fedmental.tools.reports.curves import curve_charts
from fedmental.tools.reports.differences import difference_tables
from fedmental.tools.reports.files import Chart, Table, export
from fedmental.tools.reports.findings import TRUSTS, findings
from fedmental.tools.reports.formatting import ANLS
from fedmental.tools.reports.fraction_tables import fraction_tables
from fedmental.tools.reports.group_costs import group_cost_tables
from fedmental.tools.reports.methods import method_tables
from fedmental.tools.reports.opening import overview, summary
from fedmental.tools.reports.participant_flow import flow_tables
from fedmental.tools.reports.score_tables import (
    part_tables,
    score_tables,
    site_tables,
    tuning_tables,
)
from fedmental.tools.reports.screening import confusion_tables, screening_tables
from fedmental.tools.reports.terms import Glossary, anls_name

FILES = "report-files"


def report(folder: PathLike) -> Path:
    """Write `report.html` in a run folder, or in a folder above several. Returns its path.

    Its tables also go to `report-files/` as CSV and LaTeX, and its figures as SVG and PDF.
    """
    study = read_study(folder)
    missing = unfinished(folder, study.manifest)
    joinings = find_joinings(study)
    # Each run that leaves a site out has other test people, and would get a report of its own.
    rest = study.without([cell for one in joinings for cell in one.compared if cell.left_out])
    anls = anls_name(study)
    with matplotlib.rc_context(plot_style.STYLE):
        opening = list(forest_plots(joinings)) or [overview(rest)]
        methods = list(method_tables(rest))
        built = [*opening, *methods, *joining_tables(joinings), *_parts(rest, study, anls)]
        parts = [part for part in built if isinstance(part, Chart) or part.rows]
        notes = caveats.exported_caveats(study, missing), caveats.data_warnings(study)
        images = export(parts, Path(folder, FILES), *notes)
    shown = [part for part in parts[1:] if isinstance(part, Chart) or part.is_shown]
    lead = shown.pop(0) if methods and study.manifest.get("baselines") else None
    if anls != ANLS:  # The files keep ANLS, so that a script finds the same columns in every study.
        worded = [*score_tables(rest, anls), *site_tables(study, anls)]
        worded += [*difference_tables(rest, anls), *part_tables(rest, anls)]
        for_page: dict[str, Table | Chart] = {table.name: table for table in worded}
        shown = [for_page.get(part.name, part) for part in shown]
    templates = Environment(
        loader=PackageLoader("fedmental.tools.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        title=study.manifest.get("name") or (study.cells[0].label if len(study.cells) == 1 else ""),
        notices=[*caveats.synthetic_caveats(study), *caveats.missing_fold_caveats(study)],
        unfinished=missing,
        joining=list(joining_findings(joinings)),
        not_compared=not_compared(study, joinings),
        summary=summary(rest),
        lead=lead,
        chart=parts[0],
        glossary=Glossary(),
        findings=list(findings(rest, anls)),
        fold_notes=list(caveats.fold_notes(study)),
        caveats=caveats.privacy_caveats(study),
        warnings=caveats.data_warnings(study),
        parts=shown,
        images=images,
        ledgers=[one.privacy for one in study.results if one.noise not in (None, "seeded")],
        is_simulated=any(one.noise == "seeded" for one in study.results),
        is_open=any(not cell.trust for cell in study.cells),
        settings={cell.setting for cell in study.cells},
        site_models={cell.site_model for cell in study.cells},
        trusts=TRUSTS,
        commands=_commands(study, folder),
        versions=study.results[0].versions,
    )
    path = Path(folder, "report.html")
    write_files({path: page.encode()})
    return path


def _parts(study: StudyResults, whole: StudyResults, anls: str) -> list[Table | Chart]:
    return [
        *charts.trade_off(study),
        *score_tables(study),
        *fraction_tables(study),
        *site_tables(whole),
        *charts.heat_maps(study, anls),
        *difference_tables(study),
        *flow_tables(study),
        *screening_tables(study),
        *curve_charts(study),
        *confusion_tables(study),
        *part_tables(study),
        *group_cost_tables(study),
        *tuning_tables(study),
        *charts.learning_curves(study),
        *charts.history_lengths(study),
        cost_tables.cost_table(study),
        *cost_tables.audit_tables(study),
        *charts.word_drift(study),
        *cost_tables.explanation_tables(study),
    ]


def _commands(study: StudyResults, folder: PathLike) -> list[str]:
    if study.manifest:
        return [study.manifest["command"]]
    runs = [run for cell in study.cells for run in cell.runs]
    configs = [(run.folder.relative_to(folder) / CONFIG).as_posix() for run in runs]
    return [shlex.join(["fedmental", "run", config]) for config in configs]
