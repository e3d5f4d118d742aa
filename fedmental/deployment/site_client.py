"""A site's Flower client. Each message starts a process, so torch is imported only to compute."""

import hashlib
import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, Error, Message
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar

from fedmental.deployment.people import people_at
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.records import REPORTS_LOSS, WITHHOLD_LOSS
from fedmental.deployment.rules import checked_request
from fedmental.deployment.spending import NO_NOISE, charge_for, released
from fedmental.deployment.states import SiteStates, forget_withdrawn
from fedmental.deployment.withdrawal import UnmatchedWithdrawal
from fedmental.flower.secure_aggregation import (
    agreed_quorum,
    forget_agreement,
    is_masked,
    masking_mod,
)
from fedmental.records.corpus import User
from strategies import Instructions, Quorum, Randomness, Release, UpdateSum
from strategies.accounting import calibrate
from strategies.messages import FIRST_USER, SITE, USER_COUNT
from strategies.randomness import Purpose, Vector

log = logging.getLogger(__name__)

SITE_VARIABLE = "FEDMENTAL_SITE"


class SiteClient(NumPyClient):
    def __init__(self, site: Site, recipe: str, quorum: Quorum | None = None) -> None:
        self._site = site
        self._recipe = recipe
        self._quorum = quorum
        forget_withdrawn(site)
        self._people = people_at(site, site.data_settings(recipe))
        self._sides = self._people.sides

    def get_properties(self, config: dict[str, Scalar]) -> dict[str, Scalar]:
        validation, test = self._scored("validation"), self._scored("test")
        return {
            SITE: self._site.policy.name,
            FIRST_USER: 0,
            USER_COUNT: len(self._sides["train"]),
            "validation": len(validation),
            "test": len(test),
            "withheld": (validation, test) != (self._sides["validation"], self._sides["test"]),
            "classes": "\n".join(self._people.classes),
            "at_risk": "\n".join(self._people.at_risk),
            "exact": self._site.policy.exact_evaluation,
            "counts_left_out": self._people.may_be_silent,
            REPORTS_LOSS: not self._site.policy.is_protected,
            "class_counts": self._class_counts() if config.get("class_counts") else "",
        }

    def _class_counts(self) -> str:
        """Only a site that would send its users' updates in the clear tells these."""
        if self._site.policy.is_protected:
            return ""
        counts = Counter(user.label for user in self._sides["train"])
        return " ".join(str(counts[name]) for name in self._people.classes)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        asked = checked_request(self._site, Instructions.from_config(config), parameters)
        train = self._sides["train"]
        rows = [user - asked.first_user for user in asked.users]
        if asked.hosted != len(train):
            raise Refused("its users have changed since the run began. Start a new run.")
        if len(set(rows)) < len(rows) or not all(0 <= row < len(train) for row in rows):
            raise Refused("asked to train a user twice, or one whom this site does not host.")
        charge = charge_for(self._site, asked, asked.size, len(rows), self._quorum)
        tells_loss = not (self._site.policy.is_protected or config.get(WITHHOLD_LOSS))
        logged: dict[str, float] = {}

        def compute() -> Vector:
            own = replace(asked, users=tuple(rows))
            summed = self._sum(parameters, own, noised=charge != NO_NOISE)
            if tells_loss:  # A private round's sum has none.
                logged.update(summed.logged)
            if asked.scale:
                summed = replace(summed, logged=logged)
                return summed.to_masked_reply(asked, Randomness(None), 0)[0][0]
            return np.append(summed.total, [summed.weight, summed.failed])

        people = [train[row] for row in rows]
        reply = self._released(
            _identity(asked), parameters, people, charge, compute, keep=not asked.scale
        )
        if asked.scale:
            return [reply], 1, {}
        weight = int(reply[-2])
        failed = int(reply[-1])
        return UpdateSum(reply[:-2], weight, failed, "see the site's log", logged).to_reply()

    def _states(self, asked: Instructions) -> SiteStates | None:
        if not asked.rule:
            return None
        people = [user.id for user in self._sides["train"]]
        states = SiteStates(self._site, asked.run + self._recipe, people)
        states.forget_after(asked.round_number - 1)  # This round may be one that was lost.
        return states

    def _sum(self, arrays: NDArrays, asked: Instructions, noised: bool) -> UpdateSum:
        """Of the users at the rows `asked.users`. Its counts do not tell who is silent."""
        from fedmental.training.federated.cohort import sum_updates
        from fedmental.training.federated.local import LocalTrainer

        people = self._people
        train = self._sides["train"]
        noise = Randomness(None)
        weights = arrays[: len(arrays) - asked.extras]
        made_up = User("", "", ("made up",), label=people.classes[0])
        settings, examples, model = self._loaded([*train, made_up], weights)
        sizes = (*(people.sizes[user.id] for user in train), 1)
        examples = replace(examples, sizes=sizes)
        trainer = LocalTrainer(model, settings)

        def sum_of(rows: Sequence[int], states: SiteStates | None = None) -> UpdateSum:
            # A known seed would let the coordinator replay a guess at somebody's training.
            seed = secrets.randbits(128)
            own = replace(asked, users=tuple(rows), noise_std=0.0)
            summed = sum_updates(
                arrays,
                own,
                examples=examples,
                trainer=trainer,
                seed=seed,
                noise=noise,
                states=states,
            )
            if summed.failed:
                log.error("%d users failed. First cause: %s", summed.failed, summed.cause)
            return summed

        # Real users' failures can stay secret, so a made-up one tries the recipe first.
        if asked.clip_norm is not None and sum_of([len(train)]).failed:
            raise Refused("the model cannot train on a made-up user. Check its arguments.")
        speaking = [row for row in asked.users if train[row].id not in people.silent]
        if not noised and 0 < len(speaking) < self._site.policy.fewest_in_sum(noised):
            log.warning("The coordinator's options leave too few people, so this site sends zero.")
            speaking = []
        summed = sum_of(speaking, self._states(asked))
        users = len(asked.users)

        if asked.clip_norm is not None:
            # Everybody's noise, also that of those who are silent or failed.
            draws = noise.gaussian(len(summed.total), Purpose.USER_NOISE, asked.round_number)
            total = summed.total + asked.noise_std * users**0.5 * draws
            failed = 0 if self._site.policy.is_protected else summed.failed
            return UpdateSum(total, users - failed, failed)
        if not people.may_be_silent:
            return summed
        if summed.failed:  # How many failed would tell how many were trained.
            return UpdateSum(np.zeros_like(summed.total), 0, users)
        weight = sum(sizes[row] for row in asked.users) if asked.weigh_by_examples else users
        return UpdateSum(summed.total, weight)

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """The confusion matrix of each side that is asked for, then its summed loss."""
        if not (sides := str(config["sides"]).split()) or not {"validation", "test"} >= set(sides):
            raise Refused("only validation and test users are evaluated.")
        return 0.0, 1, {side: self._counts(side, parameters).tobytes() for side in sides}

    def _scored(self, side: str) -> list[User]:
        """Nobody, if the side has fewer people than the policy allows in a sum."""
        users = self._sides[side]
        return users if len(users) >= (self._site.policy.fewest_people or 1) else []

    def _counts(self, side: str, parameters: NDArrays) -> Vector:
        from fedmental.scoring.classifying import logits_of

        users, policy, classes = self._scored(side), self._site.policy, len(self._people.classes)
        speaking = [at for at, user in enumerate(users) if user.id not in self._people.silent]
        if policy.exact_evaluation and len(speaking) < (policy.fewest_people or 1):
            speaking = []
        exact = np.zeros(classes**2 + 1)
        if users:
            settings, examples, model = self._loaded(users, parameters)
            logits = logits_of(model, examples.inputs, settings.trainer)
            logs, labels = logits[speaking].log_softmax(1), examples.labels[speaking]
            exact[:-1] = (labels * classes + logs.argmax(dim=1)).bincount(minlength=classes**2)
            exact[-1] = -logs[range(len(labels)), labels].sum()
        if policy.exact_evaluation:
            return exact
        # Replacing a user moves one count down and another up. The loss has no bound, so stays.
        z = calibrate(lambda z: [Release("replace", z)], policy.evaluation_epsilon, policy.delta)
        noise = 2**0.5 * z * Randomness(None).gaussian(classes**2, Purpose.USER_NOISE, 0)
        charge = asdict(Release("replace", z))
        return self._released(
            side, parameters, users, charge, lambda: np.append(exact[:-1] + noise, 0)
        )

    def _loaded(self, users: Sequence[User], parameters: NDArrays) -> tuple[Any, Any, Any]:
        from fedmental.features.examples import make_examples
        from fedmental.training.components import build_model
        from fedmental.training.state import set_weights, trainable

        settings = self._site.config(self._recipe)
        examples = make_examples(users, self._people.classes, settings)
        model = build_model(
            settings, examples.inputs.model_arguments | {"num_classes": len(self._people.classes)}
        )
        if [tuple(w.shape) for w in trainable(model)] != [array.shape for array in parameters]:
            raise Refused("the weights do not have the model's shape.")
        if not all(np.isfinite(array).all() for array in parameters):
            raise Refused("the weights are not finite.")
        set_weights(model, parameters)
        return settings, examples, model

    def _released(
        self,
        what: Any,
        weights: NDArrays,
        users: Sequence[User],
        charge: Any,
        compute: Callable[[], Vector],
        keep: bool = True,
    ) -> Vector:
        people = [user.id for user in users]
        key = hashlib.sha256(repr((what, people, charge, self._recipe)).encode())
        for array in weights:
            key.update(array.tobytes())
        return released(self._site, key.hexdigest(), people, charge, compute, keep=keep)


