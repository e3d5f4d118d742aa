"""However a survey is coded, its figures are the same, or a refusal names the column."""

import re
import shlex
from collections import Counter

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.api as sm
import yaml

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.settings import DataSettings
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.values import read_values, thousands_mark
from fedmental.metrics.groups import banded

PEOPLE = 200
OFTEN = ["Never", "Rarely", "Sometimes", "Often"]


def survey(seed=0, **columns):
    generator = np.random.default_rng(seed)
    made = {name: make(generator) for name, make in columns.items()}
    low = generator.choice(["no", "yes"], PEOPLE)
    return pd.DataFrame({"low": low, "sleep": generator.normal(7, 1, PEOPLE).round(1), **made})


def among(values):
    return lambda generator: generator.permutation(np.resize(np.array(values), PEOPLE))


def saved(folder, table, name="survey.csv", **options):
    table.to_csv(folder / name, index=False, **options)
    return folder / name


def figures(found):
    rows = (row for row in found["rows"] if row["group"] == "all")
    return {(row["question"], row["answer"]): row["share"] for row in rows}


def slopes(found):
    return [row["estimate"] for row in found["rows"]]


def logit(outcome, terms):
    terms = sm.add_constant(pd.DataFrame(terms).astype(float))
    return pytest.approx(list(sm.Logit(outcome * 1.0, terms).fit(disp=0).params), abs=1e-4)


def test_a_table_has_every_closed_column_and_names_the_rest(tmp_path):
    table = survey(
        Change=lambda one: one.normal(-2, 2.5, PEOPLE).round().clip(-9, 6).astype(int),
        Mood=among(range(-3, 4)),
        drinking_days_per_week=among([0, 0, 1, 2, 3, 4, 7]),
        drinks=among(range(30)),
        Income=lambda one: one.lognormal(7.2, 0.8, PEOPLE).astype(int),
        **{"Nights spent on the street": among(range(60))},
    )
    written = table.assign(
        drinks=table.drinks.replace(0, "None"),
        Income=table.Income.map("{:,}".format),
        Status=np.resize(["single", "married"], PEOPLE),
        weekly_contact_w_tutor=np.resize(["Less than an hour", "More than three hours"], PEOPLE),
        Country=np.resize([f"{letter}land" for letter in "abcdefghijklmnopqrstuvwxy"], PEOPLE),
    )
    path = saved(
        tmp_path,
        pd.concat([written] * 3).assign(
            Email=[f"person{at}@example.org" for at in range(3 * PEOPLE)]
        ),
    )
    options = {"data.same_people": False}
    found = fedmental.describe(path, options, out=tmp_path / "table")
    for name in table.columns[1:]:
        assert figures(found)[name, "(mean)"] == pytest.approx(table[name].mean()), name
    assert {name for name, _ in figures(found)} == set(written)
    page = (tmp_path / "table" / "report.html").read_text()
    assert "Email. Identifying" in page
    assert "none as 0" in page
    fit = fedmental.regress(
        path, options, outcome="sleep", predictors=["Country"], out=tmp_path / "fit"
    )
    assert len(fit["rows"]) == 25


def test_value_labels_settle_none_and_a_ratings_ends(tmp_path):
    table = survey(
        days=among([0] * 40 + list(range(1, 31))), content=among(range(11)), calm=among(range(1, 6))
    )
    labels = {
        "days": {88: "None", 77: "Don't know", 99: "Refused"},
        "calm": {1: "Always", 5: "Never"},
        "content": {0: "Not at all content", 10: "Fully content"},
    }
    coded = table.assign(days=table.days.replace(0, 88))
    coded.loc[:4, "days"] = 99
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(coded, path, variable_value_labels=labels)
    found = figures(fedmental.describe(path, out=tmp_path / "table"))
    assert found["days", "(mean)"] == pytest.approx(table.days[5:].mean())
    assert found["calm", "(mean)"] == pytest.approx(3)
    assert found["content", "(mean)"] == pytest.approx(table.content.mean())
    fit = fedmental.regress(path, outcome="days>=14", predictors=["content"], out=tmp_path / "fit")
    assert slopes(fit) == logit(table.days[5:] >= 14, table.content[5:])


