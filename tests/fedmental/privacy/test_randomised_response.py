import math
from collections import Counter
from dataclasses import replace

import pytest

from fedmental.config.files import dump_document
from fedmental.config.parsing import load_config
from fedmental.data.surveys.loading import load_surveys
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.schema import Question, load_schema
from fedmental.features.surveys import survey_featuriser
from fedmental.privacy.mechanism import mechanism_of
from tests.made_up_surveys import made_up_survey, write_survey


def split_of(options):
    config = load_config(
        "surveys/split",
        {"privacy.epsilon": 7, "privacy.noise": "seeded", "data.train_samples": None} | options,
    )
    surveys = load_surveys(config.data)
    sides = split_respondents(surveys, config.data, config.seed)
    return mechanism_of(config).privatise(surveys, sides), config


@pytest.fixture(scope="module")
def campus():
    return split_of({"data.schema": "synthetic-campus", "data.synthetic_users": 6000})[0]


def test_one_epsilon_is_divided_across_the_fields_with_missing_as_an_answer(campus):
    releases = campus.randomised.releases["synthetic-campus"]
    assert [(one.epsilon, one.answers) for one in releases] == [(1, 5)] * 5 + [(1, 6), (1, 3)]
    told = campus.randomised.respondents["synthetic-campus"]
    kept = [one.answers[0] == campus.randomised.originals[one.person].answers[0] for one in told]
    assert sum(kept) / len(kept) == pytest.approx(math.e / (math.e + 4), abs=0.03)
    assert {one.answers[5] for one in told} == {"2", "6", "10", "14", "18", None}


def test_scores_and_duplicates_are_worked_out_afterwards():
    options = {"data.schema": "synthetic-campus", "data.synthetic_users": 6000}
    campus, _ = split_of(options | {"data.duplicates": "drop"})
    told = [one.answers for one in campus.randomised.respondents["synthetic-campus"]]
    assert len(set(told)) == len(told) < len(campus.randomised.originals)
    assert max(Counter(one.answers for one in campus.randomised.originals.values()).values()) > 1
    points = {"never": 0, "sometimes": 1, "often": 2, "mostly": 3, None: math.nan}
    for answers in told:
        total = sum(points[answer] for answer in answers[:3])
        band = "mild" if total <= 2 else "moderate" if total <= 6 else "severe"
        assert answers[-1] == (None if math.isnan(total) else band)


def test_one_persons_answers_change_nobody_elses_response(four_surveys):
    options = {"data.path": four_surveys["sd"], "privacy.epsilon": 40, "privacy.noise": "seeded"}
    config = load_config("surveys/split", options)
    surveys, found = load_surveys(config.data), []
    (survey,) = surveys.surveys
    for answers in (survey.respondents[0].answers, survey.respondents[1].answers):
        rows = [replace(survey.respondents[0], answers=answers), *survey.respondents[1:]]
        changed = replace(survey, respondents=rows)
        sides = {"sd": {"train": changed.counted, "validation": [], "test": []}}
        told = mechanism_of(config).randomise(replace(surveys, surveys=(changed,)), sides)
        found.append(set(told.respondents["sd"]))
    assert {one.person for one in found[0] ^ found[1]} == {"sd, person0"}


def test_a_person_is_randomised_once_and_held_out_people_never(four_surveys):
    paths = {"data.path": [four_surveys["ost"], four_surveys["mhd"]]}
    split, plain = (split_of(paths | {"privacy.epsilon": one})[0] for one in (7, None))
    people = [one.person for one in split.randomised.originals.values()]
    assert len(set(people)) == len(people)
    assert set(people).isdisjoint(one.respondent.person for one in split.test)
    assert [one.respondent for one in split.test] == [one.respondent for one in plain.test]


def test_free_text_is_in_no_prompt(tmp_path, tiny_llama):
    schema = load_schema("synthetic-office")
    schema.questions["notes"] = Question(wording="Notes", text=True)
    (tmp_path / "schema.yaml").write_text(dump_document(schema))
    rows = [row | {"notes": "quokka"} for row in made_up_survey("synthetic-office")]
    options = {"data.path": write_survey(tmp_path / "a.csv", rows), "prompts.model": tiny_llama}
    options |= {"data.schema": tmp_path / "schema.yaml", "shards.clients": 2}
    for epsilon in (None, 7):
        split, config = split_of(options | {"privacy.epsilon": epsilon})
        prompts = survey_featuriser([], [], config)([*split.train, *split.test])
        sent = {"quokka" in prompts.chat.decode(tokens) for tokens in prompts.tokens}
        assert sent == {epsilon is None}


def test_secure_draws_differ():
    secure = {"privacy.noise": "secure", "data.synthetic_users": 100}
    first, second = (split_of(secure)[0].randomised.respondents for _ in range(2))
    assert first != second
