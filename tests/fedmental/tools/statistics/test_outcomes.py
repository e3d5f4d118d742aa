"""What an outcome means: its answer at risk, its total, and a predictor's reference answer."""

import math

import numpy as np
import pandas as pd
import pytest
import yaml

import fedmental
from fedmental.config.migration import migrated_config
from fedmental.config.parsing import load_config
from fedmental.config.settings import DataSettings
from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.at_risk import check_at_risk
from fedmental.data.surveys.leakage import check_inputs
from fedmental.data.surveys.loading import load_surveys
from fedmental.errors import InputError

PHQ = [f"phq{at}" for at in range(1, 10)]


def people(count=300):
    rng = np.random.default_rng(0)
    items = rng.binomial(3, rng.beta(2, 3, (count, 1)), (count, 9))
    table = pd.DataFrame(items, columns=PHQ)
    return table.assign(
        id=range(count),
        pain=np.where(items.sum(axis=1) + rng.normal(0, 8, count) > 11, "yes", "no"),
        ward=rng.choice(["annex", "east", "west"], count, p=[0.2, 0.3, 0.5]),
        ill=rng.random(count) < 0.2 + items[:, 0] / 6,
    )


@pytest.fixture
def write(tmp_path):
    def written(table):
        table.to_csv(tmp_path / "survey.csv", index=False)
        return tmp_path / "survey.csv"

    return written


def regress(path, outcome, predictors=("pain",), options=()):
    out = path.with_name(f"fit-{len(list(path.parent.iterdir()))}")
    found = fedmental.regress(path, options, outcome=outcome, predictors=predictors, out=out)
    return {row["term"]: row["estimate"] for row in found["rows"]}, " ".join(found["notes"])


def log_odds_ratio(event, exposed):
    (a, b), (c, d) = pd.crosstab(event, exposed).to_numpy()
    return pytest.approx(math.log(a * d / (b * c)), abs=1e-4)


def drafted(path, outcome, **options):
    schema = path.with_name(f"schema-{len(list(path.parent.iterdir()))}.yaml")
    schema.write_text(fedmental.schema(path, [outcome], **options))
    return schema


def loaded(path, schema, **options):
    return load_surveys(DataSettings(path=str(path), schema=str(schema), **options))


def topic_of(path, outcome, **options):
    return loaded(path, drafted(path, outcome, **options)).surveys[0].topics[0]


@pytest.mark.parametrize(
    "pair",
    "case/control depressed/healthy Yes/No positive/negative 1/0 lonely/not_lonely MDD/control "
    "case/non-case not_well/well not_healthy/healthy unhealthy/healthy high_risk/low_risk "
    "severe/mild poor/good ja/nein 1=yes/2=no major_depression/no_depression".split(),
)
def test_words_settle_the_answer_at_risk_in_either_order(pair):
    answers = pair.split("/")
    assert at_risk_answer(answers) == at_risk_answer(answers[::-1]) == answers[0]


@pytest.mark.parametrize(
    "pair", "a/b 1/2 0/-1 anxiety/depression good/excellent control/healthy".split()
)
def test_other_words_settle_nothing(pair):
    assert at_risk_answer(pair.split("/")) is None


def test_the_odds_and_the_draft_are_of_the_answer_at_risk(write):
    table = people()
    path = write(table.assign(ill=np.where(table.ill, "case", "control")))
    assert regress(path, "ill")[0]["pain: yes"] == log_odds_ratio(table.ill, table.pain)
    topic = topic_of(path, "ill")
    assert (topic.answers, topic.at_risk) == (["control", "case"], [1])
    assert topic.survey.schema.outcomes["ill"].at_risk == "case"


def test_an_answer_at_risk_in_doubt_must_be_named(write):
    table = people()
    path = write(table.assign(ill=np.where(table.ill, "amber", "blue")))
    for command in (regress, drafted):
        with pytest.raises(InputError, match=r"'ill'.*--data.at_risk amber"):
            command(path, "ill")
    found, _ = regress(path, "ill", options={"data.at_risk": "amber"})
    assert found["pain: yes"] == log_odds_ratio(table.ill, table.pain)
    schema = drafted(path, "ill", at_risk="amber")
    for named, expected in ((None, "amber"), ("Blue", "blue")):
        (topic,) = loaded(path, schema, at_risk=named).surveys[0].topics
        assert [topic.answers[at] for at in topic.at_risk] == [expected]
    with pytest.raises(InputError, match="no outcome with two answers has 'red'"):
        loaded(path, schema, at_risk="red")


