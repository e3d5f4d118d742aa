"""Lightning's and W&B's usual options, in a run."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor

import fedmental
from fedmental.config.parsing import load_config
from fedmental.training.plugins import build_plugins
from strategies import FedAvg
from tests.support import ROOT, assert_same_model, read_csv

SMALL = {"trainer.batch_size": 4}


class Steps(Callback):
    steps = 0

    def on_train_batch_end(self, *_):
        self.steps += 1


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"trainer.max_steps": 13}, 13),
        ({"trainer.limit_train_batches": 2}, 6),
        ({"trainer.fast_dev_run": True}, 1),
    ],
)
def test_steps_are_limited_and_a_callback_object_sees_them(small_run, options, steps):
    counter = Steps()
    folder, _ = small_run("posts/centralized", SMALL | options | {"trainer.callbacks": [counter]})
    assert counter.steps == steps
    assert "Steps" not in (folder / "config.yaml").read_text()


@pytest.mark.parametrize("config", ["posts/fedavg", "posts/dp-sgd", "posts/dp"])
def test_any_setting_has_a_fast_dev_run(small_run, config):
    options = SMALL | {"trainer.fast_dev_run": True, "features.encoder": None}
    result = small_run(config, options)[1]
    assert result["steps"]["done"] <= 2
    assert result["counts"]["test"] == 4


def test_a_split_run_is_limited_too(survey_run):
    options = {"trainer.max_steps": 2, "trainer.limit_test_batches": 0.5}
    counter = Steps()
    folder, result = survey_run("surveys/split", options | {"trainer.callbacks": counter})
    assert (counter.steps, result["counts"]["test"]) == (2, 8)
    assert type(fedmental.load(folder)).__name__ == "SplitLanguageModel"


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("posts/fedavg", {"trainer.max_steps": 2}, "federation.rounds"),
        ("posts/dp-sgd", {"trainer.limit_train_batches": 2}, "noise is sized"),
        ("posts/fedavg", {"trainer.callbacks": [Steps()]}, "builds its own Steps"),
        ("posts/dp-sgd", {"trainer.callbacks": [Steps()]}, "before its noise"),
    ],
)
def test_a_setting_says_why_it_cannot(small_run, config, options, cause):
    with pytest.raises(fedmental.InputError, match=cause):
        small_run(config, options)


def test_a_callback_object_stops_a_federated_run(small_run):
    stop = EarlyStopping("validation_loss", min_delta=9, patience=1)
    assert small_run("posts/fedavg", {"trainer.callbacks": [stop]})[1]["steps"]["done"] == 2


def test_the_learning_rate_is_logged_and_the_run_profiled(small_run):
    options = {"trainer.callbacks": [LearningRateMonitor()], "trainer.profiler": "simple"}
    folder, _ = small_run("posts/centralized", options)
    assert {row["lr-SGD"] for row in read_csv(folder / "metrics.csv")} == {"2.0"}
    assert "training_step" in (folder / "lightning/fit-profile.txt").read_text()


@pytest.mark.parametrize(
    "config", ["posts/centralized", "surveys/linear", "surveys/ft-transformer"]
)
def test_a_run_and_its_export_load_as_the_trained_module(small_run, tmp_path, config):
    folder, _ = small_run(config, {"trainer.epochs": 1, "decision.calibrate": False})
    fedmental.export(folder, out=tmp_path / "export", no_guarantee=True)
    model = fedmental.load(folder)
    torch.testing.assert_close(model.state_dict(), fedmental.load(tmp_path / "export").state_dict())
    if config.startswith("posts"):
        data = fedmental.datamodule(folder / "config.yaml")
        risks = torch.cat([model(inputs).softmax(1)[:, 1] for inputs, _ in data.test_dataloader()])
        stored = [float(row["score_treatment"]) for row in read_csv(folder / "predictions.csv")]
        assert sorted(risks.tolist()) == pytest.approx(sorted(stored), abs=1e-6)


def test_importing_leaves_wandb_alone():
    code = "import fedmental, os; assert 'WANDB_MODE' not in os.environ"
    others = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
    subprocess.run([sys.executable, "-c", code], env=others, check=True)


def test_a_configs_wandb_logger_stays_offline(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    config = load_config("posts/centralized", {"trainer.logger": [{"class_path": "WandbLogger"}]})
    _, (logger,) = build_plugins(config)
    assert logger._wandb_init["mode"] == "offline"


class Crash(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 2:
            raise OSError("the power failed")


def test_wandb_gets_the_options_and_a_resumed_run_goes_on(tmp_path, monkeypatch):
    import wandb

    started, rows, init = [], [], wandb.init

    def noting(**options):
        run = init(**options | {"mode": "disabled"})
        started.append(options | {"made": run.id})
        run.log = lambda row, step, commit: rows.append(row | {"step": step})
        return run

    monkeypatch.setattr(wandb, "init", noting)
    monkeypatch.chdir(ROOT)
    options = {"data.synthetic_users": 60, "data.train_samples": 37, "trainer.epochs": 4}
    options |= {"wandb.mode": "online", "wandb.entity": "lab", "wandb.name": "first try"}
    options |= {"wandb.tags": ["a", "b"], "features.buckets": 64}
    with pytest.raises(OSError, match="power"):
        fedmental.run("posts/centralized", options | {"trainer.callbacks": [Crash()]}, out=tmp_path)
    fedmental.run("posts/centralized", options, out=tmp_path, resume=True)
    first, second = started
    assert (first["entity"], first["name"], first["tags"]) == ("lab", "first try", ["a", "b"])
    assert first["config"]["data"]["train_samples"] == 37
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    assert (first["config"]["git_commit"] or "").removesuffix("-dirty") == commit.strip()
    assert (second["id"], second["resume"]) == (first["made"], "allow")
    assert [row["epoch"] for row in rows if "epoch" in row] == [1, 2, 3, 4]
    assert [row["step"] for row in rows] == [0, 1, 2, 3, 4]


class Momentum(FedAvg):
    velocity, lengths = 0.0, []

    def server_step(self, mean_update):
        self.velocity = 0.9 * self.velocity + mean_update
        self.lengths = [*self.lengths, np.linalg.norm(mean_update)]
        return self.velocity / sum(self.lengths)


def test_an_own_strategys_state_survives_a_resume(tmp_path):
    options = {"data.synthetic_users": 60, "features.buckets": 64, "federation.rounds": 4}
    options |= {"strategy": Momentum, "stopping.monitor": "none"}
    crashing = options | {"trainer.callbacks": [Crash()]}
    with pytest.raises(OSError, match="power"):
        fedmental.run("posts/fedavg", crashing, out=tmp_path / "stopped")
    for name in ("stopped", "whole"):
        fedmental.run("posts/fedavg", options, out=tmp_path / name, resume=True)
    assert_same_model(tmp_path / "stopped", tmp_path / "whole")
