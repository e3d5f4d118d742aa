import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import fedmental  # Switches telemetry off before any test imports Flower or Ray.
from fedmental.tools.tiny_llama import save_tiny_llama
from tests.made_up_surveys import write_four_surveys
from tests.shortcuts import draw_once, take_shortcuts
from tests.support import save_tiny_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and so would the runs that tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# At the default threshold, walking torch's and transformers' objects takes a tenth of the suite.
gc.set_threshold(50_000)


def is_quick(request):
    return "not slow" in request.config.option.markexpr


@pytest.fixture(scope="session", autouse=True)
def _isolated(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_DATA_DIR", str(tmp_path_factory.mktemp("wandb")))
        patch.setenv("FEDMENTAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        if is_quick(request):
            take_shortcuts(patch)
        gc.freeze()  # What collection imported stays, so no sweep needs to walk it.
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_figures(request):
    """Only the reports' own tests and the slow ones need figures that are laid out."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "reports" and is_quick(request):
            patch.setattr("matplotlib.figure.Figure.savefig", draw_once)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FEDMENTAL_DATA")):
        pytest.skip("FEDMENTAL_DATA does not name a folder of real corpora")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), "bert")


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def four_surveys(tmp_path_factory):
    return write_four_surveys(tmp_path_factory.mktemp("surveys"))


@pytest.fixture
def survey_run(tmp_path_factory, tiny_llama):
    """Runs a config briefly on the synthetic surveys. Gives the folder and the result."""

    def run(config, overrides=None):
        out = tmp_path_factory.mktemp("run")
        small = {
            "data.train_samples": 48,
            "data.validation_samples": 8,
            "data.test_samples": 16,
            "shards.clients": 3,
            "prompts.model": tiny_llama,
            "prompts.max_new_tokens": 3,
            "privacy.noise": "seeded",
        }
        return out, fedmental.run(config, small | (overrides or {}), out=out)

    return run


@pytest.fixture
def small_run(tmp_path_factory):
    """Runs a config briefly on 60 synthetic users. Gives the folder and the result."""

    def run(config, overrides=None):
        out = tmp_path_factory.mktemp("run")
        small = {
            "data.synthetic_users": 60,
            "features.buckets": 64,
            "trainer.epochs": 3,
            "federation.rounds": 3,
            "stopping.monitor": "none",
            "privacy.noise": "seeded",
        }
        return out, fedmental.run(config, small | (overrides or {}), out=out)

    return run
