"""95% intervals hold the truth, in surveys simulated on the analyses' own sums, noise and fit."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logit

from fedmental import InputError
from fedmental.data.surveys.schema import Schema
from fedmental.tools.statistics.request import Request
from fedmental.tools.statistics.variables import Layout
from strategies.logistic_rules import Samples

NOISE_AT_EPSILON_1 = 3.73
SURVEYS, SEED = 500, 2024


def _lognormal(generator, exposed):
    return (generator.lognormal(0, 0.8, len(exposed)) * (2 + exposed)).clip(max=40)


def _days(generator, exposed):
    is_ill = generator.random(len(exposed)) < 0.04 + 0.04 * exposed
    return is_ill * generator.integers(1, 31, len(exposed))


def _total(generator, exposed):
    return generator.binomial(40, generator.beta(1 + exposed, 19 - 16 * exposed))


# How each outcome is drawn, and its true mean without and with the exposure.
OUTCOMES = {
    "normal": (lambda generator, exposed: generator.normal(18 + 2 * exposed, 3.5), (18, 20)),
    "skewed": (_lognormal, (2.753, 4.124)),
    "mostly zero": (_days, (0.62, 1.24)),
    "unequal spread": (_total, (2, 16)),
    "rare": (
        lambda generator, exposed: generator.random(len(exposed)) < 0.025 + 0.02 * exposed,
        (0.025, 0.045),
    ),
}
# People, the share of them who are exposed, and the most rows that one has.
DESIGNS = {"large": (5000, 0.25, 1), "small group": (500, 0.07, 1), "repeated": (600, 0.25, 3)}


def layout_of(outcome, with_age=False):
    kind = {"answers": ["yes", "no"]} if outcome == "rare" else {"number": [0, 40]}
    questions = {"exposed": {"answers": ["no", "yes"]}, "outcome": kind}
    questions |= {"age": {"number": [18, 90]}} if with_age else {}
    worded = {name: {"wording": name, **one} for name, one in questions.items()}
    schema = {"name": "study", "public": True, "id": "id", "questions": worded, "outcomes": {}}
    return Layout([Schema.model_validate(schema)])


def survey(layout, outcome, design, generator):
    """Somebody with several rows repeats their first answer more often than not."""
    people, share, most = design
    exposed = (generator.random(people) < share) * 1
    owners = np.repeat(np.arange(people), generator.integers(1, most + 1, people))
    values = OUTCOMES[outcome][0](generator, exposed)[owners]
    if most > 1:
        is_new = generator.random(len(owners)) < 0.3
        values = np.where(is_new, OUTCOMES[outcome][0](generator, exposed[owners]), values)
    columns = {"exposed": exposed[owners], "outcome": values}
    columns |= {"age": generator.uniform(18, 80, people)[owners]}
    rows = np.zeros((len(owners), layout.width))
    for one in layout.questions:
        own, column = rows[:, layout.columns(one)], columns[one.name]
        if one.bounds:
            own[:, 0], own[:, 1] = column.clip(*one.bounds), 1
        else:
            own[:, one.answers.index("yes")], own[:, one.answers.index("no")] = column, 1 - column
    rows[:, layout.columns(layout.site).start] = 1
    return Samples(rows, owners, owners)


def findings(request, layout, samples, noise, generator):
    """Return the table's rows, or none if the analysis refuses."""
    analysis = request.analysis(layout, is_private=bool(noise))
    for number, share in enumerate(analysis.budget_shares, 1):
        rule = analysis.client_rule(number).build()
        left, right = rule.factors([], analysis.broadcast(number), samples)
        total, deviation = (left.T @ right).ravel(), noise / share**0.5
        analysis.released.append(([], deviation))
        analysis.receive(total + generator.normal(0, deviation, len(total)), deviation)
        if analysis.is_done:
            break
    try:
        return analysis.findings().rows
    except InputError:
        return []


