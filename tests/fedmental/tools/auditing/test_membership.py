import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from fedmental.config.parsing import load_config
from fedmental.tools.auditing.membership import auc_interval, losses, membership, ranking
from fedmental.tools.auditing.references import affordable_references, reference_scores
from fedmental.tools.auditing.replay import PlannedTask, Replay
from fedmental.training.state import set_weights

STEPS = 60


def task_and_config(seed=0):
    options = {"data.synthetic_users": 400, "features.buckets": 1024, "seed": seed}
    config = load_config("posts/fedavg", options)
    return PlannedTask(config), config


def fit(task, config, people):
    weights = Replay(task, config)._federated_reference(people, list(range(len(people))), STEPS)
    set_weights(task.model, weights)


def test_references_find_members_that_the_loss_misses():
    task, config = task_and_config()
    fit(task, config, task.train)
    lira = ranking(reference_scores(task, config, STEPS, 8), len(task.train))
    sides = (task.train, task.data.test)
    members, others = (losses(task.model, side, len(side), config.trainer) for side in sides)
    loss = membership(members, others, [label for side in sides for label in side.labels.tolist()])
    assert lira["membership_auc_interval"][0] > max(0.55, loss["membership_auc"])


def test_references_find_chance_in_models_that_saw_neither_side():
    aucs = []
    for seed in range(6):
        task, config = task_and_config(seed)
        fit(task, config, task.validation)
        scores = reference_scores(task, config, STEPS, 4)
        aucs.append(ranking(scores, len(task.train))["membership_auc"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.04)  # About three standard errors.


def test_long_training_gets_no_references():
    assert affordable_references(*task_and_config(), STEPS) == 16
    assert affordable_references(*task_and_config(), 10**5) == 0


@pytest.mark.parametrize("shift", [0, 1])
def test_the_interval_covers_the_true_auc(shift):
    generator = np.random.default_rng(0)
    true, covered = norm.cdf(shift / 2**0.5), 0
    for _ in range(400):
        members, others = generator.normal(shift, 1, (70, 1)), generator.normal(0, 1, 20)
        low, high = auc_interval(np.mean(members > others), 70, 20)
        covered += low < true < high
    assert 0.92 < covered / 400 < 0.985


@given(st.integers(0, 1000), st.integers(1, 10**5), st.integers(1, 10**5))
def test_the_interval_holds_its_estimate_and_has_a_width(thousandths, members, others):
    low, high = auc_interval(thousandths / 1000, members, others)
    assert 0 <= low <= thousandths / 1000 <= high <= 1
    assert low < high
