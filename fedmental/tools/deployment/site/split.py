"""A site in split learning: it holds its survey and the client part, and never the trunk."""

import hashlib
import inspect
import itertools
import secrets
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx
import numpy as np
import torch

from fedmental.errors import InputError, TrainingError
from fedmental.features.surveys import survey_featuriser
from fedmental.metrics.answering import predict_outcomes
from fedmental.metrics.predictions import Predictions
from fedmental.privacy.activation_noise import protect
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.checkpoints import load_checked
from fedmental.runs.evaluation import constant_predictions, validation_constant
from fedmental.system.cache import replacing
from fedmental.system.hardware import autocast
from fedmental.tools.deployment.confusion_counts import packed_counts
from fedmental.tools.deployment.policy import Refused, Site, stored_spellings
from fedmental.tools.deployment.protocol import RunName
from fedmental.tools.deployment.site.budget import check_cap, once_each, record_exact, released
from fedmental.tools.deployment.site.ledger import EXACT_SCORES, NO_NOISE, read_ledger
from fedmental.tools.deployment.site.surveys import SiteSurvey, draw_charge, training_samples
from fedmental.tools.deployment.split_protocol import STEP_ROUTE, Greeting, as_message, weights_of
from fedmental.training.state import overwrite
from lightning_modules.boundary import Boundary, Message, pack, unpack
from lightning_modules.split_client import SplitClient, load_client, set_rate

_ATTEMPTS = 10


class Caller:
    """Numbers each message, and sends it until the server has answered."""

    def __init__(self, client: httpx.Client) -> None:
        self._client, self._start, self._steps = client, secrets.token_hex(8), itertools.count()

    def call(self, request: str, data: bytes) -> tuple[str, bytes]:
        """Send a request, and return the server's command and data."""
        headers, failures = {"request": request, "step": f"{self._start}.{next(self._steps)}"}, 0
        while True:
            try:
                reply = self._client.post(STEP_ROUTE, content=data, headers=headers)
            except httpx.TransportError as error:
                if (failures := failures + 1) == _ATTEMPTS:
                    raise TrainingError(
                        "The split server has gone. Join again when it is back."
                    ) from error
                time.sleep(1)
                continue
            if reply.is_error:
                raise TrainingError(f"The split server refused: {reply.text[:300]}")
            if reply.status_code == httpx.codes.OK:
                return reply.headers["command"], reply.content


class _Answerer(torch.nn.Module):
    def __init__(self, client: SplitClient, boundary: Boundary) -> None:
        super().__init__()
        self.client, self._boundary = client, boundary

    def generate(self, *arguments: Any) -> list[list[int]]:
        return self.client.generate(self._boundary, *arguments)


def check_split(own: SiteSurvey, run: RunName) -> None:
    """Whether the site would serve the run. Nothing is charged."""
    policy = own.site.policy
    if policy.honest_nodes:
        raise Refused(
            "the policy needs secure aggregation, which split learning lacks. Choose a federated "
            "config, or have the site clear `honest_nodes`."
        )
    if (policy.fewest_people or 1) > 1:
        raise Refused(
            "the policy sets `fewest_people`, but split learning sends each sample. Choose a "
            "federated config, or have the site clear it."
        )
    if not own.counts["train"]:
        raise Refused("it has no training sample. Leave it out of the deployment.")
    charge = draw_charge(own, run) if mechanism_of(own.config).replaces_answers else NO_NOISE
    further = once_each(own.ids("train"), charge)
    ledger = read_ledger(own.site)
    check_cap(policy, ledger, further, own.config.privacy.epsilon)


def site_constant(predictions: Sequence[Predictions], own: SiteSurvey) -> list[Predictions]:
    """Answer with the commonest training answer, or validation's if training's are private."""
    if not mechanism_of(own.config).replaces_answers:
        return constant_predictions(predictions, own.split)
    return validation_constant(predictions, own.split)


def check_same_policy(site: Site) -> None:
    """The samples were drawn under the policy at the start, and cannot lose a person."""
    if Site.open(site.folder).policy != site.policy:
        raise Refused("The site's policy has changed during the run. Join a new or resumed one.")