def test_a_refusal_is_no_answer_to_an_outcome(tmp_path):
    table = survey(helped=among(["Yes", "No"] * 5 + ["Prefer not to say"]))
    path = saved(tmp_path, table)
    fit = fedmental.regress(path, outcome="helped", predictors=["sleep"], out=tmp_path / "fit")
    table = table[table.helped.isin(["Yes", "No"])]
    assert slopes(fit) == logit(table.helped == "Yes", table.sleep)
    assert any("prefer not to say as no answer" in note for note in fit["notes"])


def test_a_count_with_a_small_range_at_one_site_is_one_number(tmp_path):
    sites = [survey(1, days_off=among(range(4))), survey(2, days_off=among(range(31)))]
    paths = [saved(tmp_path, one, f"site{at}.csv") for at, one in enumerate(sites)]
    fit = fedmental.regress(paths, outcome="low", predictors=["days_off"], out=tmp_path / "fit")
    both = pd.concat(sites, ignore_index=True)
    assert slopes(fit) == logit(both.low == "yes", both.days_off)


def test_one_stop_names_every_doubt_and_its_words_settle_them(tmp_path):
    table = survey(age=among(range(18, 66)), q7=among([0, 1, 2, 3, 4, 7]))
    table.loc[0, "age"] = 19850412
    path = saved(tmp_path, table)
    with pytest.raises(InputError, match=r"(?s)'age'.*'q7'") as stop:
        fedmental.describe(path, out=tmp_path / "table")
    assert "19850412" not in str(stop.value)
    assert not (tmp_path / "table").exists()
    fedmental.regress(path, outcome="low", predictors=["sleep"], out=tmp_path / "unaffected")

    command = shlex.split(re.search(r"`fedmental (schema .*) schemas`", str(stop.value))[1])
    main([*command, str(tmp_path / "schemas")])
    (schema,) = (tmp_path / "schemas").iterdir()
    with pytest.raises(InputError, match="unsure"):
        fedmental.describe(path, {"data.schema": str(schema)}, out=tmp_path / "table")
    content = yaml.safe_load(schema.read_text())
    del content["questions"]["age"]["unsure"]
    content["questions"]["q7"] = {"wording": "q7", "number": [0, 7]}
    schema.write_text(yaml.safe_dump(content))
    found = figures(fedmental.describe(path, {"data.schema": str(schema)}, out=tmp_path / "table"))
    assert found["age", "(mean)"] == pytest.approx(table.age[1:].mean())
    assert found["q7", "(mean)"] == pytest.approx(table.q7.mean())


def test_a_doubt_stops_a_run_only_in_its_outcome(tmp_path):
    path = saved(tmp_path, survey(q7=among([0, 1, 2, 3, 4, 7])))
    for outcome in ("low", "q7"):
        fedmental.schema(path, [outcome], out=tmp_path / outcome)
    summary = fedmental.inspect(path, schema=str(tmp_path / "low"))
    assert any("'q7': 7 may be" in warning for warning in summary["warnings"])
    with pytest.raises(InputError, match="'q7': 7 may be"):
        fedmental.run(
            "surveys/linear",
            {"data.path": str(path), "data.schema": str(tmp_path / "q7")},
            out=tmp_path / "run",
        )


@pytest.mark.parametrize(
    ("values", "missing", "is_sure"),
    [
        ([-2, -1, 1, 2], [], True),
        ([-1, 0, 1], [], True),
        ([*range(-3, 4), -9], ["-9"], True),
        ([*range(1, 6), -1], ["-1"], True),
        ([*range(1, 8), 9], ["9"], True),
        ([*range(101)], [], True),
        ([*range(11), -1], ["-1"], False),
        ([*range(18, 80), 99], ["99"], False),
        ([*range(1, 31), 88, 99], ["88", "99"], False),
        ([*range(18, 80), "none"], [], False),
        ([0] * 400 + [20, 50, 150, 200, 900, 2000], [], True),
    ],
)
def test_a_code_is_told_by_its_distance_from_the_rest(values, missing, is_sure):
    reading = read_values(Counter(map(str, values * 10)))
    assert (reading.missing, not reading.doubts) == (missing, is_sure)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("950 1,200 12,345", (",", True)),
        ("950 1.200 12.345", (".", True)),
        ("0,25 1,234", (".", True)),
        ("1.234 2.345 3", (None, True)),
        ("1,234 2,345", (",", False)),
        ("14.180 55.660", (".", False)),
        ("0.123 14.180", (None, True)),
        ("1234.567 14.180", (None, True)),
    ],
)
def test_the_other_cells_say_what_a_mark_means(cells, expected):
    assert thousands_mark(Counter(cells.split())) == expected


