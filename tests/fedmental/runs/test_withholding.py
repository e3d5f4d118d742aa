"""A run stores no score from which a small site's or source's follows."""

import fedmental
from tests.support import made_up_posts, read_csv, write_csv


def test_a_small_file_and_the_next_smallest_have_no_scores_as_site_or_source(small_run, tmp_path):
    paths = [
        write_csv(tmp_path / f"{name}.csv", made_up_posts(users, prefix=name))
        for name, users in {"large": 200, "next": 60, "tiny": 12}.items()
    ]
    folder, result = small_run("posts/centralized", {"data.path": paths})
    assert 0 < result["by_site"]["tiny"]["samples"] < 5 <= result["by_site"]["next"]["samples"]
    for key, baseline in (("by_site", "constant"), ("by_source", "source_only")):
        shown = [bool(part["test"] or part[baseline]) for part in result[key].values()]
        assert shown == [True, False, False]
    fedmental.report(folder)
    for table in ("sites", "parts"):
        rows = read_csv(folder / "report-files" / f"{table}.csv")
        assert [row["Macro-F1, note"] == "withheld" for row in rows] == [False, True, True]
