"""The server's side of a federated run."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import Context
from flwr.common import NDArrays
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import Grid
from lightning import LightningModule
from torch.utils._pytree import tree_map_only

from fedmental.config.settings import Config
from fedmental.errors import InputError, TrainingError
from fedmental.features.examples import Clients
from fedmental.flower.in_process import ServerMain, run_in_process
from fedmental.flower.secure_aggregation import SecureRound
from fedmental.privacy.planning import node_count, planned_rounds, unnoised_secure_sum
from fedmental.training.federated.nodes import Worker, make_client_app
from fedmental.training.federated.on_ray import run_on_ray
from fedmental.training.monitor import Monitor
from fedmental.training.outcome import Outcome
from fedmental.training.state import get_weights, set_weights
from fedmental.training.trainers import hushed
from strategies import FedAvg, FixedSizeSampler, PrivacyPlan, Randomness, RoundFailed
from strategies.fedavg import check_sealed

Runtime = Callable[[ServerMain], None]


def federated_training(
    model: LightningModule,
    build_model: Callable[[], LightningModule],
    clients: Clients,
    config: Config,
    strategy: FedAvg,
    plan: PrivacyPlan | None,
    runtime: Runtime | None,
) -> Callable[[Monitor], Outcome]:
    """Builds now whatever might refuse the config. Nodes train a model of their own."""
    nodes = node_count(config, len(clients))
    if runtime is None and config.federation.runtime == "ray":
        runtime = partial(run_on_ray, config=config, nodes=nodes)
    elif runtime is None:
        worker = Worker(config, clients, build_model())
        runtime = partial(run_in_process, client_app=make_client_app(lambda _: worker), nodes=nodes)
    rounds = planned_rounds(config, strategy)
    prepare(strategy, model, clients, config, plan)

    def server_main(grid: Grid, context: Context) -> None:
        secure = strategy.secure_sum
        workflow = DefaultWorkflow(SecureRound(strategy, secure.quorum) if secure else None)
        workflow(
            grid, LegacyContext(context, ServerConfig(rounds - strategy.rounds_done), strategy)
        )

    def train(monitor: Monitor) -> Outcome:
        def validate(number: int, weights: NDArrays) -> bool:
            set_weights(model, weights)
            effort = {
                "users_seen": float(strategy.seen.mean()),
                "bytes_up": strategy.client_updates * sum(array.nbytes for array in weights),
            }
            if plan and plan.randomness.seed is None:  # These give away realised cohort sizes.
                effort = {}
            epsilon = strategy.ledger.epsilon(plan.delta) if plan else None
            return monitor.observe(number, epsilon, lambda: _stored(strategy), **effort)

        strategy.after_round = validate
        if resumed := monitor.resumed:
            strategy.load_state_dict(tree_map_only(torch.Tensor, torch.Tensor.numpy, resumed))
            strategy.finished = resumed["stopped"] or strategy.rounds_done == rounds
        try:
            with hushed("flwr", logging.CRITICAL):
                if not strategy.finished:
                    runtime(server_main)
        except RoundFailed as error:
            raise TrainingError(str(error)) from error
        if not strategy.finished and strategy.rounds_done < rounds:
            raise TrainingError(f"Flower's runtime ended after {strategy.rounds_done} rounds.")
        return Outcome(strategy.ledger, strategy.client_updates, strategy.failed_updates)

    return train


def _stored(strategy: FedAvg) -> dict[str, Any]:
    """In tensors, which load with `weights_only`."""
    return tree_map_only(np.ndarray, torch.tensor, strategy.state_dict())


def prepare(
    strategy: FedAvg,
    model: LightningModule,
    clients: Clients,
    config: Config,
    plan: PrivacyPlan | None,
) -> None:
    federation, unnoised = config.federation, config.aggregation.secure and not plan
    try:
        strategy.prepare(
            get_weights(model),
            plan or FixedSizeSampler(len(clients), federation.fraction, Randomness(config.seed)),
            weigh_by_examples=federation.weighting == "examples",
            max_failed_share=federation.max_failed_share,
            secure_sum=unnoised_secure_sum(config, clients.sizes) if unnoised else None,
        )
        if plan:  # A subclass's own `prepare` may have left these out.
            check_sealed(strategy)
            if getattr(strategy, "plan", None) is not plan:
                raise ValueError("its `prepare` must hand the privacy plan to FedAvg's")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{config.strategy.class_path}: {error}.") from error
