"""A group's intervals and floors go by its people, however many rows each has."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import norm

from fedmental.metrics.groups import banded, calibration_of, group_rows
from fedmental.metrics.predictions import Predictions


def predicted(truth, odds, **columns):
    risk = 1 / (1 + np.exp(-odds))
    return Predictions("", ("no", "yes"), ("yes",)).with_columns(
        truth=truth * 1,
        prediction=(odds > 0.5) * 1,
        probabilities=np.c_[1 - risk, risk],
        **{"group": ["all"] * len(truth)} | columns,
    )


def wards(cases):
    """Wards of 40 people, each with this many cases."""
    truth = np.concatenate([np.arange(40) < count for count in cases])
    odds = np.random.default_rng(0).normal(truth * 1.0)
    group = np.repeat(list("abcd"[: len(cases)]), 40)
    return predicted(truth, odds, group=group, person=range(len(truth)))


def test_repeating_each_row_changes_no_interval_and_no_floor():
    once = wards([20, 12, 8, 2])
    often = once.take(np.tile(np.arange(len(once)), 7))
    for ours, theirs in zip(group_rows([often]), group_rows([once]), strict=True):
        assert ours == {name: pytest.approx(value) for name, value in theirs.items()}
    ours, theirs = (calibration_of(one, one.targets[0])["bins"] for one in (often, once))
    assert ours == [pytest.approx(one) for one in theirs]
    few = once.take(np.tile(np.arange(19), 7))
    assert group_rows([few]) == [{"target": "yes", "withheld": 1}]


def test_the_ward_with_the_next_fewest_cases_keeps_only_a_rounded_auroc():
    a, b, c, d = group_rows([wards([20, 12, 8, 2])])
    assert (a["prevalence"]["value"], b["prevalence"]["value"]) == (0.5, 0.3)
    for name in ("sensitivity", "specificity", "prevalence", "calibration_gap"):
        assert c[name] is d[name] is None
    assert d["auroc"] is None
    assert all(value == round(value, 2) for value in c["auroc"].values())


def visits(random, people=90):
    """One to six rows each. A person has an effect on the score, and mostly keeps their class."""
    person = np.repeat(range(people), random.integers(1, 7, people))
    truth = (random.random(people) < 0.4)[person] ^ (random.random(len(person)) < 0.1)
    noise = 0.8 * random.normal(size=people)[person] + 0.6 * random.normal(size=len(person))
    return predicted(truth, truth + noise, person=person)


def test_a_mean_has_statsmodels_clustered_interval():
    tested = visits(np.random.default_rng(0))
    risk = tested.risk(tested.targets[0])
    fit = sm.OLS(risk, np.ones(len(risk))).fit(
        cov_type="cluster", cov_kwds={"groups": tested.people}
    )
    found = group_rows([tested])[0]["mean_risk"]
    assert [found["low"], found["high"]] == pytest.approx(fit.conf_int()[0])


def test_intervals_cover_the_truth_where_people_have_several_rows():
    random = np.random.default_rng(0)
    rows = [group_rows([visits(random)])[0] for _ in range(400)]

    def coverage(name, truth):
        return np.mean([row[name]["low"] < truth < row[name]["high"] for row in rows])

    assert 0.92 < coverage("auroc", norm.cdf(0.5**0.5)) < 0.98
    assert coverage("sensitivity", norm.cdf(0.5)) > 0.93
    assert coverage("prevalence", 0.42) > 0.93


def test_words_that_few_people_gave_are_not_named_however_often():
    values = ["man"] * 9 + [f"own words {n}" for n in range(30)] * 6
    people = [*range(100, 109), *list(range(30)) * 6]
    assert set(banded(values, people).values()) == {"man", "(other)"}