def measured(command, outcome, design, noise, predictors=("exposed",), seed=SEED, surveys=SURVEYS):
    """Return each figure's share of surveys that show it, coverage, and two widths.

    The second is the width that 95% of the estimates fall in.
    """
    layout, generator = layout_of(outcome, "age" in predictors), np.random.default_rng(seed)
    without, with_ = OUTCOMES[outcome][1]
    if command == "describe":
        request, value = Request(command, by="exposed"), "share"
        truths = {"no": without, "yes": with_}
    else:
        request, value = Request(command, None, "outcome", list(predictors)), "estimate"
        link = logit if outcome == "rare" else float
        truths = {"exposed: yes": link(with_) - link(without), "age": 0}
    found = {}
    for _ in range(surveys):
        samples = survey(layout, outcome, design, generator)
        for row in findings(request, layout, samples, noise, generator):
            name = row.get("term")
            if row.get("question") == "outcome" and row["answer"] in ("(mean)", "yes"):
                name = row["group"]
            if name in truths and row["low"] is not None:
                found.setdefault(name, []).append([row[value], row["low"], row["high"]])
    figures = {}
    for name, own in found.items():
        estimates, lows, highs = np.array(own).T
        held = np.mean((lows <= truths[name]) & (truths[name] <= highs))
        needed = 2 * np.quantile(abs(estimates - truths[name]), 0.95)
        figures[name] = len(own) / surveys, held, np.median(highs - lows), needed
    return figures


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, NOISE_AT_EPSILON_1], ids=["open", "private"])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("command", ["describe", "regress"])
def test_intervals_cover_and_are_not_much_wider_than_they_must_be(command, outcome, design, noise):
    people, share, most = DESIGNS[design]
    if design != "large" and noise:  # Enough for the noise to let most figures through.
        people *= 4 if command == "regress" else 2
    figures = measured(command, outcome, (people, share, most), noise)
    print(command, outcome, design, noise, np.round(list(figures.values()), 3).tolist())
    assert len(figures) == (2 if command == "describe" else 1)
    for shown, held, width, needed in figures.values():
        assert shown >= (0.5 if design == "small group" else 0.98)
        assert held >= 0.92
        assert width < 2.5 * needed


@pytest.mark.slow
def test_private_odds_of_a_rare_outcome_cover_with_two_predictors():
    figures = measured("regress", "rare", DESIGNS["large"], NOISE_AT_EPSILON_1, ("exposed", "age"))
    assert min(min(shown, held) for shown, held, *_ in figures.values()) >= 0.92


def test_a_private_fit_keeps_the_tail_of_an_outcome_that_is_mostly_zero():
    layout, generator = layout_of("mostly zero"), np.random.default_rng(0)
    samples = survey(layout, "mostly zero", (20000, 0.4, 1), generator)
    request = Request("regress", outcome="outcome", predictors=["exposed"])
    exact, noisy = (findings(request, layout, samples, one, generator)[1] for one in (0, 0.5))
    assert noisy["estimate"] == pytest.approx(exact["estimate"], rel=0.05)
    assert noisy["high"] - noisy["low"] == pytest.approx(exact["high"] - exact["low"], rel=0.1)


def test_a_linear_interval_is_welchs_where_spreads_differ():
    layout, generator = layout_of("unequal spread"), np.random.default_rng(0)
    samples = survey(layout, "unequal spread", (4000, 0.15, 1), generator)
    request = Request("regress", outcome="outcome", predictors=["exposed"])
    row = findings(request, layout, samples, 0, generator)[1]
    exposed, outcome = (samples.inputs[:, layout.columns(one)] for one in layout.questions)
    sides = (outcome[exposed[:, at] == 1, 0] for at in (1, 0))
    welch = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(welch, abs=0.005)


def test_a_private_mean_that_only_noise_lets_through_still_covers():
    figures = measured("describe", "skewed", (300, 0.09, 1), NOISE_AT_EPSILON_1, surveys=300)
    shown, held, *_ = figures["yes"]
    assert 0.03 < shown < 0.3
    assert held >= 0.9


@pytest.mark.parametrize("outcome", ["rare", "mostly zero"])
def test_no_message_of_any_round_is_longer_than_one(outcome):
    layout, generator = layout_of(outcome, with_age=True), np.random.default_rng(0)
    samples = survey(layout, outcome, (3000, 0.1, 3), generator)
    request = Request("regress", outcome="outcome", predictors=["exposed", "age"])
    analysis = request.analysis(layout, is_private=True)
    for number in range(1, len(analysis.budget_shares) + 1):
        rule = analysis.client_rule(number).build()
        rows = rule.factors([], analysis.broadcast(number), samples)[1]
        messages = np.add.reduceat(rows, np.unique(samples.owners, return_index=True)[1])
        assert 0.5 < np.linalg.norm(messages, axis=1).max() <= 1
        analysis.released.append(([], 1))
        analysis.receive(rows.sum(axis=0) + generator.normal(size=rows.shape[1]), 1)