@pytest.mark.parametrize("code", [-9, 9, -99])
def test_a_code_beside_changes_is_a_doubt(code):
    end = 6 if abs(code) < 10 else 40
    changes = [*range(-end, end + 1)] * 20 + [code] * 8
    assert read_values(Counter(map(str, changes)), "Change in score").doubted == [str(code)]
    steps = [*range(-9, 10, 3)] * 20
    assert not read_values(Counter(map(str, steps)), "Change in score").missing


def test_a_signed_rating_with_labels_is_a_number():
    cells = "-3 (much worse)|-2|-1|0 (no change)|1|2|+3 (much better)|4 (don't know)".split("|")
    reading = read_values(Counter(cells * 10))
    assert sorted(reading.numbers.values()) == list(range(-3, 4))
    assert (reading.missing, reading.doubts) == (cells[-1:], [])


def test_a_total_has_only_its_own_instruments_items(tmp_path):
    phq, gad = ([f"{stem}{n + 1}" for n in range(size)] for stem, size in (("phq", 9), ("gad", 7)))
    table = survey(**dict.fromkeys(phq + gad, among(range(4))))
    path = saved(tmp_path, table.assign(phq_total=table[phq].sum(axis=1)))
    outcomes = yaml.safe_load(fedmental.schema(path, ["phq_total>=10"]))["outcomes"]
    assert outcomes["phq_total"]["items"] == phq


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_an_accountants_negative_numbers_stay_negative(form):
    cells = [form.format(-one) if one < 0 else str(one) for one in range(-6, 5)]
    assert sorted(read_values(Counter(cells)).numbers.values()) == list(range(-6, 5))


def test_groups_read_numbers_codes_and_spellings_as_a_draft_does():
    incomes = banded(f"{number:,}" for number in range(500, 2500, 10))
    assert (incomes["990"], incomes["1,200"]) == ("under 1000", "1000 to under 1500")
    assert banded(map(str, [*range(18, 80), *[-99] * 9]))["-99"] == ""
    assert len(set(banded(map(str, range(1996, 2005))).values())) == 4
    assert len(set(banded(map(str, [0] * 200 + list(range(1, 30)))).values())) == 3
    assert set(banded(["F", "female", "m", "Male"]).values()) == {"female", "male"}


def test_a_group_column_reaches_its_bands_as_it_is_written(tmp_path):
    path = saved(tmp_path, survey(income=among([f"{one:,}" for one in range(500, 2500, 10)])))
    fedmental.schema(path, ["low"], drop=["income"], out=tmp_path / "schemas")
    data = DataSettings(path=str(path), schema=str(tmp_path / "schemas"), group_column="income")
    groups = banded(one.group for one in load_surveys(data).surveys[0].respondents)
    assert groups["1,200"] == "1000 to under 1500"


def test_redcaps_api_dictionary_is_a_codebook(tmp_path):
    path = saved(tmp_path, survey(tense=among([1, 2])))
    names = ["field_name", "field_type", "field_label", "select_choices_or_calculations"]
    entry = ["tense", "radio", "Felt tense", "1, Never | 2, Often"]
    book = saved(tmp_path, pd.DataFrame([entry], columns=names), "book.csv")
    question = yaml.safe_load(fedmental.schema(path, codebook=book))["questions"]["tense"]
    assert question == {"wording": "Felt tense", "answers": {"never": ["1"], "often": ["2"]}}


