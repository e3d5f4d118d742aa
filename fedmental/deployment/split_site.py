"""A site in split learning: it holds its survey and the embedding, and never the trunk."""

import hashlib
import itertools
import secrets
import time
from typing import Any

import httpx
import torch

from fedmental.cache import replacing
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.split_hub import SCORES, STEP_ROUTE
from fedmental.deployment.survey_split import charged_split as _charged_split
from fedmental.deployment.survey_split import site_constant
from fedmental.errors import TrainingError
from fedmental.features.survey_inputs import survey_featuriser
from fedmental.hardware import autocast
from fedmental.scoring.answering import answers_of, survey_scores
from fedmental.training.split.activation_noise import protect
from fedmental.training.state import overwrite, trainable
from lightning_modules.adapters import adam
from lightning_modules.boundary import Boundary, Message, pack, unpack
from lightning_modules.checkpoints import load_embedding
from lightning_modules.split_client import SplitClient

_ATTEMPTS = 10


class Caller:
    """Numbers each message, and sends it until the server has answered."""

    def __init__(self, client: httpx.Client) -> None:
        self._client, self._start, self._steps = client, secrets.token_hex(8), itertools.count()

    def call(self, request: str, data: bytes) -> tuple[str, bytes]:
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


def _check_same_withdrawals(site: Site) -> None:
    """The samples were drawn at the start, and cannot lose a person."""
    then, now = site.policy, Site.open(site.folder).policy
    if {*then.withdrawn, *then.already_removed} != {*now.withdrawn, *now.already_removed}:
        raise Refused("The policy's `withdrawn` has changed during the run. Join a new one.")


def serve_split(site: Site, client: httpx.Client, recipe: str) -> None:
    config, caller = site.config(recipe), Caller(client)
    options, device = config.model.init_args, torch.device(config.trainer.device)
    embedding = load_embedding(str(config.prompts.model), options["weights"])
    part = SplitClient(embedding, *(options[k] for k in ("lora_rank", "lora_alpha", "head_width")))
    protect(part.to(device), config, torch.Generator().manual_seed(secrets.randbits(63)))
    split, featurise = _charged_split(site, config), survey_featuriser([], [], config)
    train = featurise([split.train[row] for row in split.shards[0]])
    # Their prompts cross the cut as they are, so it takes the policy's waiver.
    held_out = [split.validation, split.test] if site.policy.exact_evaluation else [[], []]
    boundary = Boundary(lambda request, data: caller.call(request, data)[1])
    weights, optimizer = trainable(part), adam(part.parameters(), 1.0)
    (stored := site.folder / "checkpoints").mkdir(exist_ok=True)
    prefix = hashlib.sha256(recipe.encode()).hexdigest()[:16]

    reply: Message = {"sizes": torch.tensor([len(train), *map(len, held_out)])}
    while (order := caller.call("ready", pack(reply)))[0] != "done":
        _check_same_withdrawals(site)
        command, asked, reply = order[0], unpack(order[1], device), {}
        if command in ("load", "answer"):
            overwrite(weights, (asked[str(at)] for at in range(len(weights))))
        if command in ("load", "send"):
            path = stored / f"{prefix}-{int(asked['rounds_done']) % 2}.pt"
        if command == "load" and asked["rounds_done"] and not optimizer.state and path.exists():
            optimizer.load_state_dict(torch.load(path, weights_only=True))
        elif command == "train":
            optimizer.param_groups[0]["lr"] = float(asked["rate"])
            inputs, labels = train[asked["rows"].tolist()]
            with autocast(config.trainer):
                moved = {name: tensor.to(device) for name, tensor in inputs.items()}
                part.backpropagate(boundary, moved, labels.to(device), config.split.labels)
            optimizer.step()
            optimizer.zero_grad()
        elif command == "send":
            with replacing(path) as file:
                torch.save(optimizer.state_dict(), file)
            reply = {str(at): weight for at, weight in enumerate(weights)}
        elif command == "answer":
            reply = {"scores": torch.zeros(2, len(SCORES), dtype=torch.float64)}
            if samples := held_out[int(asked["side"]) - 1]:
                answers = answers_of(_Answerer(part, boundary), featurise(samples), config)
                found = map(survey_scores, (answers, site_constant(samples, split)))
                reply["scores"] += torch.tensor(
                    [[one[key] for key in SCORES] for one in found], dtype=torch.float64
                )
