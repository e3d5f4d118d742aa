"""The engine behind `flwr run`. Flower's public way to call it from Python is deprecated."""

import time
from contextlib import AbstractContextManager

import ray
from flwr.server.superlink.fleet.vce.backend import raybackend
from flwr.simulation.ray_transport.ray_actor import BasicActorPool
from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.telemetry import EventType

from fedmental.system.patching import overriding


class _StoppingPool(BasicActorPool):
    """Flower ends only idle actors, and a thread that waits for a busy one would never end."""

    def terminate_all_actors(self) -> None:
        while busy := list(self._future_to_actor.values()):
            for actor in busy:
                ray.kill(actor)  # type: ignore[arg-type]  # Flower types its handles as actors.
            time.sleep(0.1)
        super().terminate_all_actors()
        self.pool.clear()  # A late call to an actor would start Ray again.


def stopping_busy_actors() -> AbstractContextManager[None]:
    """Let the engine stop while a client trains, as after Ctrl-C."""
    return overriding(raybackend, BasicActorPool=_StoppingPool)
