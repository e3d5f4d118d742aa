"""Whole runs across sites, over the in-process grid."""

import re

import pytest
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage

import fedmental
from fedmental import InputError, TrainingError
from fedmental.tools.deployment.site import posts as people
from fedmental.tools.deployment.site.budget import format_spent
from fedmental.tools.deployment.site.finalise import conclude
from tests.fedmental.metrics.reference import assert_scores, scikit_learns
from tests.fedmental.tools.deployment.made_up_sites import (
    OFFICE,
    Sites,
    charges,
    office,
    write_site,
)
from tests.support import assert_same_model, made_up_posts, read_csv, write_csv

NAMES = ("east", "north", "south", "west")
BOTH = ["control", "depression"]
SMALL = {"features.buckets": 32, "federation.rounds": 3, "federation.fraction": 1.0}
DISTRIBUTED = {"privacy.trust": "distributed", "federation.rounds": 4}
SPARING = DISTRIBUTED | {"aggregation.dropout_share": 0.25, "privacy.epsilon": 8}


def posts_sites(tmp_path, count=3, **policy):
    rows = {name: made_up_posts(40, prefix=name) for name in NAMES[:count]}
    return [write_site(tmp_path / name, rows[name], **policy) for name in rows]


def survey_sites(tmp_path, count=3, size=80, **policy):
    rows = {name: office(size, name) for name in NAMES[:count]}
    return [write_site(tmp_path / name, rows[name], data=OFFICE, **policy) for name in rows]


def stage_of(message):
    stage = message.content.config_records.get(RECORD_KEY_CONFIGS, {}).get(Key.STAGE)
    return message.metadata.group_id, stage


@pytest.mark.parametrize(
    ("labels", "policy"),
    [
        (("depression",), {}),
        (("depression",), {"exact_evaluation": False}),
        (("0", "1"), {}),
        (("a", "b"), {"spellings": {"A": "control", "b": "depression"}, "labels": BOTH}),
    ],
)
def test_a_site_with_one_class_or_its_own_spellings_takes_part(tmp_path, labels, policy):
    (north,) = posts_sites(tmp_path, 1, exact_evaluation=True)
    rows = made_up_posts(20, labels)
    other = write_site(tmp_path / "other", rows, **{"exact_evaluation": True} | policy)
    result = Sites([north, other]).run("posts/fedavg", SMALL, tmp_path / "run")
    assert (len(result["classes"]), sum(result["counts"].values())) == (2, 60)
    if len(labels) == 2:
        assert result["test"]["macro_f1"] == 1


def test_labels_that_cannot_be_matched_are_named_with_a_remedy(tmp_path):
    (north,) = posts_sites(tmp_path, 1)
    other = write_site(tmp_path / "other", made_up_posts(20, ("calm", "low")))
    with pytest.raises(InputError, match=r"east has control, .*other has calm.*spellings"):
        Sites([north, other]).run("posts/fedavg", SMALL, None)


def assert_same_validation(deployed, simulated):
    histories = (read_csv(folder / "metrics.csv") for folder in (deployed, simulated))
    for ours, theirs in zip(*histories, strict=True):
        for name in ("validation_loss", "validation_macro_f1"):
            assert float(ours[name]) == pytest.approx(float(theirs[name]), abs=1e-5)


def mistaken(rows, every):
    """Give every so many people the other label, so that no model is always right."""
    header, *rows = rows
    labels = sorted({row[-1] for row in rows})
    wrong = set(sorted({row[0] for row in rows})[::every])
    other = dict(zip(labels, reversed(labels), strict=True))
    return [header, *([*row[:-1], other[row[-1]]] if row[0] in wrong else row for row in rows)]


@pytest.mark.parametrize("config", ["surveys/dp", "surveys/linear"])
def test_surveys_train_and_are_scored_as_in_a_simulation(tmp_path, config):
    sizes = {"east": (120, 9), "north": (80, 5), "south": (40, 2)}
    rows = {name: mistaken(office(size, name), every) for name, (size, every) in sizes.items()}
    policy = {"data": OFFICE, "exact_evaluation": True}
    sites = Sites([write_site(tmp_path / name, rows[name], **policy) for name in rows])
    options = {"privacy.epsilon": None, "federation.rounds": 6, "data.outcomes": "burnout"}
    if config != "surveys/dp":
        options |= {"federation.rounds": 2, "trainer.epochs": 1, "trainer.class_weights": [1, 4]}
        options |= {"setting": "federated", "sites.as_clients": True, "federation.fraction": 1.0}
    result = sites.run(config, options, tmp_path / "sites")

    together = sites.as_simulated() | {"data.schema": "synthetic-office"}
    together["data.path"] = [write_csv(tmp_path / f"{name}.csv", rows[name]) for name in rows]
    options |= {"decision.rule": "likeliest", "decision.calibrate": False}
    simulated = fedmental.run(config, options | together, out=tmp_path / "simulated")
    assert_same_model(tmp_path / "sites", tmp_path / "simulated", atol=1e-5)
    assert_same_validation(tmp_path / "sites", tmp_path / "simulated")
    assert result["counts"] == simulated["counts"]
    assert result["test"]["anls"] == pytest.approx(simulated["test"]["anls"])
    expected = scikit_learns(read_csv(tmp_path / "simulated" / "predictions.csv"), "yes")
    assert_scores(result["test"], expected, ["accuracy", "macro_f1"])


