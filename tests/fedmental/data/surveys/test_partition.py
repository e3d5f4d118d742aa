from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.config.surveys import ShardSettings
from fedmental.data.surveys.clients import apportion
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.schema import load_schema
from fedmental.features.prepared import split_surveys
from tests.made_up_surveys import made_up_survey, write_survey


@pytest.fixture(scope="module")
def config(four_surveys):
    everyone = dict.fromkeys(f"data.{side}_samples" for side in ("train", "validation", "test"))
    return load_config("surveys/split", {"data.path": list(four_surveys.values())} | everyone)


@pytest.fixture(scope="module")
def surveys(config):
    return load_surveys(config.data)


def only(surveys, name):
    return replace(surveys, surveys=tuple(one for one in surveys.surveys if one.name == name))


def people(samples):
    return {sample.respondent.person for sample in samples}


def assert_apart(groups):
    assert all(groups)
    assert all(first.isdisjoint(second) for first, second in combinations(groups, 2))


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    volume=st.sampled_from(["equal", "power-law", "dominant"]),
    sources=st.sampled_from(["mixed", "one"]),
    protocol=st.sampled_from(["honest", "paper"]),
)
def test_nobody_is_in_two_splits_or_two_clients(config, surveys, seed, volume, sources, protocol):
    data, shards = replace(config.data, split=protocol), ShardSettings(6, volume, sources)
    split = split_surveys(surveys, replace(config, seed=seed, data=data, shards=shards))
    assert_apart([people(side) for side in (split.train, split.validation, split.test)])
    assert_apart([people(split.train[at] for at in shard) for shard in split.shards])
    assert sorted(at for shard in split.shards for at in shard) == list(range(len(split.train)))
    if sources == "one":
        held = [{split.train[at].topic.survey.name for at in shard} for shard in split.shards]
        assert [len(names) for names in held] == [1] * 6
        assert len(set.union(*held)) == 4


def test_people_are_known_across_ost_and_mhd(surveys):
    ost, mhd = (only(surveys, name).surveys[0].respondents for name in ("ost", "mhd"))
    assert len({one.person for one in ost} & {one.person for one in mhd}) == 60


@pytest.mark.parametrize("protocol", ["honest", "paper"])
def test_only_the_honest_split_keeps_both_halves_of_a_row_out(config, surveys, protocol):
    config = replace(config, data=replace(config.data, split=protocol))
    split = split_surveys(only(surveys, "mhd"), config)
    train, test = ({s.respondent.answers[5:] for s in side} for side in (split.train, split.test))
    assert train.isdisjoint(test) == (protocol == "honest")
    assert people(split.train).isdisjoint(people(split.test)) == (protocol == "honest")


@pytest.mark.parametrize(
    ("volume", "sizes"),
    [("equal", [70, 70, 70]), ("power-law", [114.5, 57.3, 38.2]), ("dominant", [126, 42, 42])],
)
def test_volumes(config, surveys, volume, sizes):
    config = replace(config, shards=ShardSettings(3, volume))
    keyed = split_surveys(only(surveys, "sd"), config)
    scaled = [size * len(keyed.train) / 210 for size in sizes]
    assert list(map(len, keyed.shards)) == pytest.approx(scaled, abs=2)
    config = replace(config, data=replace(config.data, partition="stratified"))
    split = split_surveys(only(surveys, "sd"), config)
    assert [len(side) for side in (split.train, split.validation, split.test)] == [210, 30, 60]
    assert list(map(len, split.shards)) == pytest.approx(sizes, abs=2)


def test_samples_and_shards_are_stratified_by_source(config, surveys):
    config = replace(config, data=replace(config.data, train_samples=240), shards=ShardSettings(3))
    split = split_surveys(surveys, config)
    for shard in split.shards:
        held = Counter(split.train[at].topic.survey.name for at in shard)
        assert [held[name] for name in surveys.sources] == pytest.approx([20] * 4, abs=3)


def test_a_survey_has_the_same_test_people_alone_and_in_a_mix(config, surveys):
    alone, mixed = (split_surveys(some, config).test for some in (only(surveys, "sd"), surveys))
    in_the_mix = [(one.topic, one.respondent.id) for one in mixed if one.respondent.site == "sd"]
    assert [(one.topic, one.respondent.id) for one in alone] == in_the_mix
    assert alone != split_surveys(only(surveys, "sd"), replace(config, seed=1)).test


def test_an_empty_client_is_refused(config, surveys):
    with pytest.raises(InputError, match="clients with none"):
        split_surveys(surveys, replace(config, data=replace(config.data, train_samples=4)))


@given(st.integers(0, 1000), st.lists(st.floats(0.01, 10), min_size=1, max_size=12))
def test_apportioning_loses_nothing(total, weights):
    counts = apportion(total, weights)
    assert sum(counts) == total
    assert counts == pytest.approx([total * weight / sum(weights) for weight in weights], abs=1)


def placed(config, rows):
    """Each sample's side and client, by respondent and outcome."""
    write_survey(Path(config.data.path), rows)
    split = split_surveys(load_surveys(config.data), config)
    client = {split.train[at]: n for n, shard in enumerate(split.shards) for at in shard}
    return {
        (sample.respondent.id, sample.topic.outcome, side, client.get(sample))
        for side in ("train", "validation", "test")
        for sample in getattr(split, side)
    }


@settings(max_examples=15)
@given(
    name=st.sampled_from(["ost", "sd", "d-42"]),
    at=st.integers(0, 79),
    like=st.integers(0, 79),
    blank=st.booleans(),
    cap=st.sampled_from([None, 40]),
)
def test_one_persons_answers_move_nobody(config, tmp_path_factory, name, at, like, blank, cap):
    """OST's people are known by columns that include answers, SD's by id, and D-42's by row."""
    path = str(tmp_path_factory.mktemp("survey") / "a.csv")
    data = replace(config.data, path=path, train_samples=cap, test_samples=cap)
    config = replace(config, data=data, shards=ShardSettings(3))
    rows = made_up_survey(name, 80)
    for number, row in enumerate(rows if name == "ost" else ()):
        row |= {"Timestamp": f"2014-08-27 {number // 60 + 9}:{number % 60:02d}", "Country": "X"}
    before = placed(config, rows)
    questions = list(load_schema(name).questions)
    rows[at] |= {column: rows[like][column] for column in questions}
    if blank:
        rows[at] |= dict.fromkeys(questions[1:], "")
    moved = before ^ placed(config, rows)
    assert {who for who, *_ in moved} <= {f"row-{at + 1}", f"person{at}"}
    assert blank or not moved


def test_people_who_answer_alike_all_count_and_fall_on_every_side(config, tmp_path):
    path = write_survey(tmp_path / "a.csv", made_up_survey("d-42", 1) * 200)
    config = replace(config, data=replace(config.data, path=str(path), outcomes="depression"))
    split = split_surveys(load_surveys(config.data), config)
    sizes = [len(side) for side in (split.train, split.validation, split.test)]
    assert sum(sizes) == fedmental.inspect(path)["respondents"] == 200
    assert sizes == pytest.approx([140, 20, 40], abs=15)
    assert fedmental.inspect(path, duplicates="drop")["respondents"] == 1
