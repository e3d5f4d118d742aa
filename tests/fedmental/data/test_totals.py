"""A row of totals is nobody, and a respondent who answered little is somebody."""

import random

import pandas as pd
import pytest

import fedmental
from fedmental.config.settings import DataSettings
from fedmental.data.corpus import Notes
from fedmental.data.table import open_data
from tests.support import made_up_posts, write_csv

HEADER = ["id", "name", "age", "coded", "low"]
_RANDOM = random.Random(0)
PEOPLE = [
    [at, _RANDOM.choice(["Al", "Bo"]), _RANDOM.randint(18, 40), at % 3 // 2, ["Yes", "No"][at % 2]]
    for at in range(60)
]
AGES = sum(row[2] for row in PEOPLE)


def read(path):
    notes = Notes()
    with open_data(path, HEADER, DataSettings(), notes) as table:
        return len(list(table.rows)), notes.dropped["rows of totals"]


@pytest.mark.parametrize("first", [0, 1, 2], ids=["id", "name", "no id"])
@pytest.mark.parametrize(
    "below",
    [
        [[], ["", "", "", "", 30], ["", "", "", "", 30]],
        [[], ["", "", "", 20, ""], ["", "", "", 40, ""]],
        [[], ["", "", "", "33.3%", "50%"]],
        [[], ["", "", round(AGES / 60, 1), 0.33, ""], ["", "", 6.52, 0.47, ""]],
        [["", "", AGES, 20, ""]],
        [["", "", AGES, "", ""]],
        [["", "", AGES / 60, "", ""]],
        [["", "", "", 0.33, ""]],
        [["", "", "Total", 20, 30], ["", "", "Mean", 0.33, ""], ["", "", "Max", 1, ""]],
    ],
)
def test_figures_below_the_people(tmp_path, first, below):
    rows = [row[first:] for row in [HEADER, *PEOPLE, *below]]
    assert read(write_csv(tmp_path / "a.csv", rows)) == (60, sum(map(bool, below)))


@pytest.mark.parametrize("label", ["Total", "SUM:", "Mean", "Subtotal (n=60)", "Average"])
@pytest.mark.parametrize("at", [0, 30, 60])
def test_a_labelled_row_anywhere(tmp_path, label, at):
    rows = [HEADER, *PEOPLE[:at], [label, "", AGES, 20, ""], *PEOPLE[at:]]
    assert read(write_csv(tmp_path / "a.csv", rows)) == (60, 1)


def test_the_sums_of_pandas(tmp_path):
    frame = pd.DataFrame(PEOPLE, columns=HEADER).set_index("id")
    frame.loc["Total"] = frame.sum()
    for index in (True, False):
        frame.to_csv(tmp_path / "a.csv", index=index)
        assert read(tmp_path / "a.csv") == (60, 1)


@pytest.mark.parametrize("gap", [[], [[]]])
@pytest.mark.parametrize(
    "row",
    [
        [60, "", "", "", ""],
        [60, "", 77, "", ""],
        ["", "", 77, "", ""],
        ["", "", 99, 99, ""],
        ["", "", "", "", "Yes"],
        ["", "Max", 55, 1, "No"],
        ["", "", 25.5, "", "No"],
    ],
)
def test_a_respondent_with_many_blanks_is_kept(tmp_path, gap, row):
    assert read(write_csv(tmp_path / "a.csv", [HEADER, *PEOPLE, *gap, row])) == (61, 0)


@pytest.mark.parametrize("age", [60, 20.5], ids=["the count", "a fraction"])
def test_a_lone_figure_that_is_no_sum_or_mean_is_kept(tmp_path, age):
    assert read(write_csv(tmp_path / "a.csv", [HEADER, *PEOPLE, ["", "", age, "", ""]])) == (61, 0)


def test_an_answer_that_sounds_like_a_total_is_kept(tmp_path):
    answers = ["Partial"] * 8 + ["Total", "Average", "None", "All", "Max"] * 4
    rows = [["loss", "age"], *([answer, 20 + at] for at, answer in enumerate(answers))]
    assert read(write_csv(tmp_path / "a.csv", rows)) == (28, 0)


def test_tallies_do_not_become_answers(tmp_path):
    clean = write_csv(tmp_path / "clean" / "a.csv", [HEADER, *PEOPLE])
    tallied = write_csv(tmp_path / "a.csv", [HEADER, *PEOPLE, [""] * 5, ["", "", "", 20, 30]])
    assert fedmental.schema(tallied, "low") == fedmental.schema(clean, "low")


@pytest.mark.parametrize("below", [[["Total", 40, 20]], [[], ["", 40, 20]], [["Count", "", 20]]])
def test_totals_under_posts_are_no_user(tmp_path, below):
    rows = [*made_up_posts(20), ["mean", "a post by somebody", "control"], *below]
    summary = fedmental.inspect(write_csv(tmp_path / "a.csv", rows))
    assert (summary["users"], summary["dropped"]) == (21, {"rows of totals": 1})