def test_posts_are_scored_as_in_a_simulation_with_class_weights(tmp_path):
    rows = {name: mistaken(made_up_posts(80, prefix=name), 5) for name in NAMES[:2]}
    sites = Sites([write_site(tmp_path / n, rows[n], exact_evaluation=True) for n in rows])
    options = SMALL | {"trainer.class_weights": [1, 1.05], "model.learning_rate": 5}
    options |= {"federation.rounds": 20}
    result = sites.run("posts/fedavg", options, tmp_path / "sites")

    options |= sites.as_simulated() | {"decision.rule": "likeliest", "decision.calibrate": False}
    fedmental.run("posts/fedavg", options, out=tmp_path / "simulated")
    assert_same_validation(tmp_path / "sites", tmp_path / "simulated")
    expected = scikit_learns(read_csv(tmp_path / "simulated" / "predictions.csv"), "depression")
    assert 0 < expected["sensitivity"] != expected["specificity"] > 0
    assert_scores(result["test"], expected, ["accuracy", "macro_f1", "sensitivity", "specificity"])


def test_each_site_ends_with_its_exports_and_its_own_comparison(tmp_path):
    sites = Sites(survey_sites(tmp_path, size=300, epsilon=8, honest_nodes=3))
    options = DISTRIBUTED | {"privacy.epsilon": 8, "sites.model": "personal"}
    result = sites.run("surveys/dp", options | {"data.outcomes": "burnout"}, tmp_path / "study")
    assert result["data"]["noised_scores"]
    folder = conclude(sites.apps["north"].received)

    assert folder == tmp_path / "north" / "runs" / "study"
    rows = office(40, "new")
    new = write_csv(tmp_path / "new.csv", [row[:-1] for row in rows])
    joint, personal = (fedmental.predict(folder / kind, new) for kind in ("joint", "personal"))
    assert [row["prediction"] for row in personal] == [row[-1] for row in rows[1:]]
    export = fedmental.export(tmp_path / "study", out=tmp_path / "handed-on", no_guarantee=True)
    at_coordinator = fedmental.predict(export, new, {"data.surveys": "north"})
    assert joint == at_coordinator
    claims = [(folder / kind / "ledger.json").read_text() for kind in ("joint", "personal")]
    assert ["epsilon" in claim for claim in claims] == [True, False]
    assert "alone" in (folder / "comparison" / "report.html").read_text()

    spent = fedmental.spent(tmp_path / "north")
    assert (spent["spent"], spent["left"]) == pytest.approx((8, 0), abs=0.1)
    assert "study surveys/dp" in format_spent(spent)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("surveys/fedavg", {}),
        ("surveys/fedavg", {"privacy.epsilon": 1, "privacy.mechanism": "synthetic"}),
        ("surveys/ft-transformer-fedavg", {"federation.rounds": 2, "trainer.epochs": 1}),
    ],
)
def test_sites_with_different_schemas_train_one_model(
    tmp_path, tiny_llama, four_surveys, config, options
):
    policy = {"pretrained": [tiny_llama], "epsilon": options.get("privacy.epsilon")}
    folders = [
        write_site(tmp_path / name, data={"path": four_surveys[name]}, **policy)
        for name in ("ost", "sd")
    ]
    options = options | {f"data.{side}_samples": 8 for side in ("train", "validation", "test")}
    if config == "surveys/fedavg":
        options |= {"prompts.model": tiny_llama, "prompts.max_tokens": 160}
        options |= {"prompts.max_new_tokens": 2}
    sites = Sites(folders)
    result = sites.run(config, options, tmp_path / "run")
    assert result["counts"] == {"train": 16, "validation": 16, "test": 16}
    assert charges(folders[0]) == {1}

    folder = conclude(sites.apps["sd"].received)
    given = {"prompts.model": tiny_llama} if config == "surveys/fedavg" else {}
    rows = fedmental.predict(folder / "joint", four_surveys["sd"], given)
    assert {row["source"] for row in rows} == {"sd"}


def test_a_posts_site_reads_once_and_obeys_its_policy_from_the_next_request(tmp_path, monkeypatch):
    readings = []
    read = people.read_everybody
    monkeypatch.setattr(people, "read_everybody", lambda s: readings.append(s) or read(s))
    sites = Sites(posts_sites(tmp_path, 2, exact_evaluation=True))
    sites.run("posts/fedavg", SMALL | {"sites.as_clients": True}, tmp_path / "first")
    assert len(readings) == 2
    export = conclude(sites.apps["east"].received) / "joint"
    assert fedmental.evaluate(export, tmp_path / "north" / "data.csv")["test"]["auroc"] == 1

    def cap(name, message):
        if (name, message.metadata.group_id) == ("north", "2"):
            policy = tmp_path / name / "site.yaml"
            policy.write_text(policy.read_text() + "epsilon: 1\n")

    sites.before = cap
    with pytest.raises(TrainingError, match=r"Round 2: .*The site north refused: the policy caps"):
        sites.run("posts/fedavg", SMALL, tmp_path / "second")


