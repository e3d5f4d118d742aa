"""Made-up surveys, as Qualtrics, SurveyMonkey, Google Forms and REDCap export them."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from tests.fedmental.tools.drafting.drafts import OFTEN, OUTCOME, beside_an_outcome, draft
from tests.support import write_csv

BOXES = ["Friends", "Family", "Counsellor, on campus", "Helpline"]
SEEDS = st.integers(0, 10**6)
few_examples = hypothesis_settings(max_examples=10)


def respondents(seed, count=60):
    generator = random.Random(seed)
    return [
        {
            "low": "Yes" if number % 5 < 2 else "No",
            "sleep": generator.choice(OFTEN),
            "appetite": generator.choice(OFTEN),
            "ticks": [box for box in BOXES if generator.random() < 0.5],
            "written": f"my quokka number {number}" if number % 9 == 0 else "",
        }
        for number in range(count)
    ]


def assert_read_as_given(drafted, people):
    """Finds each question by its wording, whatever the tool named the column."""
    names = {one["wording"].casefold(): name for name, one in drafted.questions.items()}
    assert drafted.inspect()["people"] == len(people)
    assert drafted.column(names[OUTCOME.casefold()]) == [one["low"].lower() for one in people]
    (sleep,) = (name for wording, name in names.items() if "sleep" in wording)
    assert drafted.column(sleep) == [one["sleep"].lower() for one in people]
    assert drafted.answers(sleep) == [answer.lower() for answer in OFTEN]
    for box in BOXES:
        (name,) = (name for wording, name in names.items() if box.casefold() in wording)
        assert drafted.column(name) == ["yes" if box in one["ticks"] else "no" for one in people]
    assert "quokka" not in drafted.text


@few_examples
@given(SEEDS, st.booleans())
def test_surveymonkey(tmp_path_factory, seed, ends_with_a_question):
    people = respondents(seed)
    own = ["Respondent ID", "Collector ID", "Start Date"]
    rows = [
        [*own, OUTCOME, "Who?", "", "", "", "", "How often?", "", "Any support?"],
        ["", "", "", "Response", *BOXES, "Other (please specify)", "Sleep", "Appetite", "Response"],
    ]
    for number, one in enumerate(people):
        ticks = [box if box in one["ticks"] else "" for box in BOXES]
        answers = [one["low"], *ticks, one["written"], one["sleep"], one["appetite"]]
        rows.append(
            [1000 + number, 55, "01/02/2024 10:00:00 AM", *answers, ("Yes", "No")[number % 2]]
        )
    drafted = draft(
        tmp_path_factory.mktemp("t"), [row[: 11 + ends_with_a_question] for row in rows]
    )
    assert_read_as_given(drafted, people)
    assert len(drafted.questions) == 7 + ends_with_a_question
    assert list(drafted.inspect()["outcomes"].values()) == [{"no": 36, "yes": 24}]


def test_surveymonkey_with_its_own_columns_moved(tmp_path):
    rows = [[OUTCOME, "Sleep", "Appetite", "Respondent ID"], ["Response"] * 3]
    rows += [[one["low"], one["sleep"], one["appetite"], n] for n, one in enumerate(respondents(0))]
    assert draft(tmp_path, rows).inspect()["outcomes"] == {OUTCOME: {"no": 36, "yes": 24}}


@few_examples
@given(SEEDS, st.sampled_from(["Q1", OUTCOME]))
def test_qualtrics(tmp_path_factory, seed, outcome):
    people = respondents(seed, 65)
    names = ["StartDate", "Status", "Progress", "ResponseId", "Q1", "Q2", "Q3", "Q3_5_TEXT"]
    wordings = ["Start Date", "Response Type", "Progress", "Response ID"]
    wordings += ["Have you <b>felt</b>&nbsp;low?", "Sleep", "Who? - Selected Choice"]
    rows = [names, [*wordings, "Who? - Other - Text"], [f'{{"ImportId":"{n}"}}' for n in names]]
    for number, one in enumerate(people):
        own = ["2024-01-02 10:00:00", "Survey Preview" if number < 5 else "IP Address", 100]
        answers = [one["low"], one["sleep"], ",".join(one["ticks"]), one["written"]]
        rows.append([*own, f"R_{number}", *answers])
    drafted = draft(tmp_path_factory.mktemp("t"), rows, outcome)
    assert_read_as_given(drafted, people[5:])
    assert {"Progress", "Q3_5_TEXT"} <= set(drafted.fields["drop"])
    assert "Status" not in drafted.questions
    dropped = drafted.inspect()["dropped"]
    assert [count for what, count in dropped.items() if "previews" in what] == [5]


@few_examples
@given(SEEDS, st.sampled_from([";", ", "]))
def test_google_forms(tmp_path_factory, seed, joiner):
    people = respondents(seed)
    rows = [["Timestamp", OUTCOME, "How often? [Sleep]", "Who?"]]
    for number, one in enumerate(people):
        ticks = joiner.join(filter(None, [*one["ticks"], one["written"]]))
        rows.append([f"2024/03/01 1:{number:02d}:03 PM GMT+1", one["low"], one["sleep"], ticks])
    assert_read_as_given(draft(tmp_path_factory.mktemp("t"), rows), people)


@few_examples
@given(SEEDS, st.booleans())
def test_redcap_keeps_a_persons_visits_together(tmp_path_factory, seed, has_labels):
    visits = respondents(seed, 150)
    boxes = [f"Who? (choice={box})" for box in BOXES]
    header = ["Study ID", "Event Name", OUTCOME, "Sleep", *boxes, "Complete?"]
    if not has_labels:
        boxes = [f"who___{number}" for number in range(4)]
        header = ["record_id", "redcap_event_name", OUTCOME, "sleep", *boxes, "mood_complete"]
    marks = ("Unchecked", "Checked") if has_labels else (0, 1)
    rows = [header]
    for number, one in enumerate(visits):
        ticks = [marks[box in one["ticks"]] for box in BOXES]
        rows.append([number // 3 + 1, f"visit {number % 3}", one["low"], one["sleep"], *ticks, 2])
    drafted = draft(tmp_path_factory.mktemp("t"), rows)
    assert drafted.fields["id"] == header[0]
    assert list(drafted.questions) == header[2:-1]
    assert drafted.column(boxes[0]) == ["yes" if BOXES[0] in v["ticks"] else "no" for v in visits]
    people = Counter(one.person for one in drafted.survey().respondents)
    assert list(people.values()) == [3] * 50


def test_people_who_answer_alike_all_count(tmp_path):
    rows = [["participant_id", "q1", "q2", OUTCOME]]
    rows += [[f"p{n}", n % 2, n % 4, "yes" if n < 140 else "no"] for n in range(1000)]
    summary = draft(tmp_path, rows).inspect()
    assert (summary["people"], summary["outcomes"]) == (1000, {OUTCOME: {"no": 860, "yes": 140}})


@given(st.lists(st.integers(1001, 9999), min_size=30, max_size=30, unique=True))
def test_a_comma_is_a_decimal_point_among_semicolons(tmp_path_factory, thousandths):
    cells = [f"{number // 1000},{number % 1000:03d}" for number in thousandths]
    rows = beside_an_outcome({"Reaction": cells})
    drafted = draft(tmp_path_factory.mktemp("t"), rows, delimiter=";")
    assert list(map(float, drafted.column("Reaction"))) == [n / 1000 for n in thousandths]


def test_inspect_on_an_unknown_survey_points_to_schema(tmp_path):
    path = write_csv(tmp_path / "survey.csv", beside_an_outcome({"Tense": OFTEN * 5}))
    with pytest.raises(InputError, match="fedmental schema"):
        fedmental.inspect(path)
