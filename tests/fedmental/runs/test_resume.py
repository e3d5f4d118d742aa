import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.runs import checkpoints
from fedmental.runs.task import LocalTask
from strategies import Ledger
from tests.support import ROOT, assert_same_model, made_up_posts, read_csv, write_csv

POSTS = {"data.synthetic_users": 60, "features.buckets": 64, "stopping.monitor": "loss"}
POSTS |= {"trainer.epochs": 6, "trainer.batch_size": 16, "federation.rounds": 6}
SURVEYS = {"data.train_samples": 16, "data.validation_samples": 4, "data.test_samples": 4}
SURVEYS |= {"trainer.epochs": 3, "federation.rounds": 3, "stopping.monitor": "none"}
SURVEYS |= {"shards.clients": 2, "trainer.batch_size": 4, "prompts.max_new_tokens": 2}
DROPOUT = {"model": "tests.outside.Perceptron"}
KINDS = {
    "centralized": ("posts/centralized", DROPOUT),
    "stopped early": ("posts/centralized", DROPOUT | {"stopping.patience": 1, "model.rate": 1.0}),
    "dp-sgd": ("posts/dp-sgd", DROPOUT),
    "fedopt": ("posts/fedopt", DROPOUT | {"privacy.epsilon": 8, "federation.fraction": 0.1}),
    "local": ("posts/dp-paper", {}),
    "distributed": ("posts/dp", {"features.encoder": None, "privacy.trust": "distributed"}),
    "logistic": ("surveys/dp", {"privacy.epsilon": 30, "shards.clients": 10}),
    "synthetic": ("surveys/fedavg", {"privacy.epsilon": 9, "privacy.mechanism": "synthetic"}),
    "lora": ("surveys/lora", {}),
    "split": (
        "surveys/split",
        {"split.clip_norm": 1, "split.noise_ratio": 0.1, "privacy.epsilon": 9},
    ),
}
SLOW = ("distributed", "dp-sgd", "synthetic")


@pytest.fixture
def options_of(tiny_llama):
    def options_of(kind):
        config, own = KINDS[kind]
        small = (
            POSTS
            if config.startswith("posts")
            else SURVEYS | {"prompts.model": tiny_llama, "prompts.max_new_tokens": 2}
        )
        return config, small | {"privacy.noise": "seeded"} | own

    return options_of


def with_a_disk_that_fills(monkeypatch, config, options, out):
    """Each start manages one checkpoint, and fails at its second write."""
    real, starts = checkpoints.replacing, 0
    while not (out / "result.json").exists():
        room, starts = iter([True]), starts + 1

        def replacing(path, room=room):
            if not next(room, False) and not (out / "result.json").exists():
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(path)

        monkeypatch.setattr(checkpoints, "replacing", replacing)
        try:
            fedmental.run(config, options, out=out, resume=True)
        except OSError:
            yield torch.load(out / "checkpoints" / "state.pt", weights_only=True)["monitor"]
    assert starts > 2


def assert_same_run(first, second):
    assert_same_model(first, second, atol=0)
    one, other = (json.loads((folder / "result.json").read_text()) for folder in (first, second))
    for result in (one, other):
        del result["cost"]["train_seconds"]
    assert one == other
    assert read_csv(first / "metrics.csv") == read_csv(second / "metrics.csv")


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] if kind in SLOW else []) for kind in KINDS],
)
def test_stopped_after_every_step_it_ends_as_an_unbroken_run(
    options_of, kind, tmp_path, monkeypatch
):
    fedmental.run(*options_of(kind), out=tmp_path / "whole")
    for stored in with_a_disk_that_fills(monkeypatch, *options_of(kind), tmp_path / "broken"):
        logged = read_csv(tmp_path / "broken" / "metrics.csv")
        assert len(logged) == len(stored["rows"] if stored else []), "nothing unstored is told"
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("trust", ["central", "local", "distributed"])
def test_a_secure_run_keeps_its_schedule_and_its_budget(trust, tmp_path, monkeypatch):
    options = POSTS | {
        "privacy.trust": trust,
        "federation.fraction": 0.3,
    }
    stops = with_a_disk_that_fills(monkeypatch, "posts/dp-fedavg", options, tmp_path)
    assert len({repr(stored["training"]["strategy"]["plan"]) for stored in stops if stored}) == 1
    spent = [float(row["epsilon"]) for row in read_csv(tmp_path / "metrics.csv")]
    (ledger := Ledger()).load_state_dict(
        json.loads((tmp_path / "result.json").read_text())["privacy"]
    )
    assert spent == sorted(spent)
    assert 0.99 < ledger.epsilon(1e-5) == spent[-1] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["centralized", "fedopt", "split"])
