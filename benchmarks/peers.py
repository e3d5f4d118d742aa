"""One round of FedAvg by other libraries, with a batch a user. Each gives weights and seconds."""

import logging
import time
from collections.abc import Callable
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device

from benchmarks.measuring import timed
from fedmental.system.ray_home import offline_ray
from fedmental.training.state import get_weights, set_weights
from fedmental.training.trainers import hushed

Result = tuple[list[Any], float]
Build = Callable[[], Any]
"""Makes the model, always with the same first weights."""


def stock_flower(build: Build, batches: list[Any], epochs: int, device: str = "cpu") -> Result:
    """A node a user and a new Trainer for each fit, on Ray. Start-up is not timed."""
    import flwr
    import lightning
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

    class User(flwr.client.NumPyClient):
        def __init__(self, context: Any) -> None:
            self.batches: Any = [batches[int(context.node_config["partition-id"])]]

        def fit(self, parameters: Any, config: Any) -> Any:
            set_weights(model := build(), parameters)
            quiet: Any = {"logger": False, "enable_checkpointing": False}
            quiet |= {"enable_progress_bar": False, "enable_model_summary": False}
            trainer = lightning.Trainer(
                accelerator=device, devices=1, max_epochs=epochs, limit_val_batches=0, **quiet
            )
            trainer.fit(model, torch.utils.data.DataLoader(self.batches, None))
            return get_weights(model), 1, {}

    found: list[Any] = []

    class Timed(flwr.server.strategy.FedAvg):
        def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
            self.started = time.perf_counter()
            asked = super().configure_fit(server_round, parameters, client_manager)
            return asked[:8] if server_round == 1 else asked

        def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
            if server_round == 1:  # It only warms the workers up.
                return None, {}
            mean: Any = super().aggregate_fit(server_round, results, failures)
            found.extend([parameters_to_ndarrays(mean[0]), time.perf_counter() - self.started])
            return mean

    strategy = Timed(
        fraction_evaluate=0,
        min_available_clients=len(batches),
        min_fit_clients=len(batches),
        initial_parameters=ndarrays_to_parameters(get_weights(build())),
    )
    server = flwr.server.ServerAppComponents(strategy=strategy, config=flwr.server.ServerConfig(2))
    start: Any = {"address": "local", "log_to_driver": False, "num_cpus": torch.get_num_threads()}
    each = {"num_cpus": 1, "num_gpus": int(device != "cpu")}
    with offline_ray(), hushed("flwr", logging.ERROR):
        flwr.simulation.run_simulation(
            flwr.server.ServerApp(server_fn=lambda context: server),
            flwr.client.ClientApp(client_fn=lambda context: User(context).to_client()),
            len(batches),
            backend_config={"init_args": start, "client_resources": each},
        )
    return found[0], found[1]


def pfl_research(build: Build, batches: list[Any], epochs: int, device: str = "cpu") -> Result:
    """Its first round also evaluates each user, so that one is a warm-up that moves nothing."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    ours = build().to(device)
    local = ours.configure_optimizers()
    batches = move_data_to_device(batches, torch.device(device))
    # pfl's data is tensors, so each user's holds the number of their batch.
    plain: Any = torch.nn.ModuleList([ours])
    plain.loss = lambda user: ours.training_step(batches[int(user)], 0)
    plain.metrics = lambda user: {}
    model = PyTorchModel(plain, type(local), torch.optim.SGD(plain.parameters(), 1.0))
    users = FederatedDataset(
        lambda user: Dataset([torch.tensor([user])], user_id=str(user)),
        get_user_sampler("minimize_reuse", list(range(len(batches)))),
    )
    algorithm, backend = FederatedAveraging(), SimulatedBackend(users, None)

    def until(rounds: int, rate: float) -> None:
        plan = NNAlgorithmParams(rounds, 10**6, len(batches), None)
        steps = NNTrainHyperParams(None, epochs if rate else 1, rate)
        algorithm.run(
            plan, backend, model, steps, NNEvalHyperParams(None), send_metrics_to_platform=False
        )

    until(1, 0.0)
    _, seconds = timed(until, 2, local.defaults["lr"])
    return get_weights(ours), seconds
