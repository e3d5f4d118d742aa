"""The draft keeps measurements and drops what is no answer, and its warnings are true."""

import csv
import random

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from tests.support import write_csv


def survey(folder, columns, people=80):
    """Each column is a list to choose from, or a function of the generator."""
    generator, columns = random.Random(0), columns | {"low": ["yes", "no"]}
    rows = [
        [own(generator) if callable(own) else generator.choice(own) for own in columns.values()]
        for _ in range(people)
    ]
    return write_csv(folder / "survey.csv", [list(columns), *rows])


def drafted(path, outcome="low", **options):
    return yaml.safe_load(fedmental.schema(path, [outcome], **options))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(-5, 4),
    st.sampled_from(["bmi", "birth weight", "phone hours", "cesd_z"]),
    st.integers(3, 22),
)
def test_a_column_of_decimals_is_a_number(tmp_path_factory, power, name, digits):
    path = survey(
        tmp_path_factory.mktemp("decimals"),
        {name: lambda g: f"{g.gauss() * 10**power:.{digits + 5}f}"},
    )
    assert "number" in drafted(path)["questions"][name]


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("latitude", lambda g: g.uniform(50, 51), False),
        ("WTMEC2YR", lambda g: g.uniform(1e3, 1e5), False),
        ("SDMVPSU", [1, 2], False),
        ("SDMVSTRA", range(100, 115), False),
        ("Sampling weight", lambda g: g.uniform(0, 3), False),
        ("Weight", lambda g: g.uniform(50, 99), True),
        ("sexo", ["Hombre", "Mujer"], False),
        ("edad", range(18, 80), False),
        ("Are you transgender?", ["yes", "no"], False),
        ("Q_TotalDuration", range(100, 900), False),
        (
            "If you have told a client or business contact, how has this affected you or them?",
            ["positively", "negatively"],
            True,
        ),
    ],
)
def test_which_columns_are_questions(tmp_path, name, values, is_kept):
    assert (
        name in drafted(survey(tmp_path, {name: values, "tea": ["yes", "no"]}))["questions"]
    ) == is_kept


@pytest.mark.parametrize(("beside", "is_kept"), [("Humor", True), ("Tea", False)])
def test_religion_is_kept_only_as_a_way_of_coping(tmp_path, beside, is_kept):
    path = survey(tmp_path, {"Religion": range(2, 9), beside: range(2, 9)})
    assert ("Religion" in drafted(path)["questions"]) == is_kept


def test_a_count_with_a_gap_has_no_missing_codes(tmp_path):
    path = survey(tmp_path, {"How many pets?": [1, 2, 3, 4, 5, 7, 8], "mood": [1, 2, 3, 9]})
    assert [one.get("missing") for one in drafted(path)["questions"].values()] == [
        None,
        ["9"],
        None,
    ]


def test_a_difficulty_item_does_not_break_a_total_and_a_stray_answer_is_named(tmp_path):
    items = {f"GAD{n}": range(4) for n in range(1, 8)}
    found = drafted(survey(tmp_path, items | {"GADE": ["easy", "hard"]}), "GAD-7")
    assert found["scales"]["GAD-7 positive"]["items"] == list(items)
    with pytest.raises(InputError, match="'GAD5' has an unknown answer, '10'"):
        drafted(survey(tmp_path, items | {"GAD5": [0, 1, 2, 3, 10]}), "GAD-7")
    with pytest.raises(InputError, match="its item 7"):
        drafted(survey(tmp_path, dict(list(items.items())[:6])), "GAD-7")


def test_a_redcap_dictionary(tmp_path):
    with (book := tmp_path / "dictionary.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                [
                    "Variable / Field Name",
                    "Field Type",
                    "Field Label",
                    "Choices, Calculations, OR Slider Labels",
                    "Identifier?",
                ],
                ["help", "checkbox", "<b>Who helps?</b>", "1, Friends | 2, Family", ""],
                ["ward", "dropdown", "Ward", "1, Ash | 2, Birch", "y"],
                ["shift", "radio", "Shift", "a, Day | b, Night", ""],
                ["low", "yesno", "Felt low?", "", ""],
            ]
        )
    path = survey(
        tmp_path,
        {"help___1": [0, 1], "help___2": [0, 1], "ward": [1, 2], "shift": ["a", "b", "ASKU"]},
    )
    found = drafted(path, codebook=book)
    assert found["drop"] == ["ward"]
    assert found["questions"]["help___2"]["wording"] == "Who helps? - Family"
    assert found["questions"]["shift"] == {
        "wording": "Shift",
        "answers": {"day": ["a"], "night": ["b"]},
        "missing": ["asku"],
    }


@pytest.mark.parametrize("status", [8, 17, 256, "Spam"])
def test_spam_and_synthetic_responses_are_nobody(tmp_path, status):
    statuses, ids = iter([status] * 10 + [0] * 70), iter(range(80))
    columns = {
        "StartDate": ["2026-01-01"],
        "Status": lambda g: next(statuses),
        "ResponseId": lambda g: f"R_{next(ids)}",
        "Q1": [1, 2, 3],
    }
    path = survey(tmp_path, columns)
    fedmental.schema(path, ["low"], out=tmp_path / "schemas")
    assert fedmental.inspect(path, schema=str(tmp_path / "schemas"))["respondents"] == 70


def test_patterns_near_matches_and_scores(tmp_path, caplog):
    path = survey(
        tmp_path,
        {"Ever diagnosed?": [0, 1], "Have you sought treatment?": [0, 1], "score": range(16)},
    )
    assert drafted(path, drop=["*diagnosed*"])["drop"] == ["Ever diagnosed?"]
    with pytest.raises(InputError, match="nearest are 'Have you sought treatment"):
        drafted(path, "sought treatment")
    drafted(path, "score")
    assert "fedmental regress" in caplog.text


def test_no_false_warnings(tmp_path):
    generator = random.Random(0)
    angers = [generator.randint(5, 25) for _ in range(600)]
    rows = [
        [at, anger, anger + generator.gauss(0, 4) > 19, *generator.choices(range(4), k=2)]
        for at, anger in enumerate(angers)
    ]
    path = write_csv(tmp_path / "a.csv", [["id", "anger", "low", "phq1", "phq2"], *rows])
    fedmental.schema(path, ["low", "PHQ-2"], out=tmp_path)
    assert not [
        one
        for one in fedmental.inspect(path, schema=str(tmp_path / "a.yaml"), hide_own_items=True)[
            "warnings"
        ]
        if "away" in one
    ]
    posts = [
        write_csv(
            tmp_path / f"{name}.csv",
            [["text", "label"], *([f"{name} {n}", n % 2] for n in range(9))],
        )
        for name in "bc"
    ]
    assert not fedmental.inspect(posts, row_per_user=True)["warnings"]
