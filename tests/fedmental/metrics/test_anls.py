import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmental.metrics.anls import anls, canonical

SEVERITIES = ["normal", "mild", "moderate", "severe", "extremely severe"]


@pytest.mark.parametrize(
    ("prediction", "truth", "severities", "expected"),
    [
        ("Yes", "yes", (), 1),
        ("no", "yes", (), 0),
        ("kitten", "sitting", (), 1 - 3 / 7),
        ("ab", "abcd", (), 0.5),
        ("ab", "abcde", (), 0),
        ("mild", "moderate", (), 0),
        ("mild", "moderate", SEVERITIES, 0.5),
        ("severe", "extremely severe", SEVERITIES, 0.5),
        ("mild", "severe", SEVERITIES, 0),
        ("", "severe", SEVERITIES, 0),
    ],
)
def test_scores_worked_on_paper(prediction, truth, severities, expected):
    assert anls(prediction, truth, severities) == pytest.approx(expected)


@given(st.text("abc", min_size=1), st.text("abc", min_size=1))
def test_it_is_symmetric_and_never_just_above_zero(first, second):
    score = anls(first, second)
    assert score == anls(second, first)
    assert score == 0 or 0.5 <= score <= 1
    assert (score == 1) == (first == second)


@pytest.mark.parametrize(
    ("output", "answers", "expected"),
    [
        ("Yes, and no doubt.", ["no", "yes"], "yes"),
        ("Nothing is known", ["no", "yes"], "nothing is known"),
        ("It is extremely severe.", SEVERITIES, "extremely severe"),
        ("High risk", SEVERITIES, "severe"),
        ("Moderate", ["low", "medium", "high"], "medium"),
    ],
)
def test_canonical_answers(output, answers, expected):
    assert canonical(output, answers) == expected
