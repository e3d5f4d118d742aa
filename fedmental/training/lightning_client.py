"""A Flower `NumPyClient` around any LightningModule, for a Flower app of your own.

With Flower's own strategies it sends its weights, loss and size. With those of `strategies` it
sends its update, which is clipped, and noised under local trust, if the strategy has a privacy
plan. The unit of that privacy is the whole client. `reply` serves Flower's Message API with the
same `fit` and `evaluate`.
"""

import copy
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import Scalar
from flwr.serverapp import Grid
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.model_helpers import is_overridden

from fedmental.errors import InputError
from fedmental.system.patching import overriding
from fedmental.training.federated.gradient_terms import GradientTerms
from fedmental.training.plugins import as_callbacks
from fedmental.training.trainers import TrainLoss, numbers, plain_trainer, quiet_lightning
from strategies import Instructions, Randomness, UpdateSum
from strategies.clipping import clip
from strategies.message_api import (
    EXAMPLES,
    INSTRUCTIONS,
    PROPERTIES,
    floats_in,
    named_arrays,
    update_content,
)
from strategies.messages import FIRST_USER, USER_COUNT
from strategies.weights import NDArrays, flatten

Metrics = dict[str, Scalar]

_LOSS_NAMES = ("validation_loss", "val_loss", "val/loss", "test_loss", "test/loss", "loss")


