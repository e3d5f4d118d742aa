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
    from fedmental.data_module import datamodule
    from fedmental.demonstration import demo
    from fedmental.deployment.coordinating import coordinate
    from fedmental.deployment.credentials import deploy
    from fedmental.deployment.joining import join
    from fedmental.deployment.steward import spent
    from fedmental.experiment import run
    from fedmental.explaining.explain import explain
    from fedmental.features.featurisers import Featuriser
    from fedmental.handing.evaluating import evaluate
    from fedmental.handing.exporting import export
    from fedmental.handing.statement import statement
    from fedmental.lightning_client import LightningClient
    from fedmental.prediction import predict
    from fedmental.ray_home import offline_ray
    from fedmental.records.inspection import inspect
    from fedmental.records.readers import Reader
    from fedmental.records.surveys.drafting import schema
    from fedmental.studies.sweep import sweep
    from fedmental.tiny_llama import save_tiny_llama

__all__ = [
    "Featuriser",
    "InputError",
    "LightningClient",
    "Reader",
    "TrainingError",
    "audit",
    "coordinate",
    "datamodule",
    "demo",
    "deploy",
    "evaluate",
    "explain",
    "export",
    "inspect",
    "join",
    "offline_ray",
    "predict",
    "report",
    "run",
    "save_tiny_llama",
    "schema",
    "spent",
    "statement",
    "sweep",
]

# Imported on first use, so that `--help` and `inspect` do not wait for torch.
_MODULES = {
    "Featuriser": "features.featurisers",
    "Reader": "records.readers",
    "LightningClient": "lightning_client",
    "audit": "auditing.audit",
    "coordinate": "deployment.coordinating",
    "datamodule": "data_module",
    "demo": "demonstration",
    "deploy": "deployment.credentials",
    "evaluate": "handing.evaluating",
    "explain": "explaining.explain",
    "export": "handing.exporting",
    "inspect": "records.inspection",
    "join": "deployment.joining",
    "offline_ray": "ray_home",
    "predict": "prediction",
    "report": "analysis.report",
    "run": "experiment",
    "save_tiny_llama": "tiny_llama",
    "schema": "records.surveys.drafting",
    "spent": "deployment.steward",
    "statement": "handing.statement",
    "sweep": "studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedmental' has no attribute {name!r}")
    return getattr(import_module(f"fedmental.{_MODULES[name]}"), name)
