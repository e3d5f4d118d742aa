"""Which runs are ways of joining, and the alone run that each is measured against."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fedmental.tools.reports.baselines import rare_class_options
from fedmental.tools.reports.bootstrap import Bootstrap
from fedmental.tools.reports.cells import Cell, StudyResults
from fedmental.tools.reports.comparability import people_key, recipe_key, site_options, sites_key
from fedmental.tools.reports.comparison import grouped
from fedmental.tools.reports.gains import Baseline, is_comparable
from fedmental.tools.reports.paired import GAINS, LEAST_CASES, LOSES, Difference, mean_difference

# A prompted model trains on nobody, so it is no way of joining.
_SETTINGS = {"centralized": "Pooled", "federated": "Federated", "split": "Split learning"}


def way_name(cell: Cell) -> str:
    """Name the way in which a setting's sites collaborate, such as "Federated" or "Alone"."""
    if cell.site_model == "alone":
        return "Alone"
    privacy = f"epsilon {cell.epsilon_text}, {cell.trust} trust" if cell.trust else ""
    if cell.left_out:
        return "Trained on the others only" + (f" ({privacy})" if privacy else "")
    name = f"Private ({privacy})" if privacy else _SETTINGS.get(cell.setting, "Prompted")
    return name if cell.is_joint else f"{name}, made personal"


@dataclass(eq=False)
class Way:
    """One way for sites to collaborate, and what each gains by it.

    It is one setting or, where each site is left out in turn, one setting for each site.
    """

    name: str
    cells: list[Cell]
    baseline: Baseline

    @property
    def first(self) -> Cell:
        """The first of its settings."""
        return self.cells[0]

    @property
    def is_private(self) -> bool:
        """Whether a site that joins this way has an epsilon, simulated or not."""
        return bool(self.first.trust) and not self.first.left_out

    @cached_property
    def cell_at(self) -> dict[str, Cell]:
        """The setting that is scored at each site."""
        if not self.first.left_out:
            seeds = self.baseline.cell.seeds.values()
            # Only the stored ones include the sites that had nobody to test.
            sites = {site for seed in seeds for site in (*seed.by_site, *seed.stored_sites)}
            return dict.fromkeys(sorted(sites), self.first)
        return {
            site: cell
            for cell in self.cells
            for seed in cell.seeds.values()
            for site in seed.by_site
        }

    @cached_property
    def gains(self) -> dict[str, Difference | None]:
        """Each site's gain over training alone, or None where it is withheld."""
        return {site: self.baseline.gain(cell, site) for site, cell in self.cell_at.items()}

    @cached_property
    def averaged(self) -> list[Difference]:
        """The gains that go into the mean, which never mixes AUROC with macro-F1.

        Sites with very few cases are left out unless most are such, since one of them would swing
        the mean and its interval would not show it.
        """
        shown = [gain for gain in self.gains.values() if gain]
        ranked = [gain for gain in shown if gain.metric == "auroc"]
        testable = [gain for gain in shown if gain.is_testable]
        alike = ranked or testable or shown
        large = [gain for gain in alike if gain.cases >= LEAST_CASES]
        return large if 2 * len(large) >= len(alike) else alike

    @cached_property
    def mean(self) -> Difference | None:
        """The mean gain over sites, or None if all are withheld."""
        return mean_difference(self.averaged) if self.averaged else None

    def caveats(self) -> Iterator[str]:
        """List what else, besides joining, may be behind its gains."""
        alone = self.baseline.cell
        if self.first.model != alone.model:
            yield "training alone used another model or other features"
        if self.first.training_cap != alone.training_cap:
            yield "--data.train_samples differs from that of training alone"
        is_by_answers = self.mean is not None and self.mean.metric == "macro_f1"
        if is_by_answers and rare_class_options(self.first) != rare_class_options(alone):
            yield "class weights or the decision rule differ too"
        is_uneven = any(cell.seeds.keys() != alone.seeds.keys() for cell in self.cells)
        if is_uneven or any(cell.missing_folds for cell in (alone, *self.cells)):
            yield "only the seeds and folds that both runs have finished are compared"
        has_small_sites = any(gain.cases < LEAST_CASES for gain in self.averaged)
        if self.mean and self.mean.verdict in (GAINS, LOSES) and has_small_sites:
            yield "most sites have very few people of a class, so the interval is too narrow"
        if self.mean and self.mean.seeds_disagree:
            yield "the seeds disagree on its sign"


