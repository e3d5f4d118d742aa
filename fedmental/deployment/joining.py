"""`fedmental join`: serve one run of the coordinator with this site's data."""

import socket
import ssl
import tempfile
import time
from pathlib import Path

import httpx

from fedmental.config.settings import DataSettings, PathLike
from fedmental.deployment.credentials import AUTHORITY, NODE_KEY, TOKEN
from fedmental.deployment.people import whole_corpus
from fedmental.deployment.policy import Site
from fedmental.deployment.processes import flower_environment, running
from fedmental.deployment.states import forget_withdrawn
from fedmental.deployment.withdrawal import UnmatchedWithdrawal, left_out, left_out_of_survey
from fedmental.errors import InputError, TrainingError
from fedmental.flower.guarded_runtime import RECIPE_ROUTE
from fedmental.records.surveys.loading import is_known_survey, load_surveys

_GONE_AFTER = 5  # Failed connections in a row, two seconds apart.


def join(folder: PathLike, *, timeout: float = 600) -> None:
    """Returns when the coordinator has gone. `timeout` is how long to wait for it to start."""
    site = Site.open(Path(folder))
    if not Path(path := site.own_data()["path"]).exists():
        raise InputError(f"{path}: no such file or folder. Correct `data` in the site's policy.")
    forget_withdrawn(site)
    _check_withdrawals(site)
    with connection(site) as client:
        deadline = time.monotonic() + timeout
        while (found := _recipe(client)) is None:
            if time.monotonic() > deadline:
                raise TrainingError(f"{site.policy.coordinator}: no coordinator answers there.")
            time.sleep(1)
        if found.status_code == httpx.codes.UNAUTHORIZED:
            raise InputError(f"{site.policy.coordinator}: {found.text}")
        if found.is_success:
            from fedmental.deployment.split_site import serve_split

            serve_split(site, client, found.text)
        else:  # A SuperLink has no such route.
            _serve_federated(site, client)


def _check_withdrawals(site: Site) -> None:
    if not set(site.policy.withdrawn) - set(site.policy.already_removed):
        return
    settings = DataSettings(**site.own_data())
    try:
        if settings.schema or is_known_survey(Path(str(settings.path)), settings):
            left_out_of_survey(site, load_surveys(settings).surveys[0])
        else:
            left_out(site, lambda: {user.id for user in whole_corpus(settings).users})
    except UnmatchedWithdrawal as error:
        raise InputError(error.detail) from error


def connection(site: Site) -> httpx.Client:
    return httpx.Client(
        base_url=f"https://{site.policy.coordinator}",
        verify=ssl.create_default_context(cafile=site.folder / AUTHORITY),
        headers={"Authorization": f"Bearer {(site.folder / TOKEN).read_text().strip()}"},
        timeout=60,
        trust_env=False,
    )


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


def _serve_federated(site: Site, client: httpx.Client) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "superlink": site.policy.coordinator,
        "root-certificates": site.folder / AUTHORITY,
        "auth-supernode-private-key": site.folder / NODE_KEY,
        "port": port,
    }
    with tempfile.TemporaryDirectory() as home:
        environment, misses = flower_environment(Path(home), FEDMENTAL_SITE=str(site.folder)), 0
        with running("supernode", options, environment) as node:
            while node.poll() is None and misses < _GONE_AFTER:
                time.sleep(2)
                misses = 0 if _recipe(client) else misses + 1
    if not misses and _recipe(client):
        raise InputError(
            f"{site.policy.coordinator}: does not accept this site. Check that both folders are "
            "of one `deploy`, and that the site is not running twice."
        )
