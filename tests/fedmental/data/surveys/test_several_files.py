import random
from dataclasses import replace

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.files import dump_document
from fedmental.config.settings import DataSettings
from fedmental.data.inspection import format_summary
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.schema import Schema, load_schema
from fedmental.system.cache import sharing
from tests.made_up_surveys import made_up_survey, write_survey

YES_NO = {"wording": "W", "answers": "yes_no"}


def content(name, **questions):
    questions = {"q": YES_NO, "ill": YES_NO} | questions
    return {"name": name, "id": "id", "questions": questions, "outcomes": {"ill": {"ask": "Ill?"}}}


def schema(name, **questions):
    return Schema.model_validate(content(name, **questions))


@pytest.fixture
def saved(tmp_path):
    def save(name, **questions):
        path = tmp_path / f"{name}.yaml"
        path.write_text(yaml.safe_dump(content(name, **questions)))
        return str(path)

    return save


@pytest.fixture
def table(tmp_path):
    def write(name, **columns):
        generator = random.Random(name)
        rows = [{"id": f"{name} {n}", "q": generator.randint(0, 1), "ill": n % 2} for n in range(6)]
        for column, cells in columns.items():
            for row, cell in zip(rows, cells, strict=True):
                row[column] = cell
        return str(write_survey(tmp_path / name, rows))

    return write


def load(path, schema=None, labelled=True, **options):
    return load_surveys(DataSettings(path=path, schema=schema, **options), labelled)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a.csv", "v1.2.csv"], ["a", "v1.2"]),
        (["north/data.csv", "south/Data.csv"], ["north-data", "south-Data"]),
    ],
)
def test_files_with_one_schema_keep_their_people_apart(table, saved, files, names):
    loaded = load([table(name) for name in files], saved("a"))
    assert loaded.sources == names
    assert len({one.person for survey in loaded.surveys for one in survey.respondents}) == 12
    assert outcome_groups([one.schema for one in loaded.surveys]) == [[f"{n}/ill" for n in names]]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["b.csv", "a.csv"], {"a": "a.csv", "b": "b.csv"}),
        (["y.csv", "x.csv"], {"a": "y.csv", "b": "x.csv"}),
        (["x.csv", "a.csv"], {"a": "a.csv", "b": "x.csv"}),
    ],
)
def test_schemas_with_the_same_columns_go_by_name_then_position(table, saved, files, expected):
    loaded = load([table(name) for name in files], [saved("a"), saved("b")])
    assert {survey.name: survey.file for survey in loaded.surveys} == expected


def test_columns_win_over_a_position_that_does_not_fit(table, saved):
    paths = [table("x.csv", r="010101"), table("y.csv")]
    loaded = load(paths, [saved("a"), saved("b", r=YES_NO)])
    assert [survey.file for survey in loaded.surveys] == ["y.csv", "x.csv"]


def test_a_new_file_that_fits_several_schemas_is_not_guessed_at(table, saved):
    turned = {"wording": "W", "answers": {"no": [1], "yes": [0]}}
    path = table("new.csv")
    with pytest.raises(InputError, match=r"equally well.*--data.surveys"):
        load(path, [saved("a"), saved("b", q=turned)], labelled=False)
    assert load(path, [saved("a"), saved("b", q=turned)], False, surveys="b").sources == ["b"]
    alike = load(path, [saved("a"), saved("b")], labelled=False)
    assert "is read as a" in alike.notes.warnings[0]


def test_a_folder_is_its_tables_and_says_what_it_left(table, saved, tmp_path):
    for name in ("a.csv", "b.csv", "Code book.csv", "a.csv.bak", "._a.csv"):
        table(f"waves/{name}")
    loaded = load(str(tmp_path / "waves"), saved("s"))
    assert loaded.sources == ["a", "b"]
    assert loaded.notes.warnings[0].endswith(": Code book.csv, a.csv.bak.")
    with pytest.raises(InputError, match="same table twice"):
        load([str(tmp_path / "waves"), table("waves/a.csv")], saved("s"))


def test_sharing_reads_once_and_hands_out_fresh_notes(table, saved):
    settings = DataSettings(path=table("a.csv"), schema=saved("a"))
    with sharing():
        first = load_surveys(settings)
        first.notes.warnings.append("mine")
        first.notes.drop("mine")
        second = load_surveys(replace(settings, train_samples=3, left_out="a"))
        other = load_surveys(replace(settings, duplicates="drop"))
    assert second.surveys[0] is first.surveys[0]
    assert (second.notes.warnings, second.notes.dropped) == ([], {})
    assert len(other.surveys[0].counted) < 6


def test_a_site_column_needs_no_place_in_the_schema(table, saved):
    path = table("a.csv", ward=["East", "east", "EAST", "2", "2.0", "2"])
    summary = fedmental.inspect(path, schema=saved("a"), site_column="Ward")
    assert summary["sites"] == {
        "2": {"people": 3, "outcomes": {"ill": {"no": 1, "yes": 2}}},
        "East": {"people": 3, "outcomes": {"ill": {"no": 2, "yes": 1}}},
    }
    assert not any("not in the schema" in warning for warning in summary["warnings"])
    assert load(path, saved("a"), site_column="ward").secret == load(path, saved("a")).secret


