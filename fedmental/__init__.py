"""What it costs to protect mental health data, and what that protects.

The names in `__all__` are the public interface; sub-packages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedmental.errors import InputError, TrainingError
from fedmental.system.offline import switch_off_telemetry

switch_off_telemetry()

if TYPE_CHECKING:
    from fedmental.data.inspection import inspect
    from fedmental.data.readers import Reader
    from fedmental.features.featurisers import Featuriser
    from fedmental.privacy.mechanism import Mechanism
    from fedmental.privacy.noised_updates import NoisedUpdates
    from fedmental.runs.run import run
    from fedmental.system.ray_home import offline_ray
    from fedmental.tools.analysing import describe, regress
    from fedmental.tools.auditing.audit import audit
    from fedmental.tools.declaring import declare
    from fedmental.tools.deployment.coordinator.coordinate import coordinate
    from fedmental.tools.deployment.credentials import deploy
    from fedmental.tools.deployment.site.budget import spent
    from fedmental.tools.deployment.site.join import join
    from fedmental.tools.drafting.schema import schema
    from fedmental.tools.example_files import examples
    from fedmental.tools.explaining.explain import explain
    from fedmental.tools.exports.export import export
    from fedmental.tools.exports.statement import statement
    from fedmental.tools.inference.evaluate import evaluate
    from fedmental.tools.inference.predict import predict
    from fedmental.tools.inference.recalibrate import recalibrate
    from fedmental.tools.reports.page import report
    from fedmental.tools.studies.demo import demo
    from fedmental.tools.studies.sweep import sweep
    from fedmental.tools.tiny_llama import save_tiny_llama
    from fedmental.training.data_module import datamodule
    from fedmental.training.lightning_client import LightningClient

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
    "LightningClient": "training.lightning_client",
    "audit": "tools.auditing.audit",
    "coordinate": "tools.deployment.coordinator.coordinate",
    "datamodule": "training.data_module",
    "declare": "tools.declaring",
    "demo": "tools.studies.demo",
    "deploy": "tools.deployment.credentials",
    "describe": "tools.analysing",
    "regress": "tools.analysing",
    "evaluate": "tools.inference.evaluate",
    "examples": "tools.example_files",
    "explain": "tools.explaining.explain",
    "export": "tools.exports.export",
    "inspect": "data.inspection",
    "join": "tools.deployment.site.join",
    "offline_ray": "system.ray_home",
    "predict": "tools.inference.predict",
    "recalibrate": "tools.inference.recalibrate",
    "report": "tools.reports.page",
    "run": "runs.run",
    "save_tiny_llama": "tools.tiny_llama",
    "schema": "tools.drafting.schema",
    "spent": "tools.deployment.site.budget",
    "statement": "tools.exports.statement",
    "sweep": "tools.studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedmental' has no attribute {name!r}")
    return getattr(import_module(f"fedmental.{_MODULES[name]}"), name)
