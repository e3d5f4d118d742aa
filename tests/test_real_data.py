"""The accuracy that the docs promise, on corpora that the project does not hold."""

import statistics

import pytest

from benchmarks.accuracy import run_seeds, table_row

pytestmark = pytest.mark.slow


def mean_f1(path, command, seeds):
    scores = [result["test"] for result in run_seeds(str(path), command, seeds)]
    print(table_row(f"`{command}`", scores))
    return statistics.fmean(one["macro_f1"] for one in scores)


@pytest.fixture(scope="module")
def centralized(real_data):
    return mean_f1(real_data / "cssrs", "posts/centralized", 10)


def test_centralized_on_cssrs(centralized):
    assert centralized >= 0.71


@pytest.mark.parametrize("config", ["posts/fedavg", "posts/fedprox", "posts/fedopt"])
def test_federation_costs_little_on_cssrs(real_data, centralized, config):
    assert mean_f1(real_data / "cssrs", config, 10) == pytest.approx(centralized, abs=0.03)


def test_a_pretrained_encoder_learns_cssrs(real_data):
    (result,) = run_seeds(str(real_data / "cssrs"), "posts/encoder --trainer.epochs 4", 1)
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.2