@pytest.mark.parametrize(
    ("columns", "site", "cause"),
    [
        ({"ward": "aab bb"}, "ward", "line 5: the site is blank"),
        ({"ward": "aaabbb", "id": "123145"}, "ward", "line 5: this id is at another site"),
        ({}, "q", "never a model's input. Remove it from `questions`"),
        ({}, "id", "is the `id`"),
        ({}, "ward", "no column named 'ward'"),
    ],
)
def test_an_unfit_site_column_is_refused(table, saved, columns, site, cause):
    with pytest.raises(InputError, match=cause):
        load(table("a.csv", **columns), saved("a"), site_column=site)


def cycle(path, *optional):
    kept = {"SEQN", *load_schema("nhanes").required, *optional}
    rows = [{k: v for k, v in row.items() if k in kept} for row in made_up_survey("nhanes", 8)]
    rows[0]["RIDAGEYR"] = "Refused"
    return str(write_survey(path, rows))


def test_cycles_are_recognised_pruned_and_share_renamed_items(tmp_path):
    cycle(tmp_path / "old.csv", "ALQ150", "MCQ080")
    cycle(tmp_path / "new.csv", "ALQ151")
    summary = fedmental.inspect(tmp_path, same_people=False)
    items = {item["name"]: item["columns"] for item in summary["items"]}
    assert items["heavy drinking"] == {"new": "ALQ151", "old": "ALQ150"}
    assert items["MCQ080"] == {"old": "MCQ080"}
    assert len(items) == 22
    assert "  .  x  MCQ080" in format_summary(summary).splitlines()


def test_a_file_to_predict_for_may_lack_a_question_that_was_learnt(tmp_path):
    (survey,) = load(cycle(tmp_path / "old.csv", "MCQ080")).surveys
    (tmp_path / "stored.yaml").write_text(dump_document(survey.schema))
    (new,) = load(
        cycle(tmp_path / "new.csv"), str(tmp_path / "stored.yaml"), labelled=False
    ).surveys
    assert new.absent == ("MCQ080",)


def test_joined_cycles_keep_both_names_of_an_item(tmp_path):
    loaded = load(cycle(tmp_path / "all.csv", "ALQ150", "ALQ151"))
    assert {"ALQ150", "ALQ151"} <= {item.name for item in items_of([loaded.surveys[0].schema])}
    assert "separate questions: ALQ150, ALQ151" in loaded.notes.warnings[0]


def test_an_outcome_cannot_be_optional():
    with pytest.raises(ValueError, match="'ill' cannot be `optional`"):
        schema("a", ill=YES_NO | {"optional": True})


def test_an_item_covers_the_answers_and_ranges_of_its_surveys():
    mood = {"wording": "Mood", "item": "mood"}
    sleep = {"wording": "Sleep", "item": "Sleep"}
    schemas = [
        schema("a", m=mood | {"answers": ["low", "high"]}, s=sleep | {"number": [0, 9]}),
        schema("b", n=mood | {"answers": ["Low", "mid"]}, t=sleep | {"number": [2, 12]}),
    ]
    items = {item.name: item for item in items_of(schemas)}
    assert items["mood"].fields == {"a": "m", "b": "n"}
    assert items["mood"].answers == ("low", "high", "mid")
    assert items["Sleep"].number == (0, 12)
    assert (len(items), len(items_of(schemas, shared=False))) == (4, 8)
    assert outcome_groups(schemas, shared=False) == [["a/ill"], ["b/ill"]]


def test_one_name_with_another_wording_is_another_item():
    schemas = [schema("a"), schema("b", q=YES_NO | {"wording": "Other"})]
    assert [list(item.fields) for item in items_of(schemas)] == [["a"], ["a", "b"], ["b"]]


@pytest.mark.parametrize(
    ("questions", "cause"),
    [
        ({"r": {"wording": "W", "number": [0, 1], "item": "x"}}, "not of one kind"),
        ({"q": YES_NO | {"item": "x"}, "r": YES_NO | {"item": "x"}}, "two questions are the item"),
        ({"ill": {"wording": "W", "answers": ["yes", "no"], "item": "x"}}, "has other answers"),
    ],
)
def test_items_that_cannot_share_weights_are_refused(questions, cause):
    with pytest.raises(InputError, match=cause):
        outcome_groups([schema("a", ill=YES_NO | {"item": "x"}), schema("b", **questions)])


def test_the_real_nhanes_cycles(real_data):
    loaded = load(str(real_data / "nhanes"))
    assert loaded.sources[::7] == ["nhanes-2005-06", "nhanes-2021-23"]
    outcomes = [one.answers[-1] for survey in loaded.surveys for one in survey.respondents]
    assert (len(outcomes), outcomes.count("yes")) == (41_714, 3_891)
    assert len(items_of([survey.schema for survey in loaded.surveys])) == 58 + 1 - 4
    assert len(loaded.notes.warnings) == 1