def in_some_coding(folder, table, generator):
    """Write the survey in one of many ways. Returns its path and options."""

    def any_of(*choices):
        return choices[generator.integers(len(choices))]

    form = any_of("words", "codebook", "labels")
    gap = any_of(-99, 999, -9, np.nan, *["Refused", "Prefer not to say", "NA"] * (form == "words"))
    coded = table.astype(object)
    for name in ("change", "drinks"):
        own = -99 if (name, gap) == ("change", -9) else gap
        coded[name] = [own if one != one else int(one) for one in table[name]]
    if form != "words":
        coded["tense"] = table.tense.map(OFTEN.index) + 1
        coded["low"] = table.low.map({"yes": 1, "no": 2})
        labels = {"tense": dict(enumerate(OFTEN, 1)), "low": {1: "Yes", 2: "No"}}
        if any_of(True, False):
            coded["drinks"] = [88 if one == 0 else one for one in coded.drinks]
            labels["drinks"] = {88: "None"}
    if form == "labels":
        path = folder / "survey.sav"
        pyreadstat.write_sav(coded.astype(float), path, variable_value_labels=labels)
        return path, {}
    separator, point = any_of((",", "."), ("\t", "."), (";", ","), (";", "."))
    mark = any_of("", " ", "." if point == "," else ",")
    coded["income"] = [f"{one:,}".replace(",", mark) for one in table.income]
    coded["sleep"] = [str(one).replace(".", point) for one in table.sleep]
    if form == "words":
        coded["drinks"] = coded.drinks.replace(0, any_of("0", "None"))
        for name in ("low", "tense"):
            coded[name] = [any_of(str.upper, str.lower, str.title)(one) for one in table[name]]
        return saved(folder, coded, sep=separator), {}
    path = saved(folder, coded, sep=separator)
    answers = [" | ".join(f"{a} = {b}" for a, b in own.items()) for own in labels.values()]
    book = saved(folder, pd.DataFrame({"variable": list(labels), "answers": answers}), "book.csv")
    fedmental.schema(path, codebook=book, out=folder / "schemas")
    return path, {"data.schema": str(folder / "schemas")}


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(one, marks=pytest.mark.slow) for one in range(10, 80))]
)
def test_every_coding_of_a_survey_gives_its_figures(tmp_path, seed):
    table = survey(
        seed,
        tense=among(OFTEN),
        change=among([*range(-6, 5), np.nan]),
        drinks=among([*range(25), np.nan]),
        income=lambda one: one.lognormal(7.2, 0.8, PEOPLE).astype(int),
    )
    path, options = in_some_coding(tmp_path, table, np.random.default_rng(seed))
    found = figures(fedmental.describe(path, options, out=tmp_path / "table"))
    for name in ("sleep", "change", "drinks", "income"):
        assert found[name, "(mean)"] == pytest.approx(table[name].mean()), name
        assert found[name, "(missing)"] == pytest.approx(table[name].isna().mean()), name
    for name in ("low", "tense"):
        for answer, share in table[name].value_counts(normalize=True).items():
            assert found[name, answer.lower()] == pytest.approx(share)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcome", "numbers", "words"),
    [
        ("osmi2014/survey.csv", "treatment", [], ["family_history", "remote_work"]),
        (
            "student_depression/Student Depression Dataset.csv",
            "Depression",
            ["Age", "CGPA", "Financial Stress"],
            ["Family History of Mental Illness"],
        ),
        ("nhanes/nhanes-2017-18.csv", "depressed", ["RIDAGEYR", "INDFMPIR", "SLD012"], ["PAQ650"]),
    ],
)
def test_real_surveys_match_pandas_and_statsmodels(
    tmp_path, real_data, name, outcome, numbers, words
):
    table = pd.read_csv(real_data / name)
    found = fedmental.describe(real_data / name, out=tmp_path / "table")
    shares = figures(found)
    for column in table:
        if (column, "(mean)") in shares:
            expected = pd.to_numeric(table[column], errors="coerce").mean()
            assert shares[column, "(mean)"] == pytest.approx(expected), column
    named = [one for one in table if any(one in note for note in found["notes"])]
    assert len({question for question, _ in shares}) + len(named) >= len(table.columns) - 1
    for column in words:
        assert shares[column, "yes"] == pytest.approx((table[column] == "Yes").mean())
    fit = fedmental.regress(
        real_data / name, outcome=outcome, predictors=[*numbers, *words], out=tmp_path / "fit"
    )
    terms = (
        table[numbers].apply(pd.to_numeric, errors="coerce").join(table[words] == "Yes").dropna()
    )
    assert slopes(fit) == logit(table[outcome].isin(["Yes", 1])[terms.index], terms)
