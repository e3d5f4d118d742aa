"""Start Ray without its probes of cloud metadata addresses, which no variable switches off."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fedmental.errors import InputError
from fedmental.system.cache import CACHE_VARIABLE, cache_root
from fedmental.system.patching import environment_variables


def check_ray(option: str) -> None:
    """Raise InputError if Ray is missing, as it is where it has no build."""
    if not find_spec("ray"):
        raise InputError(
            f"{option}: needs Ray, which is not installed. Use Python 3.11 or 3.12, for which it "
            "always is, or leave the option out."
        )


@contextmanager
def offline_ray() -> Iterator[Path]:
    """Give Ray's processes a private HOME, and keep the caches where they were.

    Ray probes cloud metadata addresses unless it finds `~/ray_bootstrap_config.yaml`. Import
    `fedmental` before Flower and Ray: that switches off their telemetry, and keeps Ray on loopback.
    """
    from huggingface_hub.constants import HF_HOME

    # A thread of Flower's may still be writing there, which must not fail a finished run.
    with tempfile.TemporaryDirectory(prefix="fedmental-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "USERPROFILE": home,  # Windows' HOME.
            "HF_HOME": HF_HOME,
            CACHE_VARIABLE: str(cache_root()),
            "RAY_worker_niceness": "0",  # At Ray's default, workers starve on a busy machine.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # Ray's coming default; it warns otherwise.
        }
        with environment_variables(**variables):
            yield Path(home)
