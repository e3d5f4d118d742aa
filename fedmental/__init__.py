"""What it costs to protect mental health data, and what that protects.

The names in `__all__` are the public interface; sub-packages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedmental.errors import InputError, TrainingError
from fedmental.offline import switch_off_telemetry

switch_off_telemetry()

if TYPE_CHECKING:
    from fedmental.analysing import describe, regress
    from fedmental.auditing.audit import audit
    from fedmental.data.inspection import inspect
    from fedmental.data.readers import Reader
    from fedmental.data_module import datamodule
    from fedmental.declaring import declare
    from fedmental.deployment.coordinator.coordinate import coordinate
    from fedmental.deployment.credentials import deploy
    from fedmental.deployment.site.budget import spent
    from fedmental.deployment.site.join import join
    from fedmental.drafting.schema import schema
    from fedmental.example_files import examples
    from fedmental.explaining.explain import explain
    from fedmental.exports.evaluate import evaluate
    from fedmental.exports.export import export
    from fedmental.exports.predict import predict
    from fedmental.exports.recalibrate import recalibrate
    from fedmental.exports.statement import statement
    from fedmental.features.featurisers import Featuriser
    from fedmental.lightning_client import LightningClient
    from fedmental.privacy.mechanism import Mechanism
    from fedmental.privacy.noised_updates import NoisedUpdates
    from fedmental.ray_home import offline_ray
    from fedmental.reports.page import report
    from fedmental.runs.run import run
    from fedmental.studies.demo import demo
    from fedmental.studies.sweep import sweep
    from fedmental.tiny_llama import save_tiny_llama

__all__ = [
    "Featuriser",
    "InputError",
    "LightningClient",
    "Mechanism",
    "NoisedUpdates",
    "Reader",
    "TrainingError",
    "audit",
    "coordinate",
    "datamodule",
    "declare",
    "demo",
    "deploy",
    "describe",
    "evaluate",
    "examples",
    "explain",
    "export",
    "inspect",
    "join",
    "offline_ray",
    "predict",
    "recalibrate",
    "regress",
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
    "Mechanism": "privacy.mechanism",
    "NoisedUpdates": "privacy.noised_updates",
    "Reader": "data.readers",
    "LightningClient": "lightning_client",
    "audit": "auditing.audit",
    "coordinate": "deployment.coordinator.coordinate",
    "datamodule": "data_module",
    "declare": "declaring",
    "demo": "studies.demo",
    "deploy": "deployment.credentials",
    "describe": "analysing",
    "regress": "analysing",
    "evaluate": "exports.evaluate",
    "examples": "example_files",
    "explain": "explaining.explain",
    "export": "exports.export",
    "inspect": "data.inspection",
    "join": "deployment.site.join",
    "offline_ray": "ray_home",
    "predict": "exports.predict",
    "recalibrate": "exports.recalibrate",
    "report": "reports.page",
    "run": "runs.run",
    "save_tiny_llama": "tiny_llama",
    "schema": "drafting.schema",
    "spent": "deployment.site.budget",
    "statement": "exports.statement",
    "sweep": "studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedmental' has no attribute {name!r}")
    return getattr(import_module(f"fedmental.{_MODULES[name]}"), name)
