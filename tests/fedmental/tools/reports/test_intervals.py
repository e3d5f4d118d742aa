import pytest

import fedmental
from fedmental.tools.reports import intervals as statistics
from tests.support import made_up_posts, read_csv, write_csv


def test_intervals_and_tests_on_paper():
    assert statistics.mean_interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    # With 2 degrees of freedom, P(T > t) = 1/2 - t / (2 sqrt(2 + t^2)); here t = sqrt(3).
    assert statistics.equivalence_p([1, 2, 3], 3) == pytest.approx(0.5 - (3 / 5) ** 0.5 / 2)
    assert statistics.wilcoxon_p([1, 2, 3, 4, 5]) == 2 / 32
    assert statistics.wilcoxon_p(range(1, 1 + statistics.LEAST_WILCOXON_PAIRS)) < 0.05
    assert (statistics.wilcoxon_p([0, 0]), statistics.equivalence_p([0.1, 0.1], 0.05)) == (1, 1)


def test_subgroups_and_small_ones_withheld(small_run, tmp_path):
    head, *rows = made_up_posts(200)
    rows = [[*row, "Rare" if int(row[0][6:]) < 4 else "Many"] for row in rows]
    path = write_csv(tmp_path / "posts.csv", [[*head, "site"], *rows])
    folder, _ = small_run("posts/centralized", {"data.path": path, "data.group_column": "Site"})
    with (folder / "predictions.csv").open("a") as file:
        file.write("u0,control,control,1,0,posts.csv,control,rare\n")
    (folder / "checksums.json").unlink()
    fedmental.report(folder)
    groups = {
        row["Group"]: row["Score, note"] for row in read_csv(folder / "report-files" / "groups.csv")
    }
    assert groups == {"many": "withheld", "rare": "withheld"}