class LightningClient(NumPyClient):
    """Trains with a new Trainer, and so a fresh optimiser, in every round.

    Trainable weights and stored buffers travel, in the order of `names`. Frozen weights stay.

    Args:
        model: Any LightningModule.
        train_loader: This client's training data.
        val_loader: The data that `evaluate` scores.
        local_epochs: Passes in a round, unless the server's config has `local_epochs`.
        number: This client's place among all, from 0, so that our strategies' cohorts repeat.
        trainer_options: For the Trainer, such as `accelerator` or `gradient_clip_val`.
    """

    def __init__(
        self,
        model: LightningModule,
        train_loader: Any,
        val_loader: Any = None,
        local_epochs: int = 1,
        *,
        number: int | None = None,
        **trainer_options: Any,
    ) -> None:
        if "max_epochs" in trainer_options:
            raise InputError("LightningClient: give local_epochs in place of max_epochs.")
        self.model = model
        self.train_loader = train_loader
        self.val_loader = val_loader
        self.local_epochs = local_epochs
        self.trainer_options = trainer_options
        self.names = _travelling_names(model)
        self.number = number

    @staticmethod
    def app(
        client_fn: Callable[[Context], "LightningClient"], mods: Sequence[Any] = ()
    ) -> ClientApp:
        """Return a ClientApp for any strategy: of `flwr.serverapp`, `flwr.server` or ours."""

        def serve(message: Message, context: Context, legacy: Callable[..., Message]) -> Message:
            if any(key.endswith("ins.config") for key in message.content):
                return legacy(message, context)
            return client_fn(context).reply(message)

        return ClientApp(lambda context: client_fn(context).to_client(), [*mods, serve])

    def reply(self, message: Message) -> Message:
        """Answer a train or evaluate message, in a handler of a ClientApp.

        Its arrays are a `state_dict`, or those of `get_parameters`, and go back under their keys.
        """
        content, kind = message.content, message.metadata.message_type.partition(".")[0]
        if kind == "query":
            properties = ConfigRecord({**self.get_properties({})})
            return Message(RecordDict({PROPERTIES: properties}), reply_to=message)
        if len(content.array_records) != 1:
            raise InputError(
                f"LightningClient: got {len(content.array_records)} ArrayRecords, and reads one. "
                "Write a handler of your own around `fit`."
            )
        ((key, record),) = content.array_records.items()
        records = sorted(content.config_records.items(), key=lambda pair: pair[0] == INSTRUCTIONS)
        config: Any = {name: value for _, own in records for name, value in own.items()}
        sent, answer = record.to_numpy_ndarrays(), RecordDict()
        with overriding(self, names=self._names_of(list(record))):
            if kind == "evaluate":
                loss, examples, metrics = self.evaluate(sent, config)
                metrics = {"loss": loss} | metrics
            elif INSTRUCTIONS in content:
                return Message(update_content(*self.fit(sent, config)), reply_to=message)
            else:
                trained, examples, metrics = self.fit(sent, config)
                answer[key] = named_arrays(record, trained)
        logged: Any = metrics | {EXAMPLES: examples}
        answer["metrics"] = MetricRecord(logged)
        return Message(answer, reply_to=message)

    def _names_of(self, keys: list[str]) -> list[str]:
        """Return the tensors that a record's keys stand for. Numbers follow `names`."""
        if keys == [str(at) for at in range(len(keys))] and keys != self.names:
            return self.names
        unknown, missing = set(keys) - set(self.model.state_dict()), set(self.names) - set(keys)
        if unknown or missing:
            fault = f"the model has no {min(unknown)}" if unknown else f"got no {min(missing)}"
            raise InputError(
                f"LightningClient: {fault}. Start the server from ArrayRecord(model.state_dict()), "
                "of the same model."
            )
        return keys

    def get_properties(self, config: Metrics) -> Metrics:
        """Tell our strategies which of their users this client is, if it has a `number`."""
        return {} if self.number is None else {FIRST_USER: self.number, USER_COUNT: 1}

    def get_parameters(self, config: Metrics | None = None) -> NDArrays:
        """Return a copy of the tensors that travel, in the order of `names`."""
        state = self.model.state_dict()
        return [_as_array(state[name]) for name in self.names]

    @torch.no_grad()
    def set_parameters(self, parameters: NDArrays) -> None:
        """Load the server's arrays into the model. Each tensor keeps its type."""
        state = self.model.state_dict()
        if len(parameters) != len(self.names):
            raise InputError(
                f"LightningClient: got {len(parameters)} arrays, and the model has "
                f"{len(self.names)}. Start the server from a client's get_parameters()."
            )
        for name, array in zip(self.names, parameters, strict=True):
            if np.shape(array) != state[name].shape:
                raise InputError(
                    f"LightningClient: {name} has the shape {tuple(state[name].shape)}, but got "
                    f"{np.shape(array)}. Build the same model at the server and every client."
                )
        for name, array in zip(self.names, parameters, strict=True):
            value = torch.from_numpy(np.array(array))
            if value.is_floating_point() and not state[name].is_floating_point():
                value = value.round()  # A mean of threes can be 2.9999.
            state[name].copy_(value)

    def fit(self, parameters: NDArrays, config: Metrics) -> tuple[NDArrays, int, Metrics]:
        """Train, and return the new weights, the number of examples and the metrics.

        The metrics include the round's mean `train_loss`. One of our strategies gets the update in
        place of the weights.
        """
        if isinstance(config.get("users"), bytes):
            asked = Instructions.from_config(config)
            return self._update(parameters, config, asked).to_reply(asked)
        return self._train(parameters, config)

    def _update(self, parameters: NDArrays, config: Metrics, asked: Instructions) -> UpdateSum:
        """Answer one of our strategies. A private round tells it no loss and no size."""
        if asked.client_rule or asked.scale:
            raise InputError(
                "LightningClient: serves no client rule and no secure aggregation. Use FedAvg, "
                "FedProx or FedOpt with central or local trust, or use fedmental.run."
            )
        start = flatten(floats_in(parameters))
        if not asked.users:  # Nobody was drawn, and the server's noise is all there is.
            return UpdateSum(np.zeros(len(start)), 0)
        trained, examples, metrics = self._train(parameters, config)
        moved = [new for new, old in zip(trained, parameters, strict=True) if floats_in([old])]
        update = flatten(moved) - start
        if asked.clip_norm is None:
            weight = examples if asked.weigh_by_examples else 1
            logged = {name: float(value) for name, value in metrics.items()}
            return UpdateSum(weight * update, weight, logged=logged)
        total = clip(update, asked.clip_norm)
        # Secret, since a server that knew the seed could subtract it.
        return UpdateSum(asked.noised(total, Randomness(None)), 1)

    @quiet_lightning()
    def _train(self, parameters: NDArrays, config: Metrics) -> tuple[NDArrays, int, Metrics]:
        # The Message API's strategies write `proximal-mu`.
        config = {name.replace("-", "_"): value for name, value in config.items()}
        epochs = int(config.get("local_epochs", self.local_epochs))
        if epochs < 1:
            raise InputError(f"LightningClient: local_epochs is {epochs}. Give 1 or more.")
        self.set_parameters(parameters)
        self.model.zero_grad()
        count, loss = _ExampleCount(), TrainLoss(extract_batch_size)
        terms = GradientTerms(float(config.get("proximal_mu", 0)))
        trainer = self._trainer([count, loss, terms], max_epochs=epochs, limit_val_batches=0)
        trainer.fit(self.model, self.train_loader, self.val_loader)
        metrics: Metrics = {**numbers(trainer.callback_metrics), **loss.take()}
        return self.get_parameters(), _size(self.train_loader) or count.examples, metrics

    def _trainer(self, callbacks: list[Callback], **defaults: Any) -> Trainer:
        options = defaults | self.trainer_options
        given = as_callbacks(options.pop("callbacks", None) or [])
        return plain_trainer([*callbacks, *given], **options)

    @quiet_lightning()
    def evaluate(self, parameters: NDArrays, config: Metrics) -> tuple[float, int, Metrics]:
        """Score `val_loader`, and return the loss, its examples and what was logged.

        It runs `validation_step`, or `test_step` in a module that has only that.
        """
        if self.val_loader is None:
            raise InputError(
                "LightningClient: has no data to evaluate on. Give it a val_loader, or give the "
                "strategy fraction_evaluate=0."
            )
        self.set_parameters(parameters)
        count = _ExampleCount()
        trainer = self._trainer([count])
        score = trainer.validate if is_overridden("validation_step", self.model) else trainer.test
        score(self.model, self.val_loader, verbose=False)
        metrics: Metrics = {**numbers(trainer.callback_metrics)}
        for name in _LOSS_NAMES:
            if name in metrics:
                return float(metrics[name]), count.examples, metrics
        raise InputError(
            f"{type(self.model).__name__}: logs no loss for Flower. Log `validation_loss` in its "
            "validation_step."
        )


