import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import fedmental
from fedmental.reports import intervals as statistics
from tests.support import made_up_posts, read_csv, write_csv


def test_intervals_and_tests_on_paper():
    assert statistics.mean_interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    # With 2 degrees of freedom, P(T > t) = 1/2 - t / (2 sqrt(2 + t^2)); here t = sqrt(3).
    assert statistics.equivalence_p([1, 2, 3], 3) == pytest.approx(0.5 - (3 / 5) ** 0.5 / 2)
    assert statistics.wilcoxon_p([1, 2, 3, 4, 5]) == 2 / 32
    assert statistics.wilcoxon_p(range(1, 1 + statistics.LEAST_WILCOXON_PAIRS)) < 0.05
    assert (statistics.wilcoxon_p([0, 0]), statistics.equivalence_p([0.1, 0.1], 0.05)) == (1, 1)


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2, st.integers(1, 3)), min_size=1))
def test_weighted_macro_f1_is_scikit_learns(rows):
    truth, guesses, weights = zip(*rows, strict=True)
    score = statistics.scorer([{"label": a, "prediction": b} for a, b, _ in rows])
    expected = f1_score(truth, guesses, sample_weight=weights, average="macro")
    assert score(np.array(weights)) == pytest.approx(expected)


def test_the_bootstrap_resamples_people_and_not_rows_or_seeds():
    rows = [{"id": str(person), "anls": person % 2} for person in range(400)]
    expected = pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.008)
    assert statistics.bootstrap_interval([rows]) == expected
    assert statistics.bootstrap_interval([rows * 3, rows]) == expected


def test_calibration_on_paper():
    rows = [
        {"label": "a", "prediction": guess, "score_a": score, "score_b": 1 - score}
        for guess, score in [("a", 0.95), ("b", 0.05), ("a", 0.65)]
    ]
    assert statistics.calibration(rows).error == pytest.approx((2 * 0.45 + 0.35) / 3)


def test_subgroups_and_small_ones_withheld(small_run, tmp_path):
    head, *rows = made_up_posts(200)
    rows = [[*row, "Rare" if int(row[0][6:]) < 4 else "Many"] for row in rows]
    path = write_csv(tmp_path / "posts.csv", [[*head, "site"], *rows])
    folder, result = small_run(
        "posts/centralized", {"data.path": path, "data.group_column": "Site"}
    )
    with (folder / "predictions.csv").open("a") as file:
        file.write("u0,control,control,1,0,posts.csv,control,rare\n")
    fedmental.report(folder)
    groups = {
        row["Group"]: row["Score"] for row in read_csv(folder / "report-files" / "groups.csv")
    }
    assert groups == {"many": f"{result['test']['macro_f1']:.3f}", "rare": "withheld"}
