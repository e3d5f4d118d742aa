"""What a draft makes of a column, by its name and by its values."""

import random
from pathlib import Path
from shutil import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmental import InputError
from fedmental.data.surveys.answers import in_order
from tests.fedmental.tools.drafting.drafts import OFTEN, beside_an_outcome, draft, draft_file
from tests.support import write_csv

IDENTIFIERS = [
    "555{:05d}",
    "+00 5550 {:05d}",
    "(555) 010-{:04d}",
    "someone{}@example.org",
    "{} Example Street",
    "SN-{:06d}",
    "192.0.2.{}",
]
SCALES = [
    "strongly disagree|disagree|neither agree nor disagree|agree|strongly agree",
    "strongly disagree|somewhat disagree|neutral|somewhat agree|strongly agree",
    "never|rarely|sometimes|often|always",
    "not at all|several days|more than half the days|nearly every day",
    "not at all|a little bit|moderately|quite a bit|extremely",
    "not difficult at all|somewhat difficult|very difficult|extremely difficult",
    "very dissatisfied|dissatisfied|neutral|satisfied|very satisfied",
    "none|mild|moderate|moderately severe|severe",
    "less than an hour|between 1 and 2 hours|more than 2 hours",
    "under 5|5-9|10-19|20 or more",
    "never|once a month|once a week|2-3 times a week|daily",
]


@given(st.sampled_from(IDENTIFIERS), st.integers(0, 10**6), st.sampled_from(["Q7", "Contact"]))
def test_identifying_values_are_dropped_under_any_name(tmp_path_factory, form, seed, name):
    cells = [form.format(number) for number in random.Random(seed).sample(range(1, 250), 40)]
    columns = {"SEQN": range(1001, 1041), name: cells}
    drafted = draft(tmp_path_factory.mktemp("t"), beside_an_outcome(columns))
    assert (drafted.fields["id"], drafted.fields["drop"]) == ("SEQN", [name])
    assert not any(cell.casefold() in drafted.text.casefold() for cell in cells)


@pytest.mark.parametrize("form", [*IDENTIFIERS, "Quokka Zeppelin {}"])
@pytest.mark.parametrize("answers", [OFTEN, ["1", "2", "3", "4"]])
def test_an_error_does_not_quote_what_could_identify(tmp_path, form, answers):
    rows = beside_an_outcome({"Tense": answers * 10})
    drafted = draft(tmp_path, rows)
    rows[7][0] = form.format(231)
    write_csv(drafted.path, rows)
    with pytest.raises(InputError, match=r"line 8.*Tense") as error:
        drafted.inspect()
    assert "231" not in str(error.value).replace(str(tmp_path), "")


def test_rows_without_an_id_are_not_one_person(tmp_path):
    ids = [f"p{number}" if number % 4 else "#N/A" for number in range(40)]
    summary = draft(tmp_path, beside_an_outcome({"participant_id": ids})).inspect()
    assert summary["people"] == 40
    assert any("10 rows have no id" in warning for warning in summary["warnings"])


def test_rounded_ids_are_refused(tmp_path):
    ids = [f"{10**17 + number * 10**12:.5E}" for number in range(40)]
    with pytest.raises(InputError, match="rounded number"):
        draft(tmp_path, beside_an_outcome({"participant_id": ids})).inspect()


@given(st.sampled_from(SCALES), st.data())
def test_any_part_of_a_usual_scale_is_put_in_order(scale, data):
    answers = scale.split("|")
    shuffled = data.draw(st.permutations(answers))[: data.draw(st.integers(3, len(answers)))]
    assert in_order(shuffled) == sorted(shuffled, key=answers.index)


def test_answers_that_could_not_be_ordered_are_pointed_out(tmp_path):
    drafted = draft(tmp_path, beside_an_outcome({"Mood": ["Stormy", "Sunny", "Foggy"] * 10}))
    assert drafted.text.count("Could not order") == 1


@given(st.sampled_from([[999], [7, 9], [77, 99], [-9], [-99], []]), st.integers(0, 1))
def test_no_answer_codes_are_pointed_out_and_are_no_ratings(tmp_path_factory, codes, lowest):
    ratings = list(range(lowest, lowest + 4))
    cells = ratings * 10 + codes * 2
    drafted = draft(tmp_path_factory.mktemp("t"), beside_an_outcome({"Tense": cells}))
    assert drafted.answers("Tense") == ratings
    assert drafted.column("Tense") == [None if one in codes else str(one) for one in cells]
    assert ("no-answer codes" in drafted.text) == bool(codes)


def test_the_top_of_a_long_scale_is_no_code(tmp_path):
    drafted = draft(tmp_path, beside_an_outcome({"Tense": list(range(10)) * 4}))
    assert drafted.answers("Tense") == list(range(10))


INSTRUMENTS = {"PHQ-9": ("phq", 9, 10), "GAD-7": ("gad", 7, 10), "PHQ-2": ("phq", 2, 3)}
INSTRUMENTS |= {"GAD-2": ("gad", 2, 3), "PHQ-8": ("phq", 8, 10)}


@given(st.sampled_from(list(INSTRUMENTS)), st.integers(0, 10**6), st.booleans())
def test_a_total_is_cut_where_its_authors_cut_it(tmp_path_factory, name, seed, in_words):
    prefix, count, cut_off = INSTRUMENTS[name]
    generator = random.Random(seed)
    scores = [[generator.randrange(4) for _ in range(count)] for _ in range(40)]
    columns = {
        f"{prefix}{at}": [OFTEN[score] if in_words else score for score in item]
        for at, item in enumerate(zip(*scores, strict=True), 1)
    }
    drafted = draft(tmp_path_factory.mktemp("t"), beside_an_outcome(columns), name)
    expected = ["yes" if sum(own) >= cut_off else "no" for own in scores]
    assert drafted.column(f"{name} positive") == expected


def test_a_number_can_be_cut_in_two(tmp_path):
    drafted = draft(tmp_path, beside_an_outcome({"Score": range(40)}), "Score>=10")
    assert drafted.inspect()["outcomes"] == {"Score": {"no": 10, "yes": 30}}


@pytest.mark.parametrize("suffix", ["sav", "dta", "xpt"])
def test_a_statistics_package_gives_its_labels_and_missing_codes(tmp_path, suffix):
    """Row n of 40 has `tense` n % 4, but 9 (Refused) in the last four, and `low` n % 2."""
    path = Path(copy(Path(__file__).parent / "packages" / f"survey.{suffix}", tmp_path))
    drafted = draft_file(path, "low")
    assert drafted.fields["id"] == "seqn"
    assert drafted.questions["tense"]["wording"] == "Felt tense"
    answers = list("0123") if suffix == "xpt" else [answer.lower() for answer in OFTEN]
    assert drafted.column("tense") == answers * 9 + [None] * 4
    assert drafted.inspect()["outcomes"] == {"low": {"no": 20, "yes": 20}}
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=f"not a readable .{suffix}"):
        drafted.inspect()
