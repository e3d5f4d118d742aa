"""What a split site draws, charges and tells, with no server."""

import json
import random

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.deployment.policy import Refused, Site, recipe_of
from fedmental.deployment.split_site import _check_same_withdrawals
from fedmental.deployment.survey_split import charged_split, site_constant
from tests.support import write_csv

HEADER = ["id", "workload", "conflict", "exhaustion", "overtime", "quitting", "burnout"]


def office(burnout):
    chance, levels = random.Random(0), ["low", "medium", "high"]
    return [
        [f"p{at}", *chance.choices(levels, k=3), at % 30, "no", burnout(f"p{at}")]
        for at in range(80)
    ]


def site_with(folder, burnout=lambda person: "no", **policy):
    write_csv(folder / "data.csv", [HEADER, *office(burnout)])
    (folder / "split.key").write_text("key")
    data = {"path": "data.csv", "schema": "synthetic-office"}
    own = {"name": "s", "coordinator": "127.0.0.1:1", "data": data}
    (folder / "site.yaml").write_text(yaml.safe_dump(own | policy))
    return Site.open(folder)


def split_at(site, options):
    return charged_split(site, site.config(recipe_of(load_config("surveys/split", options))))


@pytest.mark.parametrize("epsilon", [None, 100])
@pytest.mark.parametrize("cap", [1, 30, None])
def test_blank_answers_do_not_move_the_number_of_samples(tmp_path, epsilon, cap):
    options = {"data.outcomes": "burnout", "data.train_samples": cap, "privacy.epsilon": epsilon}
    full = split_at(site_with(tmp_path), options)
    some = {sample.respondent.id.split()[-1] for sample in full.train[-5:]}
    # Nobody who is held out answers, either.
    sparse = split_at(site_with(tmp_path, lambda person: "no" if person in some else ""), options)
    assert len(sparse.train) == len(sparse.shards[0]) == len(full.train)
    assert {sample.output for sample in sparse.train} == {"no"}


def test_the_constant_answer_ignores_true_training_labels(tmp_path):
    options = {"data.outcomes": "burnout", "data.train_samples": None}
    plain = split_at(site_with(tmp_path, exact_evaluation=True), options)
    training = {sample.respondent.id for sample in plain.train}
    site = site_with(
        tmp_path, lambda person: "no" if person in training else "yes", exact_evaluation=True
    )
    split = split_at(site, options | {"privacy.epsilon": 1})
    assert {answer.text for answer in site_constant(split.test, split)} == {"yes"}
    assert all(split.truthful(sample) == sample for sample in split.train)


def test_a_start_that_fails_on_the_randomised_answers_is_charged(tmp_path):
    site = site_with(tmp_path, lambda person: "", epsilon=300)
    with pytest.raises(InputError, match="no sample falls in the training split"):
        split_at(site, {"data.outcomes": "burnout", "privacy.epsilon": 200})
    assert len(json.loads((tmp_path / "ledger.json").read_text())["spent"]) > 40


def test_a_floor_on_sums_rules_out_split_learning(tmp_path):
    with pytest.raises(Refused, match="fewest_people"):
        split_at(site_with(tmp_path, fewest_people=2), {})


def test_withdrawals_are_checked_at_joining_at_the_start_and_during_the_run(tmp_path):
    site = site_with(tmp_path, withdrawn=["p1", "P2"])
    with pytest.raises(InputError, match="the id 'P2'"):
        fedmental.join(tmp_path)
    with pytest.raises(Refused, match="matches nobody"):
        split_at(site, {})

    site = site_with(tmp_path, withdrawn=["p1", "P2"], already_removed=["P2"])
    split = split_at(site, {f"data.{side}_samples": None for side in ("train", "test")})
    assert "p1" not in {one.respondent.id for one in (*split.train, *split.validation, *split.test)}
    _check_same_withdrawals(site)
    site_with(tmp_path, withdrawn=["p1", "p3"])
    with pytest.raises(Refused, match="has changed"):
        _check_same_withdrawals(site)
