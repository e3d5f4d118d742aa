import itertools
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.settings import DataSettings
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.schema import load_schema
from tests.support import write_csv

YES_NO = ["Yes", "No"]
CODEBOOK = ["wave", "variable", "label", "answers"]


def table(path, **columns):
    """Each column's cells are repeated for 24 rows."""
    columns = {"SEQN": range(24), "low": YES_NO, "pet": ["cat", "dog"]} | columns
    columns = {name: itertools.cycle(cells) for name, cells in columns.items() if cells}
    return write_csv(path, [columns, *itertools.islice(zip(*columns.values(), strict=True), 24)])


def drafted(paths, outcomes=("low",), **options):
    """The surveys, as their unedited drafts read them."""
    out = paths[0].parent / "schemas"
    fedmental.schema(paths, outcomes, out=out, **options)
    schemas = list(map(str, out.iterdir()))
    settings = DataSettings(path=list(map(str, paths)), schema=schemas, same_people=False)
    return load_surveys(settings).surveys


def shared_columns(surveys):
    items = items_of([survey.schema for survey in surveys])
    return [list(item.fields.values()) for item in items if len(item.fields) > 1]


def answers(survey, field):
    return [one.answers[survey.positions[field]] for one in survey.respondents]


def test_like_names_are_proposed_and_like_answers_worded_alike(tmp_path):
    old = {"ALQ150": YES_NO, "SLD010H": [5, 6, 9, "Refused"], "naps": ["Rarely (once)", "Never"]}
    new = {"ALQ151": YES_NO, "SLD012": [4.5, 8, 10], "naps": ["Rarely - once", "Never"]}
    paths = [
        table(tmp_path / "a.csv", **old, mood=[0, 1, 2, 3], MCQ160A=YES_NO, MCQ160B=YES_NO),
        table(tmp_path / "b.csv", **new, mood=[1, 2, 3, 4], MCQ160A=YES_NO, tired=YES_NO),
    ]
    first, second = drafted(paths)
    assert shared_columns([first, second])[2:] == [
        ["ALQ150", "ALQ151"],
        ["SLD010H", "SLD012"],
        ["naps", "naps"],
        ["MCQ160A", "MCQ160A"],
    ]
    assert first.schema.id == "SEQN"
    assert answers(first, "naps") == answers(second, "naps")
    assert answers(first, "SLD010H")[:4] == ["5", "6", "9", None]
    text = (tmp_path / "schemas" / "a.yaml").read_text()
    assert "# Confirm that this is the same question as ALQ151 of b.csv" in text
    assert text.count("Confirm") == 2
    assert text.count("this name with other answers") == 1


def test_a_codebook_gives_wordings_codes_and_matches(tmp_path):
    paths = [
        table(tmp_path / "wave-1.csv", x=[1, 2, 7], days=[7, 30, 99]),
        table(tmp_path / "wave-11.csv", y=[2, 1, 1], days=[0, 7, 28]),
    ]
    rows = [
        ["1", "X", "Do you sleep badly?", "1 = Yes | 2 = No | 7 = Refused"],
        ["11", "y", "Sleep badly, do you?", "1, No | 2, Yes"],
        ["", "days", "Days off", "0 to 29 | 30 (30 or more) | 99 = Don't know"],
        ["", "pet", "Pet", "Cat | Fish"],
    ]
    first, second = drafted(paths, codebook=write_csv(tmp_path / "book.csv", [CODEBOOK, *rows]))
    assert ["x", "y"] in shared_columns([first, second])
    assert answers(first, "x")[:3] == ["yes", "no", None]
    assert answers(second, "y")[:3] == ["yes", "no", "no"]
    assert answers(first, "days")[:3] == ["7", "30", None]
    days = first.schema.questions["days"]
    assert (days.wording, days.number) == ("Days off", [0, 30])
    assert "answers that the codebook lacks" in (tmp_path / "schemas" / "wave-1.yaml").read_text()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["a", "b"], ["pet", "Pet"]], "not a codebook"),
        ([CODEBOOK, ["other", "pet", "Pet", ""]], "describes no column of"),
        ([CODEBOOK, ["", "pet", "Pet", "1=a"], ["", "pet", "Pet", "2=b"]], "line 3: an earlier"),
        ([CODEBOOK, ["a", "pet", "Pet", ""], ["b", "pet", "Pet", ""]], "could all be for"),
    ],
)
def test_an_unfit_codebook_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        fedmental.schema(table(tmp_path / "a-b.csv"), codebook=write_csv(tmp_path / "c.csv", rows))


