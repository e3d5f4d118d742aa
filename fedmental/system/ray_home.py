"""Start Ray without its probes of cloud metadata addresses, which no variable switches off."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmental.system.cache import CACHE_VARIABLE, cache_root
from fedmental.system.patching import environment_variables


@contextmanager
def offline_ray() -> Iterator[Path]:
    """Give Ray's processes a private HOME, and keep the caches where they were.

    Ray probes cloud metadata addresses unless it finds `~/ray_bootstrap_config.yaml`. Import
    `fedmental` before Flower and Ray: that switches off their telemetry, and keeps Ray on loopback.
    """
    from huggingface_hub.constants import HF_HOME

    with tempfile.TemporaryDirectory(prefix="fedmental-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "HF_HOME": HF_HOME,
            CACHE_VARIABLE: str(cache_root()),
            "RAY_worker_niceness": "0",  # At Ray's default, workers starve on a busy machine.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Ray's coming default; it warns otherwise.
        }
        with environment_variables(**variables):
            yield Path(home)
