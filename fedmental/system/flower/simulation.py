"""The engine behind `flwr run`. Flower's public way to call it from Python is deprecated."""

from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.telemetry import EventType
