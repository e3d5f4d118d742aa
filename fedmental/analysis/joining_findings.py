"""The answer to "does joining help us?", in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fedmental.analysis.answers import LEAST_PEOPLE
from fedmental.analysis.cells import StudyResults
from fedmental.analysis.findings import Finding
from fedmental.analysis.formatting import NOT_TESTABLE, WITHHELD, counted, has_spread, span
from fedmental.analysis.gains import GAINS, LOSES, METRICS, TOO_FEW, Gain, verdict_of
from fedmental.analysis.joining import Joining, Way, may_join, scope, way_name

_LEAST_GAIN = 0.01
# Two models that agree on fewer agree in every resample, which rules out no gain.
_CASES_TO_RULE_OUT = 50
_CANNOT_TELL = "the data cannot tell whether joining helps"
_OPEN = {
    "centralized": "By pooling the data, with no guarantee",
    "federated": "By federating, with no guarantee",
    "split": "By split learning, with no guarantee",
}


def joining_findings(joinings: Sequence[Joining]) -> Iterator[Finding]:
    """The most private ways lead, joint and personal, since sites could really use them."""
    for joining in joinings:
        ways = joining.speakers
        private = [way for way in ways if way.is_private]
        leading = [way for way in private if _privacy(way) == _privacy(private[0])] or ways[:1]
        others = [way for way in ways if way not in leading]
        if len(joinings) > 1:
            others = _chief(others)
        opening = " ".join(map(_sentence, leading))
        if not private:
            opening += " Joining with privacy is not measured."
        where = scope(joining, joinings)
        if where:
            opening = f"{where[0].upper()}{where[1:]}. {opening}"
        yield opening, [_sentence(way) for way in others]


def _chief(ways: Sequence[Way]) -> list[Way]:
    """The private ones and the first without privacy, to keep several answers short."""
    private = [way for way in ways if way.is_private]
    return private + [way for way in ways if not way.is_private][:1]


def not_compared(study: StudyResults, joinings: Sequence[Joining]) -> str:
    """Empty unless some run has sites train alone, and another could not be set against it."""
    if not any(cell.site_model == "alone" for cell in study.cells):
        return ""
    compared = {cell for joining in joinings for cell in joining.compared}
    labels = [cell.label for cell in study.cells if may_join(cell) and cell not in compared]
    if not labels:
        return ""
    return (
        "Not compared with training alone, as no alone run has the same seed, test people, "
        f"classes, sites and --sites.train_people: {'; '.join(labels)}."
    )


def _sentence(way: Way) -> str:
    lead = _lead(way)
    mean = way.mean
    if mean is None:
        return f"{lead}, {_CANNOT_TELL}: every site has under {LEAST_PEOPLE} test people."
    if not mean.is_testable:
        return (
            f"{lead}, {_CANNOT_TELL}: it is {NOT_TESTABLE} by macro-F1, since at each site one of "
            "the two models gives everyone the same answer."
        )
    verdicts = Counter(map(verdict_of, way.gains.values()))
    sentence = f"{lead}, {_verdict(mean, verdicts)}: {_counts(verdicts)}. {_mean(way, mean)}"
    caveats = list(way.caveats())
    if caveats:
        sentence += f" Note: {'; '.join(caveats)}."
    return sentence


def _privacy(way: Way) -> str:
    cell = way.first
    return f"privacy (epsilon {cell.epsilon:g}, {cell.trust} trust)" if cell.trust else ""


def _lead(way: Way) -> str:
    cell = way.first
    privacy = _privacy(way)
    if cell.left_out:
        lead = "With a model trained on the others only"
        if privacy:
            lead += f", under {privacy}"
    else:
        lead = f"With {privacy}" if privacy else _OPEN[cell.setting]
    if not cell.is_joint:
        lead += ", then made personal"
    if way.name != way_name(cell):
        lead += f" ({cell.label}, the best on validation)"
    return lead


def _verdict(mean: Gain, sites: Counter[str]) -> str:
    is_slight = mean.interval is not None and mean.interval[1] < _LEAST_GAIN
    if mean.verdict == GAINS:
        helps = f"joining helps a little (under {_LEAST_GAIN:g})" if is_slight else "joining helps"
        return f"{helps} on average, but not everywhere" if sites[LOSES] else helps
    if mean.verdict == LOSES:
        return "joining hurts on average, but not everywhere" if sites[GAINS] else "joining hurts"
    if sites[GAINS] and sites[LOSES]:
        return "joining helps some sites and hurts others"
    if is_slight and mean.cases >= _CASES_TO_RULE_OUT:
        return f"joining does not help on average (any gain is under {_LEAST_GAIN:g})"
    return f"{_CANNOT_TELL} on average" if sites[GAINS] or sites[LOSES] else _CANNOT_TELL


def _counts(sites: Counter[str]) -> str:
    gaining = sites[GAINS]
    losing = sites[LOSES]
    withheld = sites[WITHHELD]
    unclear = sites.total() - gaining - losing - withheld
    parts = [
        f"{gaining:,} {'gains' if gaining == 1 else 'gain'}",
        f"{losing:,} {'loses' if losing == 1 else 'lose'}",
        f"{unclear:,} {'is' if unclear == 1 else 'are'} unclear",
    ]
    if withheld:
        parts.append(f"{withheld:,} {'is' if withheld == 1 else 'are'} too small to show")
    return f"of {counted(sites.total(), 'site')}, {', '.join(parts[:-1])} and {parts[-1]}"


def _mean(way: Way, mean: Gain) -> str:
    name = f"Mean {METRICS[mean.metric]}"
    if len(way.averaged) < len(way.gains):
        name += f" over {len(way.averaged):,} of them"
    gap = f"{mean.difference:+z.3f}"
    if mean.interval and has_spread(mean.interval) and mean.verdict != TOO_FEW:
        gap += f", 95% interval {span(mean.interval)}"
    return f"{name} is {mean.joined:.3f}, against {mean.alone:.3f} alone ({gap})."