def _identity(asked: Instructions) -> dict[str, Any]:
    """What makes two requests the same one. A resumed run must not be charged for a repeat.

    `rounds` and `validated` only steer a scheduler, and the weights already follow from them.
    """
    left_out = ["rounds", "validated", "masks_loss"]
    if not asked.class_weights:
        left_out.append("class_weights")
    if not asked.rule:
        left_out += ["rule", "size", "extras", "run"]
    return {name: value for name, value in asdict(asked).items() if name not in left_out}


def _quorum(context: Context) -> Quorum | None:
    try:
        return agreed_quorum(context)
    except ValueError as error:
        raise Refused("secure aggregation was set up to change the site's integers.") from error


def _client(context: Context) -> Client:
    site = Site.open(Path(os.environ[SITE_VARIABLE]))
    return SiteClient(site, str(context.run_config["recipe"]), _quorum(context)).to_client()


def _discreetly(message: Message, context: Context, call_next: Any) -> Message:
    """An error may name rows, ids or paths, so only a refusal's message leaves the site."""
    logging.getLogger("flwr").propagate = False  # Importing Opacus adds a root handler.
    if not is_masked(message):  # Or an earlier round's set-up would vouch for a bare reply.
        forget_agreement(context)
    try:
        return call_next(message, context)
    except Exception as error:
        detail = error.detail if isinstance(error, UnmatchedWithdrawal) else error
        log.error("This site did not answer: %s", detail)
        reason = str(error) if isinstance(error, Refused) else "it failed; see its own log."
        name = Site.open(Path(os.environ[SITE_VARIABLE])).policy.name
        return Message(Error(0, f"The site {name} refused: {reason}"), reply_to=message)


app = ClientApp(client_fn=_client, mods=[_discreetly, masking_mod])
