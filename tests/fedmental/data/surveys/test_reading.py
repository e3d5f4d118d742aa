import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.settings import DataSettings
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.schema import dump_schema, load_schema, shipped_schemas
from tests.made_up_surveys import made_up_survey, write_survey

DEPRESSION_ITEMS = (3, 5, 10, 13, 16, 17, 21, 24, 26, 31, 34, 37, 38, 42)


def respondents(path, **options):
    return load_surveys(DataSettings(path=str(path), **options)).surveys[0].respondents


def test_the_four_surveys_are_recognised_by_their_headers(four_surveys):
    for name, path in four_surveys.items():
        assert fedmental.inspect(path)["sources"][0]["name"] == name
    paths = list(four_surveys.values())
    warnings = " ".join(fedmental.inspect(paths, hide_own_items=False)["warnings"])
    for sign in ("mhd and ost share 60 people", "cross join of 60 people", "is arithmetic"):
        assert sign in warnings


def test_bands_and_the_validity_check_in_the_original_dass_layout(tmp_path):
    rows = []
    for total, ticked in [*((n, 0) for n in (9, 10, 13, 14, 20, 21, 27, 28, 42)), (0, 1)]:
        row = {f"Q{item}{part}": 1 for item in range(1, 43) for part in "AIE"}
        for place, item in enumerate(DEPRESSION_ITEMS):
            row[f"Q{item}A"] = 1 + min(3, max(0, total - 3 * place))
        words = {f"VCL{word}": int(word < 6) for word in range(1, 17)} | {"VCL9": ticked}
        rows.append(row | words | {"country": "X", "testelapse": 5, "TIPI1": 2, "major": "a, b"})
    summary = fedmental.inspect(write_survey(tmp_path / "data.csv", rows, delimiter="\t"))
    assert list(summary["outcomes"]["depression"].values()) == [1, 2, 2, 2, 2]
    assert summary["outcomes"]["stress"]["normal"] == 9
    assert summary["dropped"] == {"respondents of d-42 who failed a validity check": 1}
    assert not any("not in the schema" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    "saved",
    [
        lambda cell: f"'{cell}'",
        lambda cell: f" {cell} ".upper(),
        lambda cell: f"{cell}.0" if str(cell).isdigit() else cell,
        lambda cell: f"{cell},0" if str(cell).isdigit() else cell,
    ],
)
def test_another_copy_reads_the_same(tmp_path, saved):
    rows = made_up_survey("sd", 20)
    rows[3]["Financial Stress"] = ""
    other = [{k.lower(): v if k == "id" else saved(v) for k, v in row.items()} for row in rows]
    other[3]["financial stress"] = "?"
    assert respondents(write_survey(tmp_path / "a.csv", rows)) == respondents(
        write_survey(tmp_path / "b.csv", other, delimiter=";")
    )


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("Dietary Habits", "helthy", "'helthy' is not one of its answers"),
        ("CGPA", "11", "from 0 to 10"),
        ("Depression", "these five words stay private", "not shown"),
    ],
)
def test_an_unknown_answer_names_row_and_column(tmp_path, column, cell, cause):
    rows = made_up_survey("sd", 9)
    rows[4][column] = cell
    with pytest.raises(InputError, match=rf"a.csv, \w+ 6, column '{column}'.*{cause}"):
        respondents(write_survey(tmp_path / "a.csv", rows))


def test_a_total_row_and_a_spreadsheets_dates_change_nothing(tmp_path):
    rows = [{"Timestamp": "2014-08-27 23:29:31"} | row for row in made_up_survey("ost", 3)]
    saved = [row | {"Timestamp": "41878.9788310185"} for row in rows]
    saved.append(dict.fromkeys(rows[0], 7) | {"Timestamp": "Total"})
    first, second = (write_survey(tmp_path / f"{len(one)}.csv", one) for one in (rows, saved))
    assert respondents(first) == respondents(second)
    assert fedmental.inspect(second)["dropped"]["rows of totals"] == 1


def test_a_missing_column_is_named(tmp_path):
    rows = [{k: v for k, v in row.items() if k != "CGPA"} for row in made_up_survey("sd")]
    with pytest.raises(InputError, match="no column of its own for 'CGPA'"):
        respondents(write_survey(tmp_path / "a.csv", rows))


def test_duplicates_and_a_giveaway_are_reported(tmp_path):
    rows = made_up_survey("sd", 100)
    assert fedmental.inspect(write_survey(tmp_path / "a.csv", rows))["warnings"] == []
    for row in rows[:30]:
        row |= {"Depression": 1, "Financial Stress": ""}
    rows += [row | {"id": f"again{n}"} for n, row in enumerate(rows[:7])]
    summary = fedmental.inspect(write_survey(tmp_path / "a.csv", rows))
    assert (summary["respondents"], summary["duplicates"], summary["samples"]) == (107, 7, 214)
    assert "missing answer in the column 'Financial Stress' gives away" in summary["warnings"][1]


@pytest.mark.parametrize("name", shipped_schemas())
def test_schemas_round_trip(name, tmp_path):
    (tmp_path / "schema.yaml").write_text(dump_schema(load_schema(name)))
    assert load_schema(str(tmp_path / "schema.yaml")) == load_schema(name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "Upgrade"),
        ({"outcomes": {"b": {"ask": "?"}}}, "is not `of` a scale or a coded question"),
        ({"questions": {"a": {"wording": "A", "answers": "absent"}}}, "names no coding"),
        ({"questions": {"a": {"wording": "A", "answers": {"x": [1], "y": [1]}}}}, "two answers"),
        ({"scales": {"s": {"wording": "S", "items": ["a"], "bands": {"x": 0, "y": 0}}}}, "rise"),
        ({"dorp": []}, "dorp"),
    ],
)
def test_a_faulty_schema_is_refused(tmp_path, change, cause):
    sound = {"name": "s", "questions": {"a": {"wording": "A", "answers": "yes_no"}}}
    sound["outcomes"] = {"a": {"ask": "A?"}}
    (tmp_path / "schema.yaml").write_text(yaml.safe_dump(sound | change))
    with pytest.raises(InputError, match=cause):
        load_schema(str(tmp_path / "schema.yaml"))


def test_the_severity_counts_of_the_real_dass_42(real_data):
    outcomes = fedmental.inspect(real_data / "dass42")["outcomes"]
    assert {name: list(counts.values()) for name, counts in outcomes.items()} == {
        "depression": [8856, 3786, 7079, 6477, 13577],
        "anxiety": [9728, 2764, 7048, 6113, 14122],
        "stress": [11800, 4921, 8730, 8575, 5749],
    }