def test_a_schema_that_names_none_keeps_its_meaning_but_trains_nothing_against_its_words(write):
    table = people()
    path = write(table.assign(ill=np.where(table.ill, "depressed", "healthy")))
    schema = drafted(path, "ill")
    content = yaml.safe_load(schema.read_text())
    content["questions"]["ill"]["answers"] = ["depressed", "healthy"]
    del content["outcomes"]["ill"]["at_risk"]
    schema.write_text(yaml.safe_dump(content, sort_keys=False))
    (survey,) = loaded(path, schema).surveys
    assert survey.topics[0].at_risk == [1]
    assert survey.schema.model_dump()["outcomes"]["ill"].keys() == {"ask", "of", "severity", "item"}
    with pytest.raises(InputError, match="at_risk: depressed"):
        check_at_risk([survey.schema])
    check_at_risk([loaded(path, schema, at_risk="depressed").surveys[0].schema])


@pytest.mark.parametrize(
    ("outcome", "items", "least"),
    [
        ("PHQ-2>=3", 2, 3),
        ("PHQ-9 total>=12", 9, 12),
        ("PHQ-9 positive", 9, 10),
        ("phq9>=10", 9, 10),
    ],
)
def test_a_scale_is_the_sum_of_its_items(write, outcome, items, least):
    table = people()
    path, event = write(table), table[PHQ[:items]].sum(axis=1) >= least
    assert regress(path, outcome)[0]["pain: yes"] == log_odds_ratio(event, table.pain)
    topic = topic_of(path, outcome)
    given = [one.answers[topic.position] == "yes" for one in topic.survey.respondents]
    assert given == list(event)


@pytest.mark.parametrize(("stem", "outcome"), [("phq", "phq2>=3"), ("k", "K-6>=2")])
def test_a_scale_is_never_one_item(write, stem, outcome):
    path = write(people().rename(columns=lambda name: name.replace("phq", stem)))
    for command in (regress, drafted):
        with pytest.raises(InputError, match=r"may mean the sum|names a scale|cannot add up"):
            command(path, outcome)


def test_a_reference_is_the_lowest_or_the_commonest_or_the_one_named(write):
    table = people()
    table["mood"] = np.array(["low", "medium", "high", "high"])[table.phq2]
    path = write(table)
    found, notes = regress(path, "ill", ["ward", "mood"])
    assert list(found)[1:] == ["ward: annex", "ward: east", "mood: medium", "mood: high"]
    assert "ward: west; mood: low" in notes
    two = table[table.ward != "annex"]
    found, notes = regress(path, "ill", ["ward=East"])
    assert found["ward: west"] == log_odds_ratio(two.ill, two.ward)
    assert "are ward: east." in notes


@pytest.mark.parametrize(
    ("stem", "outcome"), [("phq", "PHQ-9"), ("phq", "sum>=10"), ("q", "band"), ("q", "turned>=5")]
)
def test_what_a_total_was_worked_out_from_is_no_input(write, stem, outcome):
    table = people()
    total = table[PHQ].sum(axis=1)
    if outcome == "turned>=5":
        table["turned"] = total - 2 * table.phq3 + 3
    elif outcome != "PHQ-9":
        table = table.assign(sum=total, band=np.where(total >= 10, "case", "control"))
    table = table.rename(columns=lambda name: name.replace("phq", stem))
    topic = topic_of(write(table), outcome)
    hidden = topic.hidden(False, DataSettings().hide_own_items)
    assert set(topic.survey.positions) - hidden == {"pain", "ward", "ill"}


def test_an_ordinary_outcome_hides_nothing(write):
    assert topic_of(write(people()), "ill").hidden(False, True) == {"ill"}


def test_an_item_hides_only_the_total_that_holds_it(write):
    table = people()
    path = write(table.assign(total=table[PHQ].sum(axis=1)))
    assert topic_of(path, "phq9").hidden(False, True) == {"phq9", "total"}


def test_a_total_with_no_other_inputs_is_refused(write):
    path = write(people()[["id", *PHQ]])
    with pytest.raises(InputError, match="no inputs but the items"):
        check_inputs(loaded(path, drafted(path, "PHQ-9")), DataSettings())


def test_the_papers_configs_and_stored_ones_read_own_items():
    assert not load_config("paper/ft-transformer").data.hide_own_items
    assert not load_config("paper/llama-split").data.hide_own_items
    assert migrated_config({"format": 3})["data"]["hide_own_items"] is False
