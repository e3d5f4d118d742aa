"""What it costs to protect mental health data, and what that protects.

The names in `__all__` are the public interface; sub-packages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedmental.errors import InputError, TrainingError
from fedmental.offline import switch_off_telemetry

switch_off_telemetry()

if TYPE_CHECKING:
    from fedmental.analysis.report import report
    from fedmental.auditing.audit import audit
    from fedmental.demonstration import demo
    from fedmental.deployment.coordinating import coordinate
    from fedmental.deployment.credentials import deploy
    from fedmental.deployment.joining import join
    from fedmental.experiment import run
    from fedmental.explaining.explain import explain
    from fedmental.prediction import predict
    from fedmental.records.inspection import inspect
    from fedmental.records.surveys.drafting import schema
    from fedmental.studies.sweep import sweep
    from fedmental.tiny_llama import save_tiny_llama

__all__ = [
    "InputError",
    "TrainingError",
    "audit",
    "coordinate",
    "demo",
    "deploy",
    "explain",
    "inspect",
    "join",
    "predict",
    "report",
    "run",
    "save_tiny_llama",
    "schema",
    "sweep",
]

# Imported on first use, so that `--help` and `inspect` do not wait for torch.
_MODULES = {
    "audit": "auditing.audit",
    "coordinate": "deployment.coordinating",
    "demo": "demonstration",
    "deploy": "deployment.credentials",
    "explain": "explaining.explain",
    "inspect": "records.inspection",
    "join": "deployment.joining",
    "predict": "prediction",
    "report": "analysis.report",
    "run": "experiment",
    "save_tiny_llama": "tiny_llama",
    "schema": "records.surveys.drafting",
    "sweep": "studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedmental' has no attribute {name!r}")
    return getattr(import_module(f"fedmental.{_MODULES[name]}"), name)
