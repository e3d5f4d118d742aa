from dataclasses import replace

import numpy as np
import pytest

import fedmental
from fedmental.config.parsing import load_config
from fedmental.tools.auditing.replay import PlannedTask, Replay
from fedmental.tools.auditing.updates import guess_labels, label_recovery
from strategies import FedAvg

SECURE = {"aggregation.secure": True, "data.synthetic_users": 200, "features.buckets": 4096}
NOISED = {"privacy.epsilon": 1, "privacy.trust": "distributed", "privacy.noise": "seeded"}


def attack(options, rounds=40):
    config = load_config("posts/fedavg", SECURE | {"federation.rounds": 40} | options)
    return label_recovery(PlannedTask(config), config, rounds)


def test_secure_sums_give_away_labels_in_fewer_rounds_than_users():
    found = attack({})
    assert found["label_users"] > 3 * found["label_rounds"]
    assert found["label_recovery"] > 0.85 > 0.65 > found["label_baseline"]


def test_noise_hides_them():
    found = attack(NOISED, 20)
    assert 0.35 < found["label_recovery"] < 0.65


@pytest.mark.parametrize(("options", "rounds"), [({"federation.fraction": 1.0}, 40), ({}, 1)])
def test_with_no_cohorts_to_compare_nothing_is_measured(options, rounds):
    found = attack(options, rounds)
    assert (found["label_recovery"], found["label_baseline"]) == (None, None)
    assert "no sums can be compared" in found["label_not_attacked"]


def test_dense_updates_of_three_classes_are_solved_for_given_enough_rounds():
    generator = np.random.default_rng(0)
    templates = generator.standard_normal((3, 12))
    labels = np.arange(30) % 3
    updates = templates[labels] + 0.3 * generator.standard_normal((30, 12))
    takes_part = generator.random((60, 30)) < 0.5
    guesses = guess_labels(takes_part @ updates, takes_part, templates, list(range(30)))
    assert guesses.tolist() == labels.tolist()


@pytest.mark.parametrize("options", [{}, NOISED])
def test_the_replay_sees_what_flowers_server_saw(options, tmp_path, monkeypatch):
    options = SECURE | {"data.synthetic_users": 40, "federation.rounds": 3} | options
    release, seen = FedAvg.release, []

    def watched(strategy, summed, number):
        seen.append(replace(summed))
        return release(strategy, summed, number)

    with monkeypatch.context() as patch:
        patch.setattr(FedAvg, "release", watched)
        fedmental.run("posts/fedavg", options, out=tmp_path / "run")
    config = load_config("posts/fedavg", options)
    replay = Replay(PlannedTask(config), config)
    replayed = list(replay.secure_sums(replay.cohorts(3)))
    np.testing.assert_allclose(replayed, [summed.total for summed in seen], atol=1e-5)


@pytest.mark.slow
def test_the_shipped_config_gives_away_three_labels_in_four(tmp_path):
    fedmental.run("posts/fedavg", {"aggregation.secure": True}, out=tmp_path / "run")
    assert fedmental.audit(tmp_path / "run")["label_recovery"] >= 0.75
