"""The table under the forest plot: every site's gain from every way of joining."""

from collections.abc import Iterator, Sequence

from fedmental.analysis.answers import LEAST_PEOPLE
from fedmental.analysis.exporting import CAVEAT, Table
from fedmental.analysis.formatting import NOT_TESTABLE, NOTHING, WITHHELD, number, span
from fedmental.analysis.gains import LEAST_CASES, METRICS, Gain
from fedmental.analysis.joining import Joining, Way

MEAN = "Mean over sites"
_CAP = "Training people a site"
_SCORES = ["Test people", "Scored by", "Alone", "Joined", "Difference", "95% interval", "Verdict"]
_NOTE = (
    "A site's score after joining, less its score from training alone without noise, on the test "
    "people whom both runs tested. The score is AUROC where every run gives probabilities and the "
    "site has both classes, and otherwise macro-F1, by which a model that gives one answer is "
    f"{NOT_TESTABLE}. The interval is a paired bootstrap over people: it leaves out the luck of "
    "training and of noise, and is not corrected for the number of sites. A verdict needs "
    f"{LEAST_CASES} people of the rarer class. The mean weighs sites equally, is of one kind of "
    "score, and leaves out sites with too few people unless most are such. Sites of under "
    f"{LEAST_PEOPLE} test people are withheld."
)


def joining_tables(joinings: Sequence[Joining]) -> Iterator[Table]:
    if not joinings:
        return
    # The means come first, where no number of sites can bury them.
    means = [_mean_row(joining, way) for joining in joinings for way in joining.ways]
    rows = [*means, *(row for joining in joinings for row in _site_rows(joining))]
    csv_only = {"Run", "Against"}
    if len({joining.data for joining in joinings}) == 1:
        csv_only.add("Data")
    if not any(joining.cap for joining in joinings):
        csv_only.add(_CAP)
    yield Table(
        "joining",
        "Joining against training alone",
        _NOTE,
        ["Data", _CAP, "Site", "Way", "Sites", *_SCORES, "Run", "Against", CAVEAT],
        rows,
        baselines=set(range(len(means))),
        csv_only=csv_only,
        grouped=3,
    )


def _mean_row(joining: Joining, way: Way) -> list[str]:
    caveat = "; ".join(way.caveats())
    sites = f"{len(way.averaged)} of {len(joining.sites)}"
    runs = way.first.label if len(way.cells) == 1 else "one for each site"
    labels = [runs, way.baseline.cell.label]
    return [*_place(joining), MEAN, way.name, sites, *_scores(way.mean), *labels, caveat]


def _site_rows(joining: Joining) -> Iterator[list[str]]:
    for site in joining.sites:
        for way in joining.ways:
            if site not in way.gains:
                continue
            gain = way.gains[site]
            labels = [way.cell_at[site].label, way.baseline.cell.label]
            caveat = "the seeds disagree on its sign" if gain and gain.seeds_disagree else ""
            yield [*_place(joining), site, way.name, NOTHING, *_scores(gain), *labels, caveat]


def _place(joining: Joining) -> list[str]:
    return [joining.data, str(joining.cap or "all")]


def _scores(gain: Gain | None) -> list[str]:
    if gain is None:
        return [*[NOTHING] * (len(_SCORES) - 1), WITHHELD]
    scores = map(number, (gain.alone, gain.joined, gain.difference))
    interval = span(gain.interval) if gain.is_testable else NOT_TESTABLE
    return [str(gain.people), METRICS[gain.metric], *scores, interval, gain.verdict]
