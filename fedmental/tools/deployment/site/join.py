"""`fedmental join`: serve one run of the coordinator with this site's data."""

import logging
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from filelock import FileLock, Timeout
from flwr.app import Context, Error, Message
from flwr.client import Client
from flwr.clientapp import ClientApp

from fedmental.config.settings import PathLike
from fedmental.errors import InputError, TrainingError
from fedmental.tools.deployment.credentials import AUTHORITY, NODE_KEY, TOKEN
from fedmental.tools.deployment.policy import Refused, RefusedInPrivate, Site
from fedmental.tools.deployment.protocol import (
    BODY,
    CHECK,
    FINISH,
    LEAVE,
    RECIPE_ROUTE,
    VERSION,
    VERSION_HEADER,
    Ending,
    Plan,
)
from fedmental.tools.deployment.site.client import SiteClient
from fedmental.tools.deployment.site.data import forget, left_out, left_out_of_survey
from fedmental.tools.deployment.site.finalise import Received, conclude
from fedmental.tools.deployment.site.ledger import check_knows, read_ledger
from fedmental.tools.deployment.site.posts import everybody_at
from fedmental.tools.deployment.site.rejoining import (
    answer_once,
    forget_secure_sum,
    secure_sum_name,
)
from fedmental.tools.deployment.site.requests import check_plan
from fedmental.tools.deployment.site.split import serve_split
from fedmental.tools.deployment.site.states import forget_withdrawn
from fedmental.tools.deployment.site.surveys import holds_survey, surveys_at
from fedmental.tools.deployment.transport.queries import Values, answered
from fedmental.tools.deployment.transport.supernode import SuperNode
from fedmental.training.federated.secure_aggregation import (
    agreed_quorum,
    is_masked,
    masking_mod,
)
from fedmental.training.trainers import hushed
from strategies.weights import NDArrays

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
            forget_secure_sum(self._folder, context)
        queries = {CHECK: self._check, FINISH: self._finish, LEAVE: self._leave}
        query = queries.get(message.metadata.message_type)
        try:
            if query is None:
                return answer_once(self._folder, self._rounds, message, context)
            return answered(message, lambda arrays, config: query(context, arrays, config))
        except Exception as error:
            detail = error.detail if isinstance(error, RefusedInPrivate) else error
            log.error("This site did not answer: %s", detail)
            reason = str(error) if isinstance(error, Refused) else "it failed; see its own log."
            return Message(Error(0, f"The site {self._name} refused: {reason}"), reply_to=message)

    def _client(self, context: Context) -> SiteClient:
        try:
            quorum = agreed_quorum(context)
        except ValueError as error:
            raise Refused("secure aggregation was set up to change the site's integers.") from error
        site = Site.open(self._folder)
        return SiteClient(site, _sent_recipe(context), quorum, secure_sum_name(context))

    def _flower_client(self, context: Context) -> Client:
        return self._client(context).to_client()

    def _check(self, context: Context, arrays: NDArrays, config: Values) -> Values:
        holdings = self._client(context).holdings(config)
        verdict = check_plan(holdings, _sent_recipe(context), Plan.read(config[BODY]), arrays)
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


def _sent_recipe(context: Context) -> str:
    return str(context.run_config["recipe"])


def join(folder: PathLike, *, timeout: float = 600) -> Path | None:
    """Serves until the coordinator ends. `timeout` is how long it may be out of reach.

    Returns the folder with this site's exports and comparison, if a federated run finished.
    """
    site = Site.open(Path(folder))
    if not Path(path := site.own_data()["path"]).exists():
        raise InputError(f"{path}: no such file or folder. Correct `data` in the site's policy.")
    with _holding(site):
        forget_withdrawn(site)
        _check_ids(site)
        app = SiteApp(site.folder)
        with connection(site) as client, hushed("flwr", logging.CRITICAL):
            found = _first_answer(client, timeout)
            if found.is_success:  # A SuperLink has no such route.
                serve_split(site, client, found)
                return None
            node = SuperNode(client, (site.folder / NODE_KEY).read_bytes(), timeout)
            node.serve(app, lambda: app.is_over)
        if app.received is None:
            log.info("The coordinator has ended, with no model to hand over.")
            return None
        return conclude(app.received)


@contextmanager
def _holding(site: Site) -> Iterator[None]:
    try:
        lock = FileLock(site.folder / ".join.lock", timeout=0).acquire()
    except Timeout as error:
        raise InputError(f"{site.folder}: this site is already running. Start it once.") from error
    try:
        with lock:
            yield
    finally:
        forget(site)


def _check_ids(site: Site) -> None:
    """Check the ledger and the withdrawals against the data, before calling the coordinator."""
    policy = site.policy
    try:
        is_charged = read_ledger(site)["spent"]
        if not (is_charged or set(policy.withdrawn) - set(policy.already_removed)):
            return
        if holds_survey(site):
            (survey,) = surveys_at(site).surveys
            ids = {one.id for one in (*survey.respondents, *survey.silent)}
            left_out_of_survey(site, survey)
        else:
            corpus, _ = everybody_at(site)
            ids = {user.id for user in (*corpus.users, *corpus.silent)}
            left_out(site, ids)
        check_knows(site, ids)
    except RefusedInPrivate as error:
        raise InputError(error.detail) from error


def connection(site: Site) -> httpx.Client:
    """Open an HTTPS client that trusts only the deployment's own certificate."""
    token = (site.folder / TOKEN).read_text().strip()
    return httpx.Client(
        base_url=f"https://{site.policy.coordinator}",
        verify=ssl.create_default_context(cafile=site.folder / AUTHORITY),
        headers={"Authorization": f"Bearer {token}", VERSION_HEADER: VERSION},
        timeout=httpx.Timeout(30, connect=10),
        trust_env=False,
    )


def _first_answer(client: httpx.Client, timeout: float) -> httpx.Response:
    address = client.base_url.netloc.decode()
    deadline = time.monotonic() + timeout
    found = _recipe(client)
    if found is None:
        log.info("Waiting for the coordinator at %s.", address)
    while found is None:
        if time.monotonic() > deadline:
            raise TrainingError(f"{address}: no coordinator answers there.")
        time.sleep(0.5)
        found = _recipe(client)
    if found.status_code == httpx.codes.UNAUTHORIZED:
        raise InputError(f"{address}: {found.text}")
    if found.headers.get(VERSION_HEADER) != VERSION:
        raise InputError(f"{address}: does not run {VERSION}. Install the same at both.")
    return found


def _recipe(client: httpx.Client) -> httpx.Response | None:
    try:
        found = client.get(RECIPE_ROUTE)
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"{client.base_url.host}: its certificate is not from this site's {AUTHORITY}, or "
                "is for another name. Check the address, and that both folders are of one `deploy`."
            ) from error
        return None
    return None if found.status_code == httpx.codes.SERVICE_UNAVAILABLE else found