@pytest.mark.parametrize("trust", ["local", "distributed"])
def test_a_refusal_comes_before_anyone_pays_and_its_remedy_works(tmp_path, trust):
    folders = survey_sites(tmp_path, exact_evaluation=True, epsilon=8)
    write_site(folders[2], office(80, "south"), data=OFFICE, epsilon=2, exact_evaluation=True)
    options = {"privacy.trust": trust, "privacy.epsilon": 4, "federation.rounds": 3}
    for out in (None, tmp_path / "run"):
        with pytest.raises(InputError, match=r"^The site south refused: .* policy's 2") as refusal:
            Sites(folders).run("surveys/dp", options, out)
    assert not (tmp_path / "run").exists()

    options["privacy.epsilon"] = re.search(r"epsilon to ([\d.]+), or", str(refusal.value))[1]
    assert list(Sites(folders).run("surveys/dp", options, None)["sites"]) == list(NAMES[:3])
    assert not any(map(charges, folders))
    Sites(folders).run("surveys/dp", options, tmp_path / "run")
    assert 1.6 < fedmental.spent(folders[2])["spent"] <= 2


def test_a_site_that_cannot_afford_to_score_still_trains(tmp_path):
    folders = survey_sites(tmp_path, epsilon=0.5, honest_nodes=3)
    options = DISTRIBUTED | {"privacy.epsilon": 0.5}
    with pytest.raises(InputError, match=r"east will not score .*`evaluation_epsilon` to 0\.4"):
        Sites(folders).run("surveys/dp", options, tmp_path / "run")
    write_site(folders[0], office(80, "east"), data=OFFICE, exact_evaluation=True)
    result = Sites(folders).run("surveys/dp", options, tmp_path / "run")
    assert not result["data"]["noised_scores"]
    assert "north will not score" in " ".join(result["data"]["warnings"])


@pytest.mark.parametrize("stage", Stage.all())
def test_a_site_is_lost_at_any_stage_stays_away_and_comes_back(tmp_path, stage):
    folders = survey_sites(tmp_path, 4, epsilon=8, honest_nodes=3, exact_evaluation=True)
    away = set()

    def lose_west(name, message):
        if name == "west" and stage_of(message) == ("2", stage):
            away.add(name)
        if message.metadata.group_id == "4":
            away.clear()
        if name in away:
            raise ConnectionError

    result = Sites(folders, lose_west).run("surveys/dp", SPARING, tmp_path / "run")
    assert result["steps"]["done"] == 4
    assert "The site west was left out of 2 round(s)." in result["data"]["warnings"]
    assert [charges(one) for one in folders] == [{4}] * 3 + [{3 if stage == Stage.UNMASK else 2}]


def test_too_many_lost_sites_are_named_before_the_others_pay(tmp_path):
    folders = survey_sites(tmp_path, 4, exact_evaluation=True)

    def lose_two(name, message):
        if name in ("north", "west") and message.metadata.group_id == "2":
            raise ConnectionError

    with pytest.raises(TrainingError, match=r"Round 2: .*No answer from north, west\."):
        Sites(folders, lose_two).run("surveys/dp", SPARING, tmp_path / "run")
    assert charges(folders[0]) == {1}


@pytest.mark.parametrize("trust", ["local", "distributed"])
def test_a_run_that_takes_the_whole_cap_resumes_after_a_paid_round_is_lost(tmp_path, trust):
    nodes = 3 if trust == "distributed" else None
    folders = survey_sites(tmp_path, size=300, epsilon=8, honest_nodes=nodes, exact_evaluation=True)
    options = {"privacy.trust": trust, "privacy.epsilon": 8, "federation.rounds": 4}

    def interrupt(name, message):
        if name == "south" and stage_of(message) in (("3", Stage.UNMASK), ("3", None)):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Sites(folders, interrupt).run("surveys/dp", options, tmp_path / "run")
    assert charges(folders[0]) == {3}
    Sites(folders).run("surveys/dp", options, tmp_path / "run", resume=True)
    assert len(read_csv(tmp_path / "run" / "metrics.csv")) == 4
    assert [charges(one) for one in folders] == [{4}] * 3


def test_a_site_that_missed_the_end_gets_the_model_from_a_resumed_run(tmp_path):
    def lose_the_end(name, message):
        if name == "south" and message.metadata.message_type == "query.finish":
            raise ConnectionError

    sites = Sites(posts_sites(tmp_path), lose_the_end)
    result = sites.run("posts/fedavg", SMALL, tmp_path / "run")
    sent = sites.apps["east"].received.weights
    assert sites.apps["south"].received is None

    again = Sites(sites.folders.values())
    assert again.run("posts/fedavg", SMALL, tmp_path / "run", resume=True) == result
    assert again.apps["south"].received.weights[0].tolist() == sent[0].tolist()
    assert charges(tmp_path / "east") == {1}
