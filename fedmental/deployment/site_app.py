"""What answers a coordinator's messages at a site, for as long as `join` runs."""

import logging
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.common import NDArrays

from fedmental.deployment.ending import Received
from fedmental.deployment.plan_check import check_plan
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.protocol import BODY, CHECK, FINISH, LEAVE, Ending, Plan
from fedmental.deployment.site_client import SiteClient
from fedmental.deployment.withdrawal import UnmatchedWithdrawal
from fedmental.flower.asking import Values, answered
from fedmental.flower.secure_aggregation import (
    agreed_quorum,
    forget_agreement,
    is_masked,
    masking_mod,
)

log = logging.getLogger(__name__)


class SiteApp:
    """`received` is the joint model, once the coordinator has handed it over."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = Site.open(folder).policy.name
        self._rounds = ClientApp(client_fn=self._flower_client, mods=[masking_mod])
        self.received: Received | None = None
        self.is_over = False

    def __call__(self, message: Message, context: Context) -> Message:
        """An error may name rows, ids or paths, so only a refusal's message leaves the site."""
        if not is_masked(message):  # Or an earlier round's set-up would vouch for a bare reply.
            forget_agreement(context)
        queries = {CHECK: self._check, FINISH: self._finish, LEAVE: self._leave}
        query = queries.get(message.metadata.message_type)
        try:
            if query is None:
                return self._rounds(message, context)
            return answered(message, lambda arrays, config: query(context, arrays, config))
        except Exception as error:
            detail = error.detail if isinstance(error, UnmatchedWithdrawal) else error
            log.error("This site did not answer: %s", detail)
            reason = str(error) if isinstance(error, Refused) else "it failed; see its own log."
            return Message(Error(0, f"The site {self._name} refused: {reason}"), reply_to=message)

    def _client(self, context: Context) -> SiteClient:
        try:
            quorum = agreed_quorum(context)
        except ValueError as error:
            raise Refused("secure aggregation was set up to change the site's integers.") from error
        return SiteClient(Site.open(self._folder), _recipe(context), quorum)

    def _flower_client(self, context: Context) -> Client:
        return self._client(context).to_client()

    def _check(self, context: Context, arrays: NDArrays, config: Values) -> Values:
        holdings = self._client(context).holdings(config)
        verdict = check_plan(holdings, _recipe(context), Plan.read(config[BODY]), arrays)
        log.info("This site would serve %s.", holdings.study.run.config)
        return {BODY: verdict.text()}

    def _finish(self, context: Context, weights: NDArrays, config: Values) -> Values:
        holdings = self._client(context).holdings(config)
        holdings.check_weights(weights)
        self.received = Received(holdings, weights, Ending.read(config[BODY]))
        self.is_over = True
        return {}

    def _leave(self, context: Context, arrays: NDArrays, config: Values) -> Values:
        self.is_over = True
        return {}


def _recipe(context: Context) -> str:
    return str(context.run_config["recipe"])
