"""The accuracy that the docs promise, on corpora that the project does not hold."""

import statistics

import pytest

from benchmarks.accuracy import run_seeds, table_row
from benchmarks.dreaddit import write_users
from benchmarks.rare import mean_of, scikit_learn_f1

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


@pytest.mark.parametrize("config", ["posts/centralized", "posts/fedavg"])
def test_a_rare_class_is_found_as_well_as_by_weighted_scikit_learn(real_data, tmp_path, config):
    source = real_data / "dreaddit" / "dreaddit-train.csv"
    users = str(write_users(source, tmp_path / "users.csv", "rare"))
    assert mean_f1(users, config, 10) >= scikit_learn_f1(users, 10) - 0.02
    screened = run_seeds(users, f"{config} --decision.specificity 0.9", 10)
    assert mean_of(screened, "test", "specificity") == pytest.approx(0.9, abs=0.03)


def test_a_pretrained_encoder_learns_cssrs(real_data):
    (result,) = run_seeds(str(real_data / "cssrs"), "posts/encoder --trainer.epochs 4", 1)
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.2


def test_the_private_recipe_on_cssrs(real_data):
    central, distributed, local, plain = (
        mean_f1(real_data / "cssrs", f"posts/dp {options}", 20)
        for options in (
            "",
            "--privacy.trust distributed",
            "--privacy.trust local --privacy.epsilon 50",
            "--privacy.epsilon null",
        )
    )
    assert central >= max(0.68, plain - 0.03)
    assert distributed == pytest.approx(central, abs=0.02)
    assert local >= 0.66


def test_the_private_recipe_on_dreaddit(real_data, tmp_path):
    users = write_users(real_data / "dreaddit" / "dreaddit-train.csv", tmp_path / "users.csv")
    private, plain = (mean_f1(users, f"posts/dp --privacy.epsilon {e}", 20) for e in (1, "null"))
    assert private >= max(0.71, plain - 0.03)


def test_a_pretrained_llama_learns_depression_across_the_cut(real_data):
    sizes = "--data.train_samples 240 --data.validation_samples 8 --trainer.batch_size 4"
    command = f"surveys/split --split.labels client --data.outcomes depression {sizes}"
    (result,) = run_seeds(str(real_data / "student_depression"), command, 1)
    assert result["test"]["accuracy"] > result["constant"]["accuracy"] + 0.1
