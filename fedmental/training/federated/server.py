"""The server's side of a federated run.

Each user is a client, as in the FedMental paper, section 3.4.2.
"""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.apply_func import apply_to_collection

from fedmental.errors import InputError, TrainingError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.planning import node_count, planned_rounds, unnoised_secure_sum
from fedmental.training.epochs import Session, run_steps
from fedmental.training.federated.grids import run_in_process, serving_rounds
from fedmental.training.federated.nodes import Worker, make_client_app
from fedmental.training.federated.on_ray import run_on_ray
from fedmental.training.federated.own_weights import Own, own_in, staying_names
from fedmental.training.federated.rule_client import CLIENT_STATES, ClientStates
from fedmental.training.monitor import Monitor, Row
from fedmental.training.state import get_weights, set_weights
from fedmental.training.task import FitResult, RemoteClients, Runtime, Task
from fedmental.training.trainers import hushed
from lightning_modules.traits import traits_of
from strategies import FedAvg, FixedSizeSampler, PrivacyPlan, Randomness, RoundFailed
from strategies.fedavg import check_sealed
from strategies.robust import ROBUST

log = logging.getLogger(__name__)


class Federation:
    """Runs a strategy's rounds on a runtime, and keeps the global weights in the task's model.

    Building one raises InputError for a bad config. Nodes train a model of their own.
    """

    def __init__(
        self, task: Task, strategy: FedAvg, plan: PrivacyPlan | None, runtime: Runtime | None
    ) -> None:
        self._task = task
        self._clients = task.train
        self._strategy = strategy
        self._rounds = planned_rounds(task.config, strategy)
        self._prepare(plan)
        self._paid_rounds: int | None = None
        self._own: dict[str, Own] = {}
        self._best_own = self._own
        self._runtime = runtime or self._own_runtime()

    def check_sites(self) -> None:
        """Ask remote sites, once, whether they would serve all the planned rounds."""
        if isinstance(self._clients, RemoteClients) and self._paid_rounds is None:
            self._paid_rounds = self._clients.check(self._strategy, self._rounds)

    def run(self, session: Session) -> FitResult:
        """Run the rounds that are left. Raises TrainingError if one fails."""
        strategy = self._strategy
        resumed = session.resumed
        if resumed:
            state = resumed["strategy"]
            strategy.load_state_dict(apply_to_collection(state, torch.Tensor, torch.Tensor.numpy))
            self._best_own = resumed.get("own", {})
        folder = session.folder / CLIENT_STATES
        states = ClientStates(folder)
        states.forget_after(strategy.rounds_done)
        states.check()
        strategy.run_facts |= {"rounds": self._rounds, "run": str(folder)}
        if strategy.secure_sum and self._task.config.privacy.epsilon is None:
            strategy.run_facts["masks_loss"] = True
        self._finished = (
            bool(resumed and resumed["stopped"]) or strategy.rounds_done == self._rounds
        )
        try:
            with hushed("flwr", logging.CRITICAL):
                if not self._finished:
                    self.check_sites()
                    self._runtime(serving_rounds(strategy, partial(self._serve, session)))
        except RoundFailed as error:
            raise TrainingError(str(error)) from error
        if not self._finished:
            raise TrainingError(f"Flower's runtime ended after {strategy.rounds_done} rounds.")
        self._set_own(self._best_own)
        return FitResult(
            strategy.plan,
            strategy.client_updates,
            strategy.failed_updates,
            strategy.bytes_up,
            strategy.bytes_down,
        )

    def _serve(self, session: Session, run_round: Callable[[], None]) -> None:
        """Run rounds until they are done or the monitor stops them."""
        strategy = self._strategy
        model = self._task.model
        set_weights(model, strategy.weights)

        def step() -> None:
            before = strategy.rounds_done
            if session.callbacks:  # One may have changed the global weights.
                strategy.weights = get_weights(model)
            if session.monitor and not traits_of(model).ignores_validation_scores:
                strategy.run_facts["validated"] = _history(session.monitor.rows)
            if self._is_lost(before + 1):
                log.warning("Round %d was paid for and lost, so it counts as zero.", before + 1)
                strategy.skip_round()
            else:
                run_round()
            if strategy.rounds_done == before:
                raise RoundFailed(
                    f"Round {before + 1}: the strategy chose no client, or no weights."
                )
            set_weights(model, strategy.weights)
            self._gather_own_weights(ClientStates(session.folder / CLIENT_STATES))

        run_steps(session, self._rounds, step, self._facts, partial(self._state, session.monitor))
        self._finished = True

    def _is_lost(self, number: int) -> bool:
        """Return whether to skip a round that sites paid for before a crash.

        Sites send an unmasked reply again for nothing, but would charge for a masked one.
        """
        is_paid = number <= (self._paid_rounds or 0)
        return is_paid and can_skip(self._strategy, number)

    def _facts(self) -> Row:
        """Return the round's own columns of `metrics.csv`."""
        strategy = self._strategy
        plan = strategy.plan
        facts = {"users_seen": float(strategy.seen.mean()), "bytes_up": strategy.bytes_up}
        if plan and plan.randomness.seed is None:  # These give away realised cohort sizes.
            facts = {}
        if plan:
            return facts | {"epsilon": strategy.ledger.epsilon(plan.delta)}
        return facts if self._task.config.privacy.epsilon else strategy.logged | facts

    def _state(self, monitor: Monitor | None) -> dict[str, Any]:
        """Return the strategy's state as tensors, which load with `weights_only`."""
        strategy = apply_to_collection(self._strategy.state_dict(), np.ndarray, torch.tensor)
        strategy = apply_to_collection(strategy, np.number, lambda number: number.item())
        if monitor and monitor.best_step == monitor.steps:
            self._best_own = self._own
        return {"strategy": strategy, "own": self._best_own}

    def _gather_own_weights(self, states: ClientStates) -> None:
        """Fetch what stays with each client, for a simulation to score their own models.

        Where that is only BatchNorm's statistics, the joint model gets their mean instead.
        """
        clients, config, done = self._clients, self._task.config, self._strategy.rounds_done
        are_sites = mechanism_of(config).sites_train_batches
        if isinstance(clients, RemoteClients) or not (are_sites or done == 1):
            return
        asked = states.clients()[: None if are_sites else 1]
        own = {at: found for at in asked if (found := own_in(states.load(at, done + 1)))}
        model = self._task.model
        buffers = dict(model.named_buffers())
        if (
            any(one.keys() - buffers.keys() for one in own.values())
            or config.federation.local_weights
        ):
            if not are_sites:
                raise InputError(
                    "The client rule keeps own weights, but these clients have no test people to "
                    "score them on. Give --sites.as_clients true, and no epsilon."
                )
            self._set_own({clients.rows[clients.rows_of(at)[0]].site: own[at] for at in own})
        by_examples = config.federation.weighting == "examples"
        shares = [clients.sizes[at] if by_examples else 1 for at in own]
        for name in buffers.keys() & next(iter(own.values()), {}).keys():
            mean = np.average([one[name] for one in own.values()], 0, shares)
            buffers[name].copy_(torch.as_tensor(mean))

    def _set_own(self, own: dict[str, Own]) -> None:
        self._own = own
        vars(self._task)["own_weights"] = own

    def _own_runtime(self) -> Runtime:
        """Return the runtime that the config asks for: sites, Ray or this process."""
        config = self._task.config
        clients = self._clients
        if isinstance(clients, RemoteClients):
            return clients.runtime
        apart = self._strategy.needs_a_node_per_client
        nodes = len(clients) if apart else node_count(config, len(clients))
        if config.sites.as_clients:
            nodes = node_count(config, len(clients))
        if config.federation.runtime == "ray":
            return partial(run_on_ray, task=self._task, nodes=nodes)
        worker = Worker(config, clients, self._task.build_model())
        return partial(run_in_process, client_app=make_client_app(lambda _: worker), nodes=nodes)

    def _prepare(self, plan: PrivacyPlan | None) -> None:
        """Give the strategy its first weights, and its sampler or privacy plan."""
        config = self._task.config
        clients = self._clients
        strategy = self._strategy
        sizes = [1] * len(clients) if isinstance(clients, RemoteClients) else clients.sizes
        unnoised = config.aggregation.secure and not plan
        sampler = FixedSizeSampler(
            len(clients), config.federation.fraction, Randomness(config.seed)
        )
        staying_names(self._task.model, config)  # It refuses a name that the model lacks.
        is_apart = mechanism_of(config).sites_train_batches and not isinstance(
            clients, RemoteClients
        )
        if config.federation.local_weights and not is_apart:
            raise InputError(
                "--federation.local_weights: needs simulated sites that train the model. "
                "Leave it out, or give --sites.model personal instead."
            )
        if config.aggregation.robust != "none":
            strategy.robust = ROBUST[config.aggregation.robust]
        try:
            strategy.prepare(
                get_weights(self._task.model),
                plan or sampler,
                weigh_by_examples=config.federation.weighting == "examples",
                max_failed_share=config.federation.max_failed_share,
                secure_sum=unnoised_secure_sum(config, sizes) if unnoised else None,
            )
            if plan:  # A subclass's own `prepare` may have left these out.
                check_sealed(strategy)
                if getattr(strategy, "plan", None) is not plan:
                    raise ValueError("its `prepare` must hand the privacy plan to FedAvg's")
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{config.strategy.class_path}: {error}.") from error
        if isinstance(clients, RemoteClients):
            strategy.roster = clients.roster


def can_skip(strategy: FedAvg, number: int) -> bool:
    """Return whether a masked private round that was lost can count as zero."""
    # With no round stored, a resumed run has drawn its plan again.
    is_masked = bool(strategy.plan and strategy.secure_sum)
    return is_masked and strategy.rounds_done > 0 and strategy.can_skip(number)


def _history(rows: list[Row]) -> str:
    """Return each metric's values so far as JSON, for a client's plateau scheduler."""
    names = dict.fromkeys(name for row in rows for name in row)
    return json.dumps({name: [row[name] for row in rows if name in row] for name in names})
