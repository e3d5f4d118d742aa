"""Keep the libraries underneath from contacting anyone.

They read these variables as they are imported, so the package sets them first.
"""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A cluster that is started by hand reports even that statistics are off, unless it cannot.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Otherwise Ray finds its address by a route to a public host, and listens off loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # On CUDA, transformers would fetch and run native code from the Hub.
    "USE_HUB_KERNELS": "0",
    # For a model with only `.bin` weights, it would ask a hosted service to convert them.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}


def switch_off_telemetry() -> None:
    """Set the variables that turn telemetry off, except any that the user has set."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
