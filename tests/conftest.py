import os
from pathlib import Path

import pytest
from hypothesis import settings

import fedmental  # Switches telemetry off before any test imports Flower or Ray.
from tests.support import save_tiny_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_DATA_DIR", str(tmp_path_factory.mktemp("wandb")))
        patch.setenv("FEDMENTAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FEDMENTAL_DATA")):
        pytest.skip("FEDMENTAL_DATA does not name a folder of real corpora")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), "bert")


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
        }
        return out, fedmental.run(config, small | (overrides or {}), out=out)

    return run