def test_killed_at_10_random_moments(options_of, kind, tmp_path):
    config, options = options_of(kind)
    steps = 40 if kind == "split" else 150
    options |= {"trainer.epochs": steps, "federation.rounds": steps, "stopping.patience": None}
    fedmental.run(config, options, out=tmp_path / "whole")
    out, generator = tmp_path / "broken", random.Random(kind)
    command = [sys.executable, "-m", "fedmental", "run", config, f"--out={out}", "--resume"]
    command += [f"--{name}={'null' if value is None else value}" for name, value in options.items()]
    for moment in sorted(generator.sample(range(1, steps * 2 // 3), 10)):
        started = time.time()
        with subprocess.Popen(command, cwd=ROOT) as process:
            metrics = out / "metrics.csv"
            while process.poll() is None and not (
                metrics.exists()
                and metrics.stat().st_mtime > started
                and len(read_csv(metrics)) >= moment
            ):
                time.sleep(0.002)
            time.sleep(generator.uniform(0, 0.02))
            os.kill(process.pid, signal.SIGINT if moment % 4 == 0 else signal.SIGKILL)
        assert not (out / "result.json").exists()
    assert main(["run", str(out / "config.yaml"), "--resume"]) == 0
    assert_same_run(tmp_path / "whole", out)


def test_changes_and_a_second_run_are_refused(tmp_path, monkeypatch):
    options = POSTS | {"data.path": write_csv(tmp_path / "posts.csv", made_up_posts())}
    out = tmp_path / "run"
    with monkeypatch.context() as patch:
        next(with_a_disk_that_fills(patch, "posts/fedavg", options, out))

    def again(changes, resume=True):
        return fedmental.run("posts/fedavg", options | changes, out=out, resume=resume)

    with pytest.raises(InputError, match="Give --resume"):
        again({}, resume=False)
    with pytest.raises(InputError, match=r"another --federation\.rounds, --seed"):
        again({"seed": 1, "federation.rounds": 9})
    with checkpoints.holding(out), pytest.raises(InputError, match="another run is using"):
        again({})
    write_csv(options["data.path"], made_up_posts(41))
    with pytest.raises(InputError, match="have changed since the run began"):
        again({})
    write_csv(options["data.path"], made_up_posts())
    assert again({}) == again({})


SECRET_ANSWERS = {"privacy.epsilon": 3, "trainer.epochs": 4, "data.synthetic_users": 60}


def test_secret_responses_are_drawn_once_however_often_a_run_stops(tmp_path, monkeypatch):
    trained_on, build = [], LocalTask.__init__

    def watched(task, config, data):
        trained_on.append([(one.respondent.id, one.respondent.answers) for one in data.split.train])
        build(task, config, data)

    monkeypatch.setattr(LocalTask, "__init__", watched)
    fedmental.run("surveys/ft-transformer", SECRET_ANSWERS, out=tmp_path / "other")
    out = tmp_path / "run"
    list(with_a_disk_that_fills(monkeypatch, "surveys/ft-transformer", SECRET_ANSWERS, out))
    other, first, *later = trained_on
    assert other != first
    assert all(again == first for again in later)
    assert fedmental.audit(out)["noise"] == "secure"


def test_lost_responses_are_not_drawn_again(tmp_path, monkeypatch):
    stops = with_a_disk_that_fills(monkeypatch, "surveys/ft-transformer", SECRET_ANSWERS, tmp_path)
    next(stops)
    (tmp_path / "checkpoints" / "responses.json").unlink()
    with pytest.raises(InputError, match="spend epsilon again"):
        list(stops)
