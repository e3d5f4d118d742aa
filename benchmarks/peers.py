"""One round of FedAvg on a linear head by other libraries. Each gives weights and seconds."""

import logging
import os
import time
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import timed
from fedmental.system.ray_home import offline_ray
from fedmental.training.state import get_weights, set_weights
from fedmental.training.trainers import hushed
from lightning_modules import LinearClassifier

RATE = 0.05
Result = tuple[list[Any], float]


def stock_flower(inputs: Any, labels: Any, optimizer: Any, epochs: int) -> Result:
    """A node a user and a new Trainer for each fit, on Ray. Start-up is not timed."""
    import flwr
    import lightning
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

    def head() -> LinearClassifier:
        return LinearClassifier(inputs.shape[1], 2, RATE, optimizer)

    class User(flwr.client.NumPyClient):
        def __init__(self, context: Any) -> None:
            self.rows = [int(context.node_config["partition-id"])]

        def fit(self, parameters: Any, config: Any) -> Any:
            set_weights(model := head(), parameters)
            own = torch.utils.data.TensorDataset(inputs[self.rows], labels[self.rows])
            quiet: Any = {"logger": False, "enable_checkpointing": False}
            quiet |= {"enable_progress_bar": False, "enable_model_summary": False}
            trainer = lightning.Trainer(
                accelerator="cpu", max_epochs=epochs, limit_val_batches=0, **quiet
            )
            trainer.fit(model, torch.utils.data.DataLoader(own))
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
        min_available_clients=len(labels),
        min_fit_clients=len(labels),
        initial_parameters=ndarrays_to_parameters(get_weights(head())),
    )
    server = flwr.server.ServerAppComponents(strategy=strategy, config=flwr.server.ServerConfig(2))
    start: Any = {"address": "local", "log_to_driver": False, "num_cpus": os.cpu_count()}
    with offline_ray(), hushed("flwr", logging.ERROR):
        flwr.simulation.run_simulation(
            flwr.server.ServerApp(server_fn=lambda context: server),
            flwr.client.ClientApp(client_fn=lambda context: User(context).to_client()),
            len(labels),
            backend_config={"init_args": start, "client_resources": {"num_cpus": 1}},
        )
    return found[0], found[1]


def pfl_research(inputs: Any, labels: Any, optimizer: Any, epochs: int) -> Result:
    """Its first round also evaluates each user, so that one is a warm-up that moves nothing."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    head: Any = torch.nn.Linear(inputs.shape[1], 2)
    head.loss = lambda x, y: torch.nn.functional.cross_entropy(head(x), y.long())
    head.metrics = lambda x, y: {}
    for weight in head.parameters():
        torch.nn.init.zeros_(weight)
    local = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer]
    model = PyTorchModel(head, local, torch.optim.SGD(head.parameters(), 1.0))
    users = FederatedDataset(
        lambda user: Dataset([inputs[user : user + 1], labels[user : user + 1]], user_id=str(user)),
        get_user_sampler("minimize_reuse", list(range(len(labels)))),
    )
    algorithm, backend = FederatedAveraging(), SimulatedBackend(users, None)

    def until(rounds: int, rate: float) -> None:
        plan = NNAlgorithmParams(rounds, 10**6, len(labels), None)
        steps = NNTrainHyperParams(None, epochs if rate else 1, rate)
        algorithm.run(
            plan, backend, model, steps, NNEvalHyperParams(None), send_metrics_to_platform=False
        )

    until(1, 0.0)
    _, seconds = timed(until, 2, RATE)
    return [np.array(weight.detach()) for weight in head.parameters()], seconds