def local_grid(clients: Sequence[LightningClient] | ClientApp, nodes: int | None = None) -> Grid:
    """Return a Flower grid for a strategy's `start`, whose nodes run in this process, in turn.

    `clients` is a LightningClient for each node, or a ClientApp for `nodes` of them. A client's
    exception is raised, where Flower would log it and go on.
    """
    from fedmental.training.federated.grids import InProcessGrid

    if isinstance(clients, ClientApp):
        app = clients
    else:
        app = LightningClient.app(lambda own: clients[int(own.node_config["partition-id"])])
        nodes = len(clients) if nodes in (None, len(clients)) else None
    if not nodes:
        raise InputError("local_grid: give a list of clients alone, or a ClientApp and `nodes`.")

    def deliver(message: Message, context: Context) -> Message:
        message.content = copy.deepcopy(message.content)  # Nodes share it, and mods change it.
        return app(message, context)

    return InProcessGrid(deliver, nodes, raises=True)


class _ExampleCount(Callback):
    """Counts the examples of one pass."""

    examples = 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.current_epoch == 0:
            self.examples += extract_batch_size(batch)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *indices: int, **named: int
    ) -> None:
        if trainer.state.fn != "fit":
            self.examples += extract_batch_size(batch)

    on_test_batch_start = on_validation_batch_start


def _travelling_names(model: LightningModule) -> list[str]:
    """A tied weight travels once, under its first name."""
    names: dict[int, str] = {}
    for name, value in model.state_dict(keep_vars=True).items():
        is_frozen = isinstance(value, torch.nn.Parameter) and not value.requires_grad
        if isinstance(value, torch.Tensor) and not is_frozen:
            names.setdefault(id(value), name)
    return list(names.values())


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type.
        tensor = tensor.float()
    return tensor.detach().cpu().numpy().copy()


def _size(loader: Any) -> int | None:
    """The examples that a loader draws from, where it can tell."""
    sampler = getattr(loader, "sampler", None)
    if getattr(loader, "batch_size", None) and isinstance(sampler, Sized):
        return len(sampler)
    return None
