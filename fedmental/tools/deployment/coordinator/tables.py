"""Run `describe` or `regress` across the sites of a deployment."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.sections import require
from fedmental.config.settings import Config
from fedmental.runs.folder import CHECKPOINTS
from fedmental.tools.deployment.coordinator.consortium import Consortium, say_farewell
from fedmental.tools.deployment.coordinator.coordinate import across_sites, super_link
from fedmental.tools.deployment.credentials import read_roster
from fedmental.tools.deployment.policy import recipe_of
from fedmental.tools.deployment.protocol import Study, facts_of_sites
from fedmental.tools.deployment.transport.https import listening
from fedmental.tools.statistics.analysis import Analysis, require_covered, run_analysis
from fedmental.tools.statistics.reading import UNCOUNTED
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.variables import Layout
from fedmental.training.federated.grids import SiteGrid
from fedmental.training.task import RemoteClients
from strategies.accounting import against_one_site

Analysed = tuple[Analysis, dict[str, Any] | None, list[str], list[str]]
"""A finished analysis, its privacy record, and notes and warnings for its output."""


def analyse_at_sites(
    request: Request, config: Config, folder: Path, label: str, listen: str, timeout: float
) -> Analysed:
    """Wait for the sites of a coordinator's `folder`, and run the analysis.

    `label` names it to them.
    """
    require(timeout > 0, "timeout", timeout, "above 0")
    roster = read_roster(folder)
    config = across_sites(config, len(roster["sites"]))
    recipe = recipe_of(config, has_everybody=True)
    with (
        listening(listen, roster["port"]) as listener,
        super_link(folder.absolute(), listener, recipe, timeout) as (grid, gate),
    ):
        return analyse_on_grid(request, config, grid, label, gate.turned_away)


def analyse_on_grid(
    request: Request, config: Config, grid: SiteGrid, label: str, turned_away: Mapping[str, str]
) -> Analysed:
    """Run the analysis over the sites that a grid reaches."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, label or request.command)
        (run / CHECKPOINTS).mkdir(parents=True)
        try:
            sites = Consortium(replace(config, name=request.command), grid, run, turned_away)
            schemas = sites.schemas
            facts = facts_of_sites(sites.told.values())
            caveats = [caveat for own in sites.told.values() for caveat in own.caveats]
            require_covered(config, facts, caveats)
            sites.study = Study(run=sites.run, surveys=schemas, has_everybody=True)
            analysis = request.analysis(Layout(schemas), config.privacy.epsilon is not None)
            privacy = run_analysis(
                analysis, RemoteClients(sites.roster, sites.serve, sites.check), config
            )
        finally:
            say_farewell(grid)
    if not privacy:
        return analysis, None, [UNCOUNTED], []
    if config.privacy.trust == "distributed" and not config.aggregation.colluding_nodes:
        privacy = against_one_site(privacy)
    return analysis, privacy | {"unit": facts.unit}, [UNCOUNTED], facts.warnings
