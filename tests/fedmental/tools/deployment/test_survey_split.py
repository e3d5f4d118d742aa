"""What a survey site draws, charges and tells, with no server."""

import pytest

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.metrics.outcomes import empty_predictions
from fedmental.tools.deployment.policy import Refused, Site, recipe_of
from fedmental.tools.deployment.protocol import RunName
from fedmental.tools.deployment.site.split import check_same_policy, check_split, site_constant
from fedmental.tools.deployment.site.surveys import SiteSurvey, training_samples
from tests.fedmental.tools.deployment.made_up_sites import OFFICE, charges, office, write_site

RUN = RunName(id="a1")


def site_with(folder, burnout=lambda person: "no", **policy):
    return Site.open(write_site(folder, office(burnout=burnout), data=OFFICE, **policy))


def survey_at(site, options):
    return SiteSurvey(site, site.config(recipe_of(load_config("surveys/split", options))))


@pytest.mark.parametrize("epsilon", [None, 100])
@pytest.mark.parametrize("cap", [1, 30, None])
def test_blank_answers_do_not_move_the_number_of_samples(tmp_path, epsilon, cap):
    options = {"data.outcomes": "burnout", "data.train_samples": cap, "privacy.epsilon": epsilon}
    full = survey_at(site_with(tmp_path / "full"), options)
    some = {sample.respondent.id for sample in full.split.train[-5:]}
    # Nobody who is held out answers, either.
    site = site_with(tmp_path / "sparse", lambda person: "no" if person in some else "")
    sparse = survey_at(site, options)
    samples = training_samples(sparse, RUN)
    assert sparse.counts == full.counts
    assert len(samples) == len(training_samples(full, RUN)) == full.counts["train"]
    assert {sample.output for sample in samples} == {"no"}


def test_the_constant_answer_ignores_true_training_labels(tmp_path):
    options = {"data.outcomes": "burnout", "data.train_samples": None}
    training = survey_at(site_with(tmp_path, exact_evaluation=True), options).ids("train")
    site = site_with(
        tmp_path, lambda person: "no" if person in training else "yes", exact_evaluation=True
    )
    own = survey_at(site, options | {"privacy.epsilon": 1})
    (topic,) = own.survey.topics
    answered = empty_predictions(topic).with_columns(row=[0], prediction=[0])
    (constant,) = site_constant([answered], own)
    assert constant.columns["prediction"].tolist() == [topic.answers.index("yes")]


@pytest.mark.parametrize("mechanism", ["randomised-response", "synthetic"])
def test_respondents_are_drawn_and_charged_once_a_run(tmp_path, mechanism):
    site = site_with(tmp_path, epsilon=7)
    options = {"privacy.epsilon": 6, "privacy.mechanism": mechanism}
    check_split(survey_at(site, options), RUN)
    assert charges(tmp_path) == set()

    first, again = (training_samples(survey_at(site, options), RUN) for _ in range(2))
    assert [one.respondent for one in first] == [one.respondent for one in again]
    assert {one.respondent.id for one in first} == {""}
    check_split(survey_at(site, options), RUN)
    assert charges(tmp_path) == {1}

    with pytest.raises(Refused, match="past the policy's 7"):
        check_split(survey_at(site, options), RunName(id="b2"))
    with pytest.raises(Refused, match="caps epsilon"):
        check_split(survey_at(site, {}), RunName(id="b2"))


def test_a_floor_on_sums_rules_out_split_learning(tmp_path):
    with pytest.raises(Refused, match="fewest_people"):
        check_split(survey_at(site_with(tmp_path, fewest_people=2), {}), RUN)


def test_withdrawals_are_checked_at_joining_at_the_start_and_during_the_run(tmp_path):
    site = site_with(tmp_path, withdrawn=["p1", "P2"])
    with pytest.raises(InputError, match="the id 'P2'"):
        fedmental.join(tmp_path)
    with pytest.raises(Refused, match="matches nobody"):
        survey_at(site, {})

    site = site_with(tmp_path, withdrawn=["p1", "P2"], already_removed=["P2"])
    assert "p1" not in {one.id for one in survey_at(site, {}).survey.respondents}
    check_same_policy(site)
    site_with(tmp_path, withdrawn=["p1", "p3"])
    with pytest.raises(Refused, match="has changed"):
        check_same_policy(site)
