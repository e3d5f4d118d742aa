"""What it costs to protect mental health data, and what that protects.

The names in `__all__` are the public interface; sub-packages are internal.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedmental.errors import InputError as InputError
from fedmental.errors import TrainingError as TrainingError
from fedmental.system.offline import switch_off_telemetry

switch_off_telemetry()
# Lightning's own use of torch, which no user can mend.
warnings.filterwarnings("ignore", r".*LeafSpec", module="lightning")

if TYPE_CHECKING:
    from fedmental.data.inspection import inspect as inspect
    from fedmental.data.readers import Reader as Reader
    from fedmental.features.featurisers import Featuriser as Featuriser
    from fedmental.privacy.mechanism import Mechanism as Mechanism
    from fedmental.privacy.noised_updates import NoisedUpdates as NoisedUpdates
    from fedmental.runs.run import run as run
    from fedmental.system.ray_home import offline_ray as offline_ray
    from fedmental.tools.analysing import describe as describe
    from fedmental.tools.analysing import regress as regress
    from fedmental.tools.auditing.audit import audit as audit
    from fedmental.tools.declaring import declare as declare
    from fedmental.tools.deployment.coordinator.coordinate import coordinate as coordinate
    from fedmental.tools.deployment.credentials import deploy as deploy
    from fedmental.tools.deployment.site.budget import spent as spent
    from fedmental.tools.deployment.site.join import join as join
    from fedmental.tools.drafting.schema import schema as schema
    from fedmental.tools.example_files import examples as examples
    from fedmental.tools.explaining.explain import explain as explain
    from fedmental.tools.exports.export import export as export
    from fedmental.tools.exports.statement import statement as statement
    from fedmental.tools.inference.evaluate import evaluate as evaluate
    from fedmental.tools.inference.loading import load as load
    from fedmental.tools.inference.predict import predict as predict
    from fedmental.tools.inference.recalibrate import recalibrate as recalibrate
    from fedmental.tools.reports.page import report as report
    from fedmental.tools.studies.demo import demo as demo
    from fedmental.tools.studies.sweep import sweep as sweep
    from fedmental.tools.tiny_llama import save_tiny_llama as save_tiny_llama
    from fedmental.training.data_module import datamodule as datamodule
    from fedmental.training.lightning_client import LightningClient as LightningClient
    from fedmental.training.lightning_client import local_grid as local_grid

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
    "load": "tools.inference.loading",
    "local_grid": "training.lightning_client",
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
__all__ = sorted(["InputError", "TrainingError", *_MODULES])


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedmental' has no attribute {name!r}")
    return getattr(import_module(f"fedmental.{_MODULES[name]}"), name)