def serve_split(site: Site, client: httpx.Client, offer: httpx.Response) -> None:
    """Take part in a split run until the server ends it."""
    caller = Caller(client)
    run = RunName.read(unquote(offer.headers["run"]))
    try:
        own = SiteSurvey(site, site.config(offer.text))
        check_split(own, run)
        turns = _Turns(own, run, offer.text, caller)
    except InputError as error:  # Any other message may name rows, ids or paths.
        reason = str(error) if isinstance(error, Refused) else "it failed; see its own log."
        caller.call("ready", as_message(Greeting(refusal=reason).text()))
        raise
    told = own.told | {"counts": own.counts}
    # Their prompts cross the cut as they are, so it takes the policy's waiver.
    if not site.policy.exact_evaluation:
        told |= {"counts": own.counts | {"validation": 0, "test": 0}, "survey": None}
    reply = as_message(Greeting.model_validate(told).text())
    while True:
        command, data = caller.call("ready", reply)
        if command == "done":
            return
        check_same_policy(site)
        reply = pack(turns.carry_out(command, data))


class _Turns:
    """The site's client part and its optimiser, at the server's command."""

    def __init__(self, own: SiteSurvey, run: RunName, recipe: str, caller: Caller) -> None:
        config = own.config
        options = config.model.init_args
        self._own = own
        self._run = run
        self._device = torch.device(config.trainer.device)
        named = inspect.signature(load_client).parameters.keys() - {"checkpoint"}
        torch.manual_seed(config.seed)
        part = load_client(
            str(config.prompts.model), **{k: options[k] for k in named & set(options)}
        )
        torch.seed()  # The server knows the seed, and could subtract a head's noise.
        self._part = part.to(self._device)
        protect(self._part, config, None)
        rate = options["learning_rate"]
        self._optimizer = part.optimizer(options["client_learning_rate"] or rate, rate)
        self._featurise = survey_featuriser([], [], config)
        self._boundary = Boundary(
            lambda request, message: unpack(caller.call(request, pack(message))[1], self._device)
        )
        self._names = [hashlib.sha256(one.encode()).hexdigest() for one in stored_spellings(recipe)]

    @cached_property
    def _train_inputs(self) -> Any:
        own = self._own
        if not mechanism_of(own.config).replaces_answers:  # So that the ledger shows the run.
            released(own.site, self._run, own.ids("train"), NO_NOISE, lambda: np.zeros(0))
        return self._featurise(training_samples(own, self._run))

    def carry_out(self, command: str, data: bytes) -> Message:
        methods = {
            "load": self._load,
            "train": self._train,
            "send": self._send,
            "answer": self._answer,
        }
        return methods[command](unpack(data, self._device))

    def _take_weights(self, asked: Message) -> None:
        weights = self._part.shared_tensors()
        overwrite(weights, (asked[str(at)] for at in range(len(weights))))

    def _checkpoint(self, asked: Message) -> Any:
        folder = self._own.site.folder / "checkpoints"
        folder.mkdir(exist_ok=True)
        turn = int(asked["rounds_done"]) % 2
        return max((folder / f"{name[:16]}-{turn}.pt" for name in self._names), key=Path.exists)

    def _load(self, asked: Message) -> Message:
        self._take_weights(asked)
        path = self._checkpoint(asked)
        if asked["rounds_done"] and not self._optimizer.state and path.exists():
            self._optimizer.load_state_dict(load_checked(path))
        return {}

    def _train(self, asked: Message) -> Message:
        config = self._own.config
        inputs, labels = self._train_inputs[asked["rows"].tolist()]
        moved = {name: tensor.to(self._device) for name, tensor in inputs.items()}
        with autocast(config.trainer):
            self._part.backpropagate(
                self._boundary, moved, labels.to(self._device), config.split.labels
            )
        set_rate(self._optimizer, float(asked["rate"]))
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {}

    def _send(self, asked: Message) -> Message:
        with replacing(self._checkpoint(asked)) as file:
            torch.save(self._optimizer.state_dict(), file)
        return weights_of(self._part)

    def _answer(self, asked: Message) -> Message:
        """Send two rows of confusion counts: the model's, and the constant answer's."""
        own = self._own
        is_scored = own.site.policy.exact_evaluation
        samples = own.split.test if asked["is_test"] else own.split.validation
        predictions = []
        if samples and is_scored:
            record_exact(own.site, self._run, EXACT_SCORES)
            self._take_weights(asked)
            model = _Answerer(self._part, self._boundary)
            predictions = predict_outcomes(model, self._featurise(samples), own.config)
        topics = own.survey.topics if is_scored else []
        constant = site_constant(predictions, own)
        rows = [packed_counts(one, topics) for one in (predictions, constant)]
        return {"counts": torch.from_numpy(np.stack(rows))}