@dataclass(frozen=True)
class Joining:
    """The ways to collaborate on the same data, sites and cap, with the private ones first."""

    data: str
    cap: int | None
    ways: list[Way]

    @property
    def compared(self) -> list[Cell]:
        """The settings of all its ways."""
        return [cell for way in self.ways for cell in way.cells]

    @property
    def sites(self) -> list[str]:
        """The names of its sites, sorted."""
        return sorted({site for way in self.ways for site in way.gains})

    @property
    def best_ways(self) -> list[Way]:
        """The way of each kind that scores best on validation."""
        rivals = grouped(self.ways, lambda way: way_name(way.first))
        return [
            max(own, key=lambda way: fmean(cell.validation for cell in way.cells)) for own in rivals
        ]


def scope(joining: Joining, among: Sequence[Joining]) -> str:
    """Say what tells this comparison from the others, such as its cap. It may be empty."""
    parts = []
    if len({one.data for one in among}) > 1:
        parts.append(f"on {joining.data}")
    if joining.cap:
        parts.append(f"at most {joining.cap:,} training people a site")
    elif any(one.cap for one in among):
        parts.append("all training people")
    return ", ".join(parts)


def find_joinings(study: StudyResults) -> list[Joining]:
    """Match each setting whose sites collaborate with one where the same sites train alone."""
    tested = [cell for cell in study.cells if cell.has_sites and cell.site_model == "alone"]
    apart = [cell for cell in tested if cell.predictions]
    joinings: list[Joining] = []
    for alone in grouped(apart, lambda cell: (cell.data, sites_key(cell.config))):
        ways = _ways(alone, study)
        if not ways:
            continue
        data = _data_name(alone[0], study)
        cap = alone[0].site_cap
        if any((one.data, one.cap) == (data, cap) for one in joinings):
            data += f", as in {alone[0].label}"
        joinings.append(Joining(data, cap, ways))
    return sorted(joinings, key=lambda one: (one.data, one.cap is None, one.cap))


def may_join(cell: Cell) -> bool:
    """Whether a setting has sites that train together."""
    return cell.has_sites and cell.site_model != "alone" and cell.setting in _SETTINGS


def _ways(alone: Sequence[Cell], study: StudyResults) -> list[Way]:
    groups: dict[tuple[object, Cell], list[Cell]] = {}
    for cell in study.cells:
        against = _alone_for(cell, alone) if may_join(cell) else None
        if against:
            recipe = recipe_key(cell.config) if len(cell.left_out) == 1 else cell
            groups.setdefault((recipe, against), []).append(cell)
    if not groups:
        return []
    used = {against for _, against in groups}
    compared = [*used, *(cell for cells in groups.values() for cell in cells)]
    is_ranked = all(one.has_probabilities for cell in compared for one in cell.predictions)
    bootstrap = Bootstrap(predictions for cell in used for predictions in cell.predictions)
    baselines = {cell: Baseline(cell, bootstrap, is_ranked) for cell in used}
    names = [way_name(cells[0]) for cells in groups.values()]
    ways = []
    for name, ((_, against), cells) in zip(names, groups.items(), strict=True):
        unique = name if names.count(name) == 1 else f"{name}: {cells[0].label}"
        ways.append(Way(unique, cells, baselines[against]))
    return sorted(ways, key=_order)


def _alone_for(cell: Cell, alone: Sequence[Cell]) -> Cell | None:
    """Find the alone setting to compare with: the same model if any, and the best on validation."""

    def preference(one: Cell) -> tuple[bool, bool, float]:
        return one.model == cell.model, one.training_cap == cell.training_cap, one.validation

    alike = [one for one in alone if _same_sites(cell, one) and is_comparable(cell, one)]
    return max(alike, key=preference, default=None)


def _same_sites(cell: Cell, alone: Cell) -> bool:
    if sites_key(cell.config) != sites_key(alone.config):
        return False
    if not cell.left_out:
        return cell.data == alone.data
    ours, theirs = (people_key(one.runs[0], is_whole=True) for one in (cell, alone))
    return ours == theirs and cell.folds in (None, alone.folds)


def _order(way: Way) -> tuple[bool, bool, float, bool, int]:
    cell = way.first
    epsilon = cell.epsilon_replace or cell.epsilon or 0
    setting = list(_SETTINGS).index(cell.setting)
    return bool(cell.left_out), not cell.trust, epsilon, not cell.is_joint, setting


def _data_name(cell: Cell, study: StudyResults) -> str:
    name = study.cohort(cell).data_name
    sites = site_options(cell.config)
    if sites["count"]:
        name += f" in {sites['count']:,} made-up sites"
    for option in ("label_skew", "size_skew"):
        if sites[option]:
            name += f", {option.replace('_', ' ')} {sites[option]:g}"
    return name
