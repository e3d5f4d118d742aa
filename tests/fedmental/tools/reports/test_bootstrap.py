import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from fedmental.metrics.predictions import Predictions, Target
from fedmental.tools.reports.bootstrap import Bootstrap, Scorer, mean_draws, percentile_interval
from fedmental.tools.reports.paired import Difference
from tests.fedmental.tools.reports.made_up_runs import people, risks

# Truth, answer (-1 is not allowed), a score with many ties, and a weight.
ROWS = st.tuples(st.integers(0, 2), st.integers(-1, 2), st.integers(0, 6), st.integers(1, 3))


def answers_of(truths, predictions, outcome="", classes=("a", "b"), **columns):
    ids = np.arange(len(truths)).astype("S8")
    own = {"person": ids, "truth": np.array(truths), "prediction": np.array(predictions)}
    return Predictions(outcome, classes, classes[-1:], own | columns)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(ROWS, min_size=1, max_size=30))
def test_weighted_scores_are_scikit_learns(rows):
    truths, predictions, levels, weights = map(np.array, zip(*rows, strict=True))
    risk = levels / 6
    probabilities = np.column_stack([1 - risk, 0 * risk, risk])
    answers = answers_of(
        truths, predictions, classes=("a", "b", "c"), probabilities=probabilities, anls=risk
    )
    found = Scorer([answers])([weights[:, None]])

    labels = sorted({*truths, *predictions} - {-1})
    macro = {"average": "macro", "sample_weight": weights}
    f1 = metrics.f1_score(truths, predictions, labels=labels, **macro)
    recall = metrics.recall_score(truths, predictions, labels=sorted(set(truths)), **macro)
    assert found["macro_f1"] == pytest.approx([f1])
    assert found["above_chance"] == pytest.approx([recall - 1 / len(set(truths))])
    assert found["anls"] == pytest.approx([np.average(risk, weights=weights)], abs=1e-6)
    auroc = metrics.roc_auc_score(truths == 2, risk, sample_weight=weights)
    assert found[Target("", ("c",))] == pytest.approx([auroc], nan_ok=True)


def test_on_many_people_the_quick_auroc_is_scikit_learns():
    truths = people(4000)
    scores = risks(truths, 1).round(2)
    answers = answers_of(truths, truths, probabilities=scores)
    weights = np.random.default_rng(0).poisson(size=(4000, 10))
    expected = [metrics.roc_auc_score(truths, scores[:, 1], sample_weight=own) for own in weights.T]
    assert np.std(expected) > 3e-3  # Ten times the tolerance.
    assert Scorer([answers])([weights])["auroc"] == pytest.approx(expected, abs=3e-4)


def test_intervals_are_scipys():
    truths = people(300)
    first = risks(truths, 2, seed=1)
    second = risks(truths, 1, seed=2)
    tested = [answers_of(truths, one.argmax(axis=1), probabilities=one) for one in (first, second)]
    resampled = Bootstrap(tested)
    ours, theirs = (resampled.draws([answers]) for answers in tested)

    def auroc(truth, risk):
        pairs = truth.sum() * (1 - truth).sum()
        return (
            stats.rankdata(risk)[truth == 1].sum() - truth.sum() * (truth.sum() + 1) / 2
        ) / pairs

    def gap(truth, one, two):
        return binary_macro_f1(truth, one) - binary_macro_f1(truth, two)

    options = {"paired": True, "method": "percentile", "n_resamples": 2000, "rng": 1}
    expected = stats.bootstrap([truths, first[:, 1]], auroc, **options).confidence_interval
    assert percentile_interval(ours["auroc"]) == pytest.approx(expected, abs=0.005)
    guesses = [answers.columns["prediction"] for answers in tested]
    expected = stats.bootstrap([truths, *guesses], gap, **options).confidence_interval
    found = percentile_interval(ours["macro_f1"] - theirs["macro_f1"])
    assert found == pytest.approx(expected, abs=0.01)


def binary_macro_f1(truths, answers):
    errors = (truths != answers).sum()
    hits = np.array([((truths == label) & (answers == label)).sum() for label in (0, 1)])
    return np.mean(2 * hits / (2 * hits + errors))


def test_a_person_is_drawn_with_all_their_outcomes_and_seeds():
    right = np.arange(400) % 2
    outcomes = [answers_of(right, right, name, anls=right * 1.0) for name in "xyz"]
    resampled = Bootstrap(outcomes)
    three_seeds = mean_draws([resampled.draws(outcomes) for _ in range(3)])
    expected = pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.008)
    assert percentile_interval(three_seeds["anls"]) == expected


def test_p_values_are_the_normals_where_the_draws_are():
    gaps = stats.norm(0.02, 0.015).ppf(np.linspace(0.0005, 0.9995, 1000))

    def found(gaps):
        return Difference("macro_f1", 0.5, 0.5, {0: 0.0}, gaps)

    assert found(gaps).p == pytest.approx(2 * stats.norm.sf(2 / 1.5), abs=0.004)
    assert found(-gaps).margin_p(0.04) == pytest.approx(stats.norm.sf(2 / 1.5), abs=0.002)
    assert found(gaps + 1).p == 2 / 1001


def true_macro_f1(share, sensitivity, specificity):
    hits = np.array([share * sensitivity, (1 - share) * specificity])
    return np.mean(2 * hits / (2 * hits + 1 - hits.sum()))


@pytest.mark.parametrize(("count", "share", "seeds"), [(100, 0.5, 1), (240, 0.1, 1), (400, 0.2, 3)])
def test_the_paired_interval_covers_a_known_difference(count, share, seeds):
    """Two models err mostly on the same, hard people. With seeds, each tests half of everybody."""
    models = [(0.75, 0.9), (0.6, 0.85)]
    truth = true_macro_f1(share, *models[0]) - true_macro_f1(share, *models[1])
    random = np.random.default_rng(0)
    resampled = Bootstrap([answers_of([0] * count, [0] * count)])

    def draws(truths, hardness, model, rows):
        luck = np.where(random.random(count) < 0.7, hardness, random.random(count))
        is_right = luck < np.where(truths == 1, *model)
        answers = answers_of(truths, np.where(is_right, truths, 1 - truths))
        return resampled.draws([answers.take(rows)])["macro_f1"]

    covered = []
    for _ in range(500):
        truths = (random.random(count) < share).astype(int)
        hardness = random.random(count)
        gaps = []
        for _ in range(seeds):
            rows = random.random(count) < (1 if seeds == 1 else 0.5)
            first, second = (draws(truths, hardness, model, rows) for model in models)
            gaps.append(first - second)
        low, high = percentile_interval(np.mean(gaps, axis=0))
        covered.append(low <= truth <= high)
    print(f"coverage {np.mean(covered):.3f} of {len(covered)}")
    assert 0.92 <= np.mean(covered) <= 0.98