def test_a_site_with_one_class_gets_the_others_classes(tmp_path):
    paths = [table(tmp_path / "a.csv", low=["ill"]), table(tmp_path / "b.csv", low=["well", "ill"])]
    schemas = [survey.schema for survey in drafted(paths)]
    assert outcome_groups(schemas) == [["a/low", "b/low"]]


def test_an_outcome_that_is_absent_or_coded_otherwise_is_named(tmp_path, caplog):
    paths = [table(tmp_path / "a.csv", low=[0, 1]), table(tmp_path / "b.csv", low=[], sad=YES_NO)]
    with pytest.raises(InputError, match=r"b.csv, header: has no outcome \(low\)"):
        fedmental.schema(paths, ["low"])
    fedmental.schema(paths, ["low", "sad"])
    assert "b.csv: has no column low" in caplog.text
    paths[1] = table(tmp_path / "c.csv", low=[1, 2, 3])
    assert len(outcome_groups([survey.schema for survey in drafted(paths)])) == 2
    assert "c.csv: no other file has the outcome 'low'" in caplog.text


def test_the_command_prints_a_stream_or_writes_and_never_overwrites(tmp_path, capsys):
    paths = [str(table(tmp_path / name, ward=["x", "y"])) for name in ("a.csv", "b.csv")]
    command = ["schema", *paths, "--outcome", "low", "--data.site_column", "ward"]
    assert main(command) == 0
    stream = yaml.safe_load_all(capsys.readouterr().out)
    assert [(one["name"], one["drop"]) for one in stream] == [("a", ["ward"]), ("b", ["ward"])]
    (tmp_path / "b.yaml").write_text("mine")
    assert main([*command, "--out", str(tmp_path)]) == 2
    assert [file.read_text() for file in tmp_path.glob("*.yaml")] == ["mine"]


CELLS = st.sampled_from(
    [YES_NO, [0, 1], [1], [1, 2, 3], [0.5, 2], ["<5", ">5"], ["a-b", "a b", "no"], ["y", "maybe"]]
)
COLUMNS = st.dictionaries(st.sampled_from(["item1", "item_1", "item2", "item12", "q"]), CELLS)


@given(st.lists(COLUMNS, min_size=2, max_size=3))
def test_any_drafts_load_and_keep_different_answers_apart(files):
    with tempfile.TemporaryDirectory() as folder:
        surveys = drafted([table(Path(folder, f"{n}.csv"), **own) for n, own in enumerate(files)])
    assert len(outcome_groups([survey.schema for survey in surveys])) == 1
    for survey, columns in zip(surveys, files, strict=True):
        for name, cells in columns.items():
            assert len(set(answers(survey, name))) == len(cells)


def test_the_draft_for_the_real_nhanes(real_data, tmp_path):
    folder = real_data / "nhanes"
    fedmental.schema(folder, ["depressed"], codebook=folder / "codebook.csv", out=tmp_path)
    schemas = [load_schema(str(file)) for file in tmp_path.iterdir()]
    columns = [set(item.fields.values()) for item in items_of(schemas)]
    assert {"ALQ150", "ALQ151"} in columns
    assert {"SLD010H", "SLD012"} in columns
    assert [schema.id for schema in schemas] == ["SEQN"] * 8
