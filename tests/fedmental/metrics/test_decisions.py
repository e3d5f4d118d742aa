import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from fedmental.config.sections import DecisionSettings
from fedmental.metrics.calibration import calibrated, choose_decision


def people(count, shares, seed=0, apart=1.5):
    """Labels, and the logits of a model that takes the classes to be equally common."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(len(shares), count, p=shares)
    points = generator.normal(size=(count, len(shares))) + apart * np.eye(len(shares))[labels]
    return apart * points, labels


def test_calibration_agrees_with_scikit_learns_platt_scaling():
    logits, labels = people(4000, [0.9, 0.1])
    ours = calibrated(5 * logits, labels, None, needs_bias=True).probabilities(5 * logits)
    margins = np.diff(logits)
    theirs = LogisticRegression(C=1e6).fit(margins, labels).predict_proba(margins)
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_calibration_recovers_the_true_probabilities_of_three_classes():
    shares = np.array([0.6, 0.3, 0.1])
    logits, labels = people(5000, shares)
    found = calibrated(logits / 4, labels, None, needs_bias=False).probabilities(logits / 4)
    assert np.abs(found - softmax(logits + np.log(shares), axis=1)).mean() < 0.01


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.8, 0.15, 0.05]])
def test_the_operating_point_helps_a_rare_class_on_new_people(shares):
    logits, labels = people(300, shares, apart=0.8)
    decision = choose_decision(logits + np.log(shares), labels, DecisionSettings(), [])
    logits, labels = people(20_000, shares, seed=1, apart=0.8)
    logits += np.log(shares)
    ours, likeliest = (
        f1_score(labels, answers, average="macro")
        for answers in (decision.answers(logits), logits.argmax(axis=1))
    )
    assert decision.rule == "macro_f1"
    assert ours > likeliest + 0.03


def test_with_even_classes_the_answers_stay_the_models_own():
    logits, labels = people(100, [0.5, 0.5])
    decision = choose_decision(9 * logits, labels, DecisionSettings(), [1])
    assert (decision.answers(logits) == logits.argmax(axis=1)).all()
    assert 0.07 < decision.scale < 0.17


@pytest.mark.parametrize("target", ["specificity", "sensitivity"])
def test_a_target_is_met_on_new_people_on_average(target):
    settings = DecisionSettings(calibrate=False, **{target: 0.9})
    new_logits, new_labels = people(4000, [0.5, 0.5], seed=999)
    kind = int(target == "sensitivity")
    met = [
        choose_decision(*people(120, [0.5, 0.5], seed), settings, [1])
        .answers(new_logits[new_labels == kind])
        .tolist()
        .count(kind)
        / (new_labels == kind).sum()
        for seed in range(40)
    ]
    assert np.mean(met) == pytest.approx(0.91, abs=0.02)


@given(st.integers(0, 999), st.floats(0.05, 0.95), st.sampled_from([1e-3, 1, 1e4]), st.booleans())
def test_a_target_is_met_on_validation_whatever_the_scale(seed, target, scale, calibrate):
    logits, labels = people(60, [0.5, 0.3, 0.2], seed)
    settings = DecisionSettings(specificity=target, calibrate=calibrate)
    decision = choose_decision(scale * logits, labels, settings, [1, 2])
    left_alone = (decision.answers(scale * logits)[labels == 0] == 0).mean()
    assert target <= left_alone <= target + 2 / (labels == 0).sum()
    np.testing.assert_allclose(decision.probabilities(scale * logits).sum(axis=1), 1)


@pytest.mark.parametrize("rule", ["auto", "likeliest"])
def test_calibrating_or_not_gives_the_same_answers(rule):
    logits, labels = people(200, [0.9, 0.1])
    plain, scaled = (
        choose_decision(logits, labels, DecisionSettings(rule, calibrate=calibrate), [1])
        for calibrate in (False, True)
    )
    assert (plain.answers(logits) == scaled.answers(logits)).all()
    np.testing.assert_allclose(plain.probabilities(logits)[:, 1], expit(np.diff(logits)[:, 0]))
    assert (plain.answers(logits) == logits.argmax(axis=1)).all() == (rule == "likeliest")
